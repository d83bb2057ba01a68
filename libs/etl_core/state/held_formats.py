# MOVED
from etl_core.state.documents import format_mark, highest_format

__all__ = ["format_mark", "highest_format"]
