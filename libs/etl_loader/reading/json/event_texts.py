"""Cuts the rows' JSON out of many change events at once, and gives each the fields that the exact path would add.

The cuts are guesses. They are proved by Arrow, which must parse each piece as one object.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from etl_loader.reading.arrays import (
    Flags,
    Offsets,
    arrow,
    chosen,
    joined,
    laid_out,
    matching,
    numbers,
    of_bytes,
    spread,
    stretches,
    true_flags,
    validity,
)
from etl_loader.reading.conversions import by_value, converted
from etl_loader.reading.json.outline import Spans, trimmed
from etl_loader.reading.json.parser import Parser
from etl_loader.schema.columns import Column
from etl_loader.streams import datastream, debezium
from etl_loader.streams.events import CREATE, DELETE, DIGITS, SNAPSHOT, UPDATE, Log, Part, hexadecimal, mark, number
from etl_loader.streams.unwrapper import PLACEHOLDER_PATTERN, Unwrapper

_OPS = (CREATE, UPDATE, DELETE, SNAPSHOT)
_OPEN, _CLOSE, _COMMA = b"{},"
_TEXT = Column(None, "", "string")


class Cut(NamedTuple):
    """The events that seem plain enough for the fast path. Each array has an item for each of them."""

    # Which of the given texts they are.
    indexes: Offsets
    # The row's JSON without its braces.
    members: pa.Array
    ops: pa.Array
    positions: pa.Array
    times: pa.Array
    # The JSON of the row before an update, or null.
    before: pa.Array | None = None
    # The schema block that they all have.
    schema: Any = None


class _Texts:
    """Spans of JSON that should each be an object, and which of them are still thought usable."""

    def __init__(self, texts: pa.Array, parser: Parser) -> None:
        self.codes, offsets = laid_out(texts)
        self.spans = Spans(offsets[:-1], offsets[1:] - 1)
        self.indexes = np.arange(len(texts))
        self.usable = np.ones(len(texts), np.bool_)
        self._texts = texts
        self._parser = parser

    def enter(self, prefix: bytes) -> None:
        """Narrows each text to what lies between this prefix and its last brace, and drops texts without the prefix."""
        has_it = true_flags(pc.starts_with(self._texts, prefix))
        spans = trimmed(self.codes, self.spans.starts[has_it] + len(prefix), self.spans.ends[has_it] - 1)
        is_object = self.are_objects(spans)
        self.indexes, self._texts = self.indexes[has_it][is_object], self.text(spans.where(is_object))
        self.codes, offsets = laid_out(self._texts)
        self.spans, self.usable = Spans(offsets[:-1], offsets[1:]), np.ones(len(self.indexes), np.bool_)

    def find(self, key: str) -> tuple[Offsets, Offsets]:
        """Where the key first starts in each text, and where its value does."""
        found = numbers(pc.find_substring(self._texts, marker := f'"{key}":'), np.int32)
        self.usable &= found > 0
        starts = self.spans.starts + np.maximum(found, 1)
        return starts, np.minimum(starts + len(marker), self.spans.ends)

    def value(self, start: Offsets, following_key: Offsets) -> Spans:
        """The value that lies before a comma and the following key."""
        spans = trimmed(self.codes, start, np.maximum(start, following_key))
        self.usable &= (spans.starts < spans.ends) & (self.codes.take(spans.ends - 1) == _COMMA)
        return Spans(spans.starts, np.maximum(spans.starts, spans.ends - 1))

    def are_objects(self, spans: Spans) -> Flags:
        first, last = self.codes.take(spans.starts, mode="clip"), self.codes.take(spans.ends - 1, mode="clip")
        flags: Flags = (spans.ends - spans.starts >= 2) & (first == _OPEN) & (last == _CLOSE)
        return flags

    def text(self, spans: Spans) -> pa.Array:
        return stretches(self.codes, *spans)

    def members(self, spans: Spans) -> pa.Array:
        return self.text(Spans(spans.starts[self.usable] + 1, spans.ends[self.usable] - 1))

    def envelopes(self, opening: bytes, spans: Spans, closing: bytes, fields: dict[str, pa.DataType]) -> pa.StructArray:
        """Parses these fields of each span. The result has null for a text that is not usable."""
        texts = joined(opening, self.text(spans.where(self.usable)), closing)
        records = parse_some_keys(self._parser, texts, pa.schema(fields))
        records = spread(records, self.usable) if len(records) else pa.nulls(len(self.usable), records.type)
        self.usable &= validity(records)
        return records


def parse_some_keys(parser: Parser, texts: pa.Array, schema: pa.Schema) -> pa.StructArray:
    """These keys of each text, or null where Arrow refuses it."""
    options = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    parsed, records, _ = parser.parse(texts, options)
    return spread(records, parsed) if len(records) else pa.nulls(len(texts), records.type)


def cut_debezium(given: pa.Array, unwrapper: Unwrapper, parser: Parser) -> Cut | None:
    """Extracts the rows of Debezium events that start with before, after and source, as the connector writes them."""
    texts, (prefix, schema) = _Texts(given, parser), _schema_block(given[0].as_py())
    if prefix:
        texts.enter(prefix)
    if not (log := unwrapper.log) or not len(texts.indexes):
        return None
    (first, before_at), (second, after_at), (third, _) = map(texts.find, ("before", "after", "source"))
    texts.usable &= first == texts.spans.starts + 1
    before, after = texts.value(before_at, second), texts.value(after_at, third)
    has_before, has_after = texts.are_objects(before), texts.are_objects(after)
    for spans, is_object in ((before, has_before), (after, has_after)):
        texts.usable &= is_object | _spell(texts, spans, b"null")
    # The last three are there to fail the parse if a key occurs again.
    source = _source_type(debezium.LOGS, log, unwrapper, ts_ms=pa.int64())
    fields = {"source": source, "op": pa.string(), **dict.fromkeys(("before", "after", "payload"), pa.struct([]))}
    events = texts.envelopes(b"{", Spans(third, texts.spans.ends), b"\n", fields)
    sources, ops, *others = events.flatten()
    is_op = {op: _equal(ops, op) for op in _OPS}
    is_insert = (is_op[CREATE] | is_op[SNAPSHOT]) & ~has_before
    texts.usable &= np.where(has_after, is_insert | is_op[UPDATE], is_op[DELETE] & has_before)
    positions, times = _positions(debezium.LOGS, log, sources), pc.struct_field(sources, "ts_ms")
    texts.usable &= validity(positions) & validity(times) & ~np.any([validity(other) for other in others], axis=0)
    image = Spans(*(np.where(has_after, new, old) for new, old in zip(after, before, strict=True)))
    members = texts.members(image)
    if (is_unchanged := matching(members, PLACEHOLDER_PATTERN)).any():
        texts.usable[np.flatnonzero(texts.usable)[is_unchanged]] = False
        members = chosen(members, ~is_unchanged)
    has_both = (has_before & has_after)[texts.usable]
    earlier = spread(texts.text(before.where(texts.usable).where(has_both)), has_both) if has_both.any() else None
    codes = sum(index * is_op[op] for index, op in enumerate(_OPS))
    return _cut(texts, members, np.asarray(codes), positions, times)._replace(before=earlier, schema=schema)


def cut_datastream(given: pa.Array, unwrapper: Unwrapper, parser: Parser) -> Cut | None:
    """Extracts the rows of Datastream events that end with their payload, as Datastream writes them."""
    texts, log = _Texts(given, parser), unwrapper.log or datastream.LOGS[0]
    _, start = texts.find("payload")
    image = trimmed(texts.codes, start, np.maximum(start, texts.spans.ends - 1))
    texts.usable &= texts.are_objects(image)
    own = {"is_deleted": pa.bool_(), "change_type": pa.string(), "primary_keys": pa.list_(pa.string())}
    fields = {"source_metadata": _source_type(datastream.LOGS, log, unwrapper, **own), "payload": pa.bool_()}
    fields |= {"source_timestamp": pa.string(), "read_method": pa.string()}
    sources, payloads, moments, methods = texts.envelopes(
        b"", Spans(texts.spans.starts, start), b"true}\n", fields
    ).flatten()
    deleted, kinds, keys = (pc.struct_field(sources, name) for name in own)
    codes = np.full(len(given), _OPS.index(UPDATE))
    for kind, op in datastream.OPS.items():
        codes[_equal(kinds, kind)] = _OPS.index(op)
    codes[true_flags(deleted)] = _OPS.index(DELETE)
    is_backfill = true_flags(pc.match_substring(methods, "backfill")) & (codes != _OPS.index(DELETE))
    codes[is_backfill] = _OPS.index(SNAPSHOT)
    moments, places = converted("timestamp", None, moments), _positions(datastream.LOGS, log, sources)
    times, key = numbers(moments, np.int64) // 1000, pc.binary_join(keys, of_bytes(b"\0")[0])
    texts.usable &= validity(payloads) & validity(moments) & (times >= 0) & (is_backfill | validity(places))
    texts.usable &= _equal(key, "\0".join(unwrapper.stream.key)) if unwrapper.needs_key else validity(key)
    texts.usable &= ~_equal(key, "") & ~_equal(kinds, datastream.MOVED_AWAY)
    clocks = _padded(arrow(np.where(is_backfill, times - times % 1000, times)), datastream.TIME_DIGITS)
    positions = pc.if_else(pc.cast(arrow(is_backfill.view(np.int8)), pa.bool_()), clocks, joined(clocks, b":", places))
    return _cut(texts, texts.members(image), codes, positions, arrow(times))


def _cut(texts: _Texts, members: pa.Array, codes: Offsets, positions: pa.Array, times: pa.Array) -> Cut:
    """The Cut of the usable texts. `codes` has the index of each event's op."""
    usable = texts.usable
    ops, marks = (of_bytes(*map(str.encode, some)).take(arrow(codes[usable])) for some in (_OPS, map(mark, _OPS)))
    return Cut(texts.indexes[usable], members, ops, joined(chosen(positions, usable), marks), chosen(times, usable))


def _schema_block(text: str) -> tuple[bytes, Any]:
    """The text up to the payload, and the schema in it, if the event starts with one."""
    with suppress(ValueError, RecursionError):
        if text.startswith('{"schema":') and (end := text.find('"payload":') + len('"payload":')):
            wrapper = json.loads(text[:end] + "true}")
            if wrapper.keys() == {"schema", "payload"}:
                return text[:end].encode(), wrapper["schema"]
    return b"", None


def _spell(texts: _Texts, spans: Spans, word: bytes) -> Flags:
    flags: Flags = spans.ends - spans.starts == len(word)
    for index, code in enumerate(word):
        flags &= texts.codes.take(spans.starts + index, mode="clip") == code
    return flags


def _equal(texts: pa.Array, wanted: str) -> Flags:
    return true_flags(pc.equal(texts, of_bytes(wanted.encode(errors="replace"))[0]))


def _source_type(logs: Sequence[Log], log: Log, unwrapper: Unwrapper, **others: pa.DataType) -> pa.DataType:
    """The fields of the log's position, typed as the latest event had them, and those of logs that would come first."""
    names = [each.parts[0].name for each in logs[: logs.index(log)]] + [part.name for part in log.parts]
    is_number = {name: type(unwrapper.source.get(name)) is int or name.endswith("position") for name in names}
    return pa.struct({name: pa.int64() if is_number[name] else pa.string() for name in names} | others)


def _positions(logs: Sequence[Log], log: Log, sources: pa.StructArray) -> pa.Array:
    """As `Log.position`, and null where a part is missing or the event may be of another log."""
    parts = [_part(part, pc.struct_field(sources, part.name)) for part in log.parts]
    positions = pc.binary_join_element_wise(*parts, of_bytes(b":")[0])
    for other in logs[: logs.index(log)]:
        is_other = pc.is_valid(pc.struct_field(sources, other.parts[0].name))
        positions = pc.if_else(is_other, pa.nulls(len(sources), pa.string()), positions)
    return positions


def _part(part: Part, values: pa.Array) -> pa.Array:
    if pa.types.is_integer(values.type) and part.text in (number, hexadecimal):
        return _padded(arrow(np.maximum(numbers(values, np.int64), 0), valid=validity(values)), DIGITS)
    return by_value(partial(_needing_no_escape, part), _TEXT, values)


def _needing_no_escape(part: Part, value: Any) -> str | None:
    return text if (text := part.text(value)) and text.replace(".", "").isalnum() else None


def _padded(counts: pa.Array, digits: int) -> pa.Array:
    return pc.ascii_lpad(counts.cast(pa.string()), digits, "0")
