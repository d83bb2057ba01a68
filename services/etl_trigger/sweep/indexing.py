# MOVED
from etl_core.state.activity import index_earlier_loads

__all__ = ["index_earlier_loads"]
