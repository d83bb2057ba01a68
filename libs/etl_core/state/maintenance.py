# MOVED
from etl_core.state.iceberg import MaintenanceSchedule

__all__ = ["MaintenanceSchedule"]
