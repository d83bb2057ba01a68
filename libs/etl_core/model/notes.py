# MOVED
from etl_core.model.loads import MOSTLY_RESCUED, WARNING, warnings_among

__all__ = ["MOSTLY_RESCUED", "WARNING", "warnings_among"]
