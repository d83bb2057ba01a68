"""Turns one of Debezium's change events into a row."""

import re
from typing import Any

from etl_loader.errors import BadRecordError
from etl_loader.schema.values import Repeats, json_text

OP, POSITION, CHANGED_AT = "_op", "_position", "_ts_ms"
DELETE = "d"

_SNAPSHOT = "r"
_IMAGES = {"c": "after", "u": "after", _SNAPSHOT: "after", DELETE: "before"}
# The keys of `source` that place a change in the log, the most significant first, and the base of their digits.
_POSITIONS = (
    (("lsn",), 10),  # PostgreSQL
    (("file", "pos", "row"), 10),  # MySQL and MariaDB
    (("commit_lsn", "change_lsn", "event_serial_no"), 16),  # SQL Server and Db2
    (("scn",), 10),  # Oracle
)
_DIGITS = {10: re.compile(r"(?:.*\.)?([0-9]{1,25})"), 16: re.compile(r"([0-9a-fA-F:]{1,40})")}


def unwrap(record: Any) -> dict[str, Any] | None:
    """The event's row, with its op and position. None for a tombstone, the null that Kafka sends after a delete."""
    event = record["payload"] if isinstance(record, dict) and "payload" in record and "op" not in record else record
    if event is None:
        return None
    if not isinstance(event, dict) or "op" not in event:
        raise BadRecordError("The record has no op, so it is not a Debezium change event. Check the feed's unwrap.")
    op = event["op"]
    if not isinstance(op, str) or op not in _IMAGES:
        # Debezium's own are single letters. Anything else may be the user's data, which no reason quotes.
        shown = json_text(op) if isinstance(op, str) and len(op) == 1 else "an unknown one"
        raise BadRecordError(f"The event's op is {shown}, which changes no single row. Only c, u, d and r are applied.")
    if not isinstance(image := event.get(_IMAGES[op]), dict):
        raise BadRecordError(
            f"The event's op is {op}, but its {_IMAGES[op]} is not an object. Have the connector send the row there."
        )
    source = event["source"] if isinstance(event.get("source"), dict) else {}
    added = {OP: op, POSITION: _position(source, op), CHANGED_AT: source.get("ts_ms", event.get("ts_ms"))}
    if isinstance(image, Repeats) or not added.keys().isdisjoint(image):
        # A key that occurs twice keeps its earlier value in _rescued.
        return Repeats([*image.items(), *added.items()])
    return image | added


def _position(source: dict[str, Any], op: str) -> str | None:
    """The change's place in the database's log, as text that sorts in the log's order."""
    for keys, base in _POSITIONS:
        first, *others = (_number(source.get(key), base) for key in keys)
        if first is not None:
            digits = ":".join(f"{number or 0:025d}" for number in (first, *others))
            # A snapshot shares its position with the first change after it.
            return digits if op == _SNAPSHOT else f"{digits}+"
    # An incremental snapshot has no position, and yields to every change in the log.
    return "" if op == _SNAPSHOT else None


def _number(value: Any, base: int) -> int | None:
    """The number in a position such as 17, mysql-bin.000012 or 0000002a:00000758:0005."""
    if type(value) is int:
        return value
    found = _DIGITS[base].fullmatch(value) if isinstance(value, str) else None
    return int(found[1].replace(":", "") or "0", base) if found else None
