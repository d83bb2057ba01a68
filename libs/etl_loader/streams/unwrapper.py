"""Turns the change events of one file into rows."""

import base64
import hashlib
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from etl_core.config.feed import Feed
from etl_loader.errors import BadFileError, BadRecordError
from etl_loader.schema.columns import Schema, Stream, decimal_digits
from etl_loader.schema.declarations import Declared
from etl_loader.schema.paths import spell
from etl_loader.schema.types import as_number
from etl_loader.schema.values import Repeats, json_text
from etl_loader.streams import datastream, debezium
from etl_loader.streams.decoders import (
    VARIABLE_DECIMAL,
    Decoder,
    Decoders,
    decimal_decoder,
    decoder_named,
    decoders_of_avro,
    decoders_of_block,
    is_base64,
)
from etl_loader.streams.events import CHANGED_AT, OP, POSITION, UNCHANGED, Event, Log

READERS: dict[str, Callable[[Any], Event | None]] = {
    "debezium": debezium.read_event,
    "datastream": datastream.read_event,
}

_NUMBER_TYPES = ("decimal", "float", "integer")

# What Debezium writes for a large (TOAST) value that an update left alone.
PLACEHOLDER = "__debezium_unavailable_value"
_BYTES = PLACEHOLDER.encode()
_UUID = str(uuid.UUID(bytes=hashlib.md5(_BYTES, usedforsecurity=False).digest(), version=3))
# For text, bytes and hstore; and for arrays of those, of integers and of UUIDs.
_TEXTS = (PLACEHOLDER, base64.b64encode(_BYTES).decode(), json_text({PLACEHOLDER: PLACEHOLDER}))
_OTHERS = (*([text] for text in _TEXTS), list(_BYTES), [_UUID], {PLACEHOLDER: PLACEHOLDER})
# Finds the JSON of any row that has one.
PLACEHOLDER_PATTERN = f"{PLACEHOLDER}|{_TEXTS[1]}|{_UUID}|" + r",\s*".join(map(str, _BYTES[:8]))


class Unwrapper:
    """Reads events and decodes their values. It also keeps what the fast path must know of the latest events."""

    def __init__(
        self,
        feed: Feed,
        declared: Declared,
        schema: Schema,
        avro_schema: Callable[[], Any],
        first_records: Callable[[], Iterable[Any]] | None = None,
    ) -> None:
        self.is_debezium = feed.unwrap == "debezium"
        self.needs_key = not self.is_debezium and not feed.key
        self.stream = stream_of(feed, schema)
        # The kind of position that events have had, and the object that held the latest.
        self.log: Log | None = None
        self.source: dict[str, Any] = {}
        # The fields that have held a decimal of variable scale.
        self.variable: set[str] = set()
        self._left_encoded: set[str] = set()
        self._read = READERS[feed.unwrap or ""]
        self._avro_schema = avro_schema
        self._declared = {each.keys[0]: each for each in declared.declarations if len(each.keys) == 1}
        self._first_records = first_records
        self._once_encoded = {key for key, name in self.stream.decoders if decoder_named(name).form == "base64"}
        numbers = {key for key, each in self._declared.items() if (each.type or "").startswith(_NUMBER_TYPES)}
        self._decimals = {key for key in numbers if decimal_digits(self._declared[key].type or "")}
        decided = {key for key, each in self._declared.items() if each.format}
        # The numbers that, in events with no schema, may be in base64.
        self.doubtful = (numbers | self._once_encoded) - decided if self.is_debezium else set()
        self._schema: Any = None
        self._decoders = self._without_schema = {
            key: decimal_decoder(*digits)
            for key, each in self._declared.items()
            if each.format == "base64" and (digits := decimal_digits(each.type or ""))
        }

    def event(self, record: Any) -> Event | None:
        """The event with its values decoded, or None for a tombstone. Raises BadRecordError or BadFileError."""
        if (event := self._read(record)) is None:
            return None
        if event.log:
            self.log, self.source = event.log, event.source
        if self.needs_key:
            self._follow_key(event.key)
        decoders = self.decoders(event.schema)
        if self.doubtful and not self._schema:
            self._refuse_base64(event.row)
        event.row = self._decoded(event.row, decoders)
        event.before = event.before and self._decoded(event.before, decoders)
        return event

    def decoders(self, block: Any) -> Decoders:
        """The decoders for events that have this schema block, or that have none."""
        if (schema := block or self._avro_schema()) is not self._schema and schema != self._schema:
            found = decoders_of_block(schema) if block else decoders_of_avro(schema)
            self._decoders = {key: decoder for key, decoder in found.items() if self._may_decode(key, decoder)}
            self._schema, self._decoders = schema, self._decoders if schema else self._without_schema
            self._note(self._decoders)
        return self._decoders

    def notes(self) -> list[str]:
        return [
            f"The table was created by an earlier release, so {spell((key,))[:80]} stays as Debezium encodes it. "
            "Run `lakedrop rebuild` on the feed to decode it in every row."
            for key in sorted(self._left_encoded)[:1]
        ]

    def _note(self, decoders: Decoders) -> None:
        self.stream = merged(
            self.stream, replace(self.stream, decoders=tuple((key, each.name) for key, each in decoders.items()))
        )

    def _doubtful_values(self, row: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for key in self.doubtful:
            value = row.get(key)
            yield from ((key, item) for item in (value if isinstance(value, list) else [value]))

    def _settle_doubts(self, records: Iterable[Any]) -> None:
        """Decides from the file's first records which numeric fields are written plainly, and so are not base64."""
        plain, encoded, is_text = set[str](), set(self._once_encoded), self.stream.plain_decimals
        for record in records:
            with suppress(BadRecordError):
                for key, item in self._doubtful_values(event.row if (event := self._read(record)) else {}):
                    if is_base64(item) != (as_number(item) is not None):
                        (encoded if is_base64(item) else plain).add(key)
                        # One setting of the connector decides for all of a table's decimals.
                        is_text |= isinstance(item, str) and key in self._decimals and not is_base64(item)
        self.doubtful = (self.doubtful & encoded if is_text else self.doubtful) - plain
        self.stream = replace(self.stream, plain_decimals=self.stream.plain_decimals or (is_text and not encoded))

    def _refuse_base64(self, row: dict[str, Any]) -> None:
        if self._first_records and any(isinstance(item, str) for _, item in self._doubtful_values(row)):
            self._settle_doubts(self._first_records())
            self._first_records = None
        if keys := [key for key, item in self._doubtful_values(row) if is_base64(item) and item not in _TEXTS]:
            raise BadRecordError(
                f"The field {spell((min(keys),))} may be a decimal in base64, "
                "and the event has no schema to confirm it. "
                'Declare it as a decimal of the source column\'s scale with format = "base64", or with format = '
                '"text" if the connector has decimal.handling.mode=string.'
            )

    def _follow_key(self, key: tuple[str, ...]) -> None:
        if not key:
            raise BadRecordError("The event names no primary key. Give the feed a key.")
        if key != self.stream.key:
            self.stream = merged(self.stream, replace(self.stream, key=key))

    def _may_decode(self, key: str, decoder: Decoder) -> bool:
        """False where the feed's declarations, or the rows that the table has, need the value as it is written."""
        declared = self._declared.get(key)
        kind = (declared.type or "").partition("(")[0] if declared else ""
        is_time = decoder.kind in ("date", "timestamp", "time")
        if declared and is_time and (declared.format or kind in ("integer", "float")):
            return False
        if declared and (declared.redaction or (decoder.kind, kind) == ("bytes", "string")):
            return False
        if self.stream.is_encoded and kind not in ("decimal", "float", "date", "timestamp", "bytes"):
            self._left_encoded.add(key)
            return False
        return True

    def _decoded(self, row: dict[str, Any], decoders: Decoders) -> dict[str, Any]:
        pairs, unchanged = [], {}
        for key, value in row.items():
            if self.is_debezium and _is_placeholder(value):
                unchanged[key], value = True, None
            elif decoder := decoders.get(key) or self._variable_decimal(key, value):
                value = decoder.decoded(value)
            pairs.append((key, value))
        return _object([*pairs, (UNCHANGED, unchanged)] if unchanged else pairs)

    def _variable_decimal(self, key: str, value: Any) -> Decoder | None:
        """An object of scale and value is known by its shape, with a schema or without."""
        if type(value) is list:
            value = next(filter(None, value), None)
        if type(value) is not dict or not self.is_debezium or VARIABLE_DECIMAL.function(value) is None:
            return None
        if not self._may_decode(key, VARIABLE_DECIMAL):
            return None
        if key not in self.variable:
            self.variable.add(key)
            self._note({key: VARIABLE_DECIMAL})
        return VARIABLE_DECIMAL


def stream_of(feed: Feed, schema: Schema) -> Stream:
    """What is known of the events in a table. Release 0.2.0 noted nothing, and decoded nothing."""
    is_old = bool(schema.input) and feed.unwrap == "debezium"
    return schema.stream or Stream(plain_decimals=is_old, is_encoded=is_old)


def carried_row(new: Stream, row: dict[Any, Any]) -> dict[Any, Any]:
    """Decodes a stored row of a table that kept Debezium's encoded values, for a rebuild that carries it over."""
    unchanged = {key: True for key, value in row.items() if _is_placeholder(value)}
    row = {key: value for key, value in row.items() if key not in unchanged}
    row |= {key: decoder_named(name).decoded(row[key]) for key, name in new.decoders if key in row}
    return row | {UNCHANGED: row.get(UNCHANGED, {}) | unchanged} if unchanged else row


def row_of(event: Event) -> dict[str, Any]:
    """The event's row, with its op, position and time."""
    return _object([*event.row.items(), (OP, event.op), (POSITION, event.position), (CHANGED_AT, event.changed_at)])


def merged(known: Stream | None, found: Stream) -> Stream:
    """What is known of a stream after more of its events. Raises BadFileError if they name another key."""
    if known is None:
        return found
    if known.key and found.key and set(known.key) != set(found.key):
        raise BadFileError(
            f"An event names the primary key {', '.join(found.key)[:200]}, "
            f"but earlier events named {', '.join(known.key)}. "
            "Give each source table a feed of its own. If the table's key has changed, give the feed a key."
        )
    if known.is_encoded != found.is_encoded:
        raise BadFileError("Rows with encoded values reached the table while the file was being read. Try again.")
    decoders = tuple(sorted((dict(found.decoders) | dict(known.decoders)).items()))
    return Stream(known.key or found.key, known.plain_decimals or found.plain_decimals, known.is_encoded, decoders)


def _is_placeholder(value: Any) -> bool:
    return value in (_TEXTS if isinstance(value, str) else _OTHERS)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object from its pairs. If a key occurs twice, its earlier value is kept for _rescued."""
    return plain if len(plain := dict(pairs)) == len(pairs) else Repeats(pairs)
