# MOVED
from etl_loader.keys.fields import require_columns

__all__ = ["require_columns"]
