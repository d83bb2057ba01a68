"""Reads one of Debezium's change events."""

from typing import Any

from etl_loader.errors import BadRecordError
from etl_loader.schema.values import json_text
from etl_loader.streams.events import (
    CREATE,
    DELETE,
    SNAPSHOT,
    TRUNCATE,
    UPDATE,
    Event,
    Log,
    Part,
    find_position,
    hexadecimal,
    mark,
    number,
)
from etl_loader.streams.mongodb import read_document

LOGS = (
    Log((Part("lsn", number),)),  # PostgreSQL
    Log((Part("file", number), Part("pos", number), Part("row", number))),  # MySQL and MariaDB
    # SQL Server and Db2
    Log(tuple(Part(name, hexadecimal) for name in ("commit_lsn", "change_lsn", "event_serial_no"))),
    Log((Part("scn", number),)),  # Oracle
    Log((Part("ts_ms", number), Part("ord", number)), needed=2),  # MongoDB
)
_IMAGES = {CREATE: "after", UPDATE: "after", SNAPSHOT: "after", DELETE: "before", TRUNCATE: None}


def read_event(record: Any) -> Event | None:
    """The event, or None for a tombstone, the null that Kafka sends after a delete. Raises BadRecordError."""
    is_wrapped = isinstance(record, dict) and "payload" in record and "op" not in record
    if (event := record["payload"] if is_wrapped else record) is None:
        return None
    if not isinstance(event, dict) or "op" not in event:
        raise BadRecordError("The record has no op, so it is not a Debezium change event. Check the feed's unwrap.")
    op = event["op"]
    if not isinstance(op, str) or op not in _IMAGES:
        # Debezium's own are single letters. Anything else may be the user's data, which no reason quotes.
        shown = json_text(op) if isinstance(op, str) and len(op) == 1 else "an unknown one"
        raise BadRecordError(
            f"The event's op is {shown}, and not c (create), u (update), d (delete), r (read) or t (truncate)."
        )
    source = event["source"] if isinstance(event.get("source"), dict) else {}
    row: dict[str, Any] | None = {}
    if (name := _IMAGES[op]) and (row := _image(event.get(name))) is None:
        remedy = "Configure the connector to send the whole row in that field."
        if source.get("connector") == "mongodb":
            remedy = "Give the connector capture.mode=change_streams_update_full_with_pre_image."
        raise BadRecordError(f"The event's op is {op}, but its {name} field is not an object. {remedy}")
    log, position = find_position(LOGS, source)
    return Event(
        op,
        row or {},
        f"{position}{mark(op)}" if log else "" if op == SNAPSHOT else None,
        source.get("ts_ms", event.get("ts_ms")),
        log,
        source,
        before=_image(event.get("before")) if op == UPDATE else None,
        schema=record.get("schema") if is_wrapped else None,
    )


def _image(value: Any) -> dict[str, Any] | None:
    return read_document(value) if isinstance(value, str) else value if isinstance(value, dict) else None
