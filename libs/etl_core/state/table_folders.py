# MOVED
from etl_core.state.iceberg import record_table_folder, table_folder

__all__ = ["record_table_folder", "table_folder"]
