# MOVED
from etl_core.state.activity import ENDED, EndedIndex, last_entries

__all__ = ["ENDED", "EndedIndex", "last_entries"]
