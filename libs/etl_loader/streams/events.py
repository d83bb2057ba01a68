"""A change to one row, whichever service reported it, and its place in the database's log."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from etl_loader.schema.types import as_number, as_time, scalar_text
from etl_loader.schema.values import json_text

# The fields that each row of a change stream is given.
OP, POSITION, CHANGED_AT = "_op", "_position", "_ts_ms"
# An object with `true` for each field whose value the event left out because it had not changed.
UNCHANGED = "_unchanged"
CREATE, UPDATE, DELETE, SNAPSHOT, TRUNCATE = "cudrt"

DIGITS = 25


class Part(NamedTuple):
    """One field of a position. `text` gives its value as text that sorts, or None if it is no such value."""

    name: str
    text: Callable[[Any], str | None]


class Log(NamedTuple):
    """How one kind of database gives positions."""

    # The most significant first. An event that lacks any of the first `needed` has no position of this kind.
    parts: tuple[Part, ...]
    needed: int = 1

    def position(self, source: dict[str, Any]) -> str | None:
        texts = [part.text(source.get(part.name)) for part in self.parts]
        return None if None in texts[: self.needed] else ":".join(text or "0" * DIGITS for text in texts)


@dataclass
class Event:
    op: str
    # The row after the change, or before a delete. Empty for a truncate.
    row: dict[str, Any]
    # Text that sorts in the log's order. It is "" for a snapshot that has only a time, and None if it is unknown.
    position: str | None
    # Milliseconds since 1970.
    changed_at: Any
    # The kind of position that it has, and the object that holds its fields.
    log: Log | None = None
    source: dict[str, Any] = field(default_factory=dict)
    # The row before an update, if the event has it.
    before: dict[str, Any] | None = None
    # The primary key, if the event names it.
    key: tuple[str, ...] = ()
    # Debezium's schema block.
    schema: Any = None


def mark(op: str) -> str:
    """The suffix of a position, which sorts a snapshot read before a change at the same position."""
    return "" if op == SNAPSHOT else "+"


def find_position(logs: Sequence[Log], source: dict[str, Any]) -> tuple[Log, str] | tuple[None, None]:
    for log in logs:
        if log.parts[0].name in source and (position := log.position(source)):
            return log, position
    return None, None


_DECIMAL = re.compile(r"(?:.*\.)?([0-9]{1,25})")
_HEXADECIMAL = re.compile(r"[0-9a-fA-F:]{1,40}")


def number(value: Any) -> str | None:
    """A number such as 17, or the one that ends a name such as mysql-bin.000012."""
    if type(value) is int:
        return str(max(value, 0)).zfill(DIGITS)
    found = _DECIMAL.fullmatch(value) if isinstance(value, str) else None
    return found[1].zfill(DIGITS) if found else None


def hexadecimal(value: Any) -> str | None:
    """A number such as 0000002a:00000758:0005."""
    if isinstance(value, str):
        return number(int(value.replace(":", "") or "0", 16)) if _HEXADECIMAL.fullmatch(value) else None
    return number(value)


def sortable(values: Sequence[Any]) -> str:
    """Text that sorts as the array does, element by element: null, then numbers and times by value, then other text."""
    return "\x01".join(map(_sortable, values))


def _sortable(value: Any) -> str:
    if value is None:
        return "0"
    if not isinstance(value, str) and (amount := as_number(value)) is not None and amount.adjusted() < DIGITS:
        whole, _, fraction = f"{amount:.18f}".lstrip("-").partition(".")
        digits = int(whole + fraction) * (-1 if amount < 0 else 1)
        return f"1{digits + 10**44:045d}"
    if isinstance(value, str) and ":" in value and (time := as_time(value, None)):
        return _sortable(time.microseconds)
    text = scalar_text(value)
    return "2" + (json_text(value) if text is None else text)
