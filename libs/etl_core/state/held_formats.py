"""The highest format among a stage's documents, below which the stage cannot be rolled back."""

import re

from etl_core.state.bucket import Bucket
from etl_core.state.documents import FORMAT
from etl_core.state.queue import QUEUE

_MARKS = "formats/"
_HEAD = re.compile(r'\{"format":(\d{1,9})\b')


def format_mark(name: str, text: str) -> str | None:
    """The empty object that must exist before this document is written, if any.

    A ticket needs none, since operators may write only tickets. It speaks for itself until its load is in the ledger.
    """
    found = format_of(text)
    if found <= FORMAT or name.startswith(QUEUE):
        return None
    return f"{_MARKS}{found}"


def highest_format(state: Bucket) -> int:
    # The queue comes first, so that a ticket which leaves it meanwhile has left a mark.
    queued = {format_of(stored.text) for stored in state.documents(QUEUE)}
    marks = (name.removeprefix(_MARKS) for name in state.names(_MARKS))
    return max([FORMAT, *queued, *(int(mark) for mark in marks if mark.isdecimal())])


def format_of(text: str) -> int:
    head = _HEAD.match(text)
    return int(head[1]) if head else FORMAT
