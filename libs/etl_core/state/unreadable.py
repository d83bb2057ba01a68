# MOVED
from etl_core.state.documents import collecting_unreadable, report_stray, skipping_unreadable

__all__ = ["collecting_unreadable", "report_stray", "skipping_unreadable"]
