# MOVED
from etl_loader.reading.tables import arrow_schema

__all__ = ["arrow_schema"]
