"""Which of a table's rows are current: the one definition, in terms of the table's columns and of no engine.

1. Rows that lack the key are left out, and so are those that a truncate or a newer delivery follows.
2. Of the rest, each key's greatest row is current, unless it is a delete. Without a key, they all are.
3. A value that this row left unchanged is the newest real one since the row was inserted. An insert that shares its
   position with a delete is a change of key, and goes on from the deleted row.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from etl_core.config.feed import SNAPSHOT, Feed
from etl_loader.keys.fields import FieldPath, KeyFields, sort_key_of
from etl_loader.schema.columns import Columns, Schema, live
from etl_loader.schema.values import json_text
from etl_loader.streams.events import CHANGED_AT, OP, POSITION, UNCHANGED
from etl_loader.streams.unwrapper import stream_of

TIE_BREAKERS = ("_landed_at", "_source_uri", "_source_generation", "_source_record")

# Text that is ordered as a time: ISO 8601, after these RE2 replacements have given it a form that every engine reads.
TIME_SPELLINGS = (
    (r"^(.{10})[T ](\d\d:\d\d)([^:]|$)", r"\1 \2:00\3"),
    (r"(:\d\d)[.,](\d{1,6})\d*", r"\1.\2"),
    (r"(:\d\d(?:\.\d+)?) ?([+-]\d\d):?(\d\d)(?:\[.*\]| [A-Z]+)?$", r"\1\2:\3"),
    (r" ?(Z|UTC|GMT)(\[.*\])?$", "+00:00"),
)


class Value(NamedTuple):
    """A column of single values."""

    names: FieldPath
    type: str


class Order(NamedTuple):
    """One term of the sort order. Nulls sort lowest."""

    value: Value
    # Text that is compared as a time, and is null where it is none.
    as_time: bool = False


class Unchanged(NamedTuple):
    """A column that is null in some rows because its value had not changed. Those rows have a value in `flag`."""

    name: str
    flag: Value
    # Release 0.2.0 stored Debezium's placeholder in text columns, with no flag.
    may_hold_placeholder: bool
    repeated: bool


class ChangeLog(NamedTuple):
    """The columns that Debezium's events add."""

    op: Value
    position: Value | None
    changed_at: Value
    # Whether positions order the rows. A snapshot's row with the position "" then takes its place by time: it beats
    # the key's changes up to the first that is not older. Otherwise times, and then positions, place the truncates.
    orders: bool
    unchanged: tuple[Unchanged, ...]


@dataclass(frozen=True)
class Current:
    # For each field of the key, the columns that it has filled. Several are matched as text.
    key: tuple[tuple[Value, ...], ...]
    order: tuple[Order, ...]
    # A row is a delete if, for any one of these, each field has its value (or any, for PRESENT) in one of its columns.
    deletes: tuple[tuple[tuple[tuple[Value, ...], Any], ...], ...]
    changes: ChangeLog | None = None
    # For a snapshot feed: the time of each row's delivery.
    snapshot: Value | None = None

    @property
    def is_empty(self) -> bool:
        """Whether the key, or the delivery's time, has no column yet."""
        return not ((self.key or self.snapshot) and all(self.key))

    @classmethod
    def of(cls, feed: Feed, schema: Schema, present: Collection[str]) -> "Current":
        """The definition for a feed.

        It names only the `present` columns (`a.b` if nested), as the table may lag the schema.
        """
        fields = KeyFields.of(feed, schema.stream)

        def values(path: FieldPath) -> tuple[Value, ...]:
            found = _table_columns(schema.input, schema.output, path)
            return tuple(value for value in found if ".".join(value.names) in present)

        order: list[Order] = []
        for path in fields.order:
            order += map(Order, values(sort_key_of(path)))
            for value in values(path):
                is_text = value.type == "string" and path != (POSITION,)
                order += [Order(value, as_time=True)] * is_text + [Order(value)]
        if fields.unwrap and feed.order_by:
            order += map(Order, values((POSITION,)))
        order += [Order(Value((name,), "")) for name in TIE_BREAKERS]
        deletes = tuple(tuple((values(path), wanted) for path, wanted in marks.items()) for marks in fields.deletes)

        changes = None
        op, position, changed_at = (next(iter(values((key,))), None) for key in (OP, POSITION, CHANGED_AT))
        if fields.unwrap == "debezium" and op and (changed_at := changed_at or position):
            flags, inputs = live(schema.input).get(UNCHANGED), live(schema.input)
            is_old = stream_of(feed, schema).is_encoded
            unchanged = tuple(
                Unchanged(column.name, flag, is_old and column.type == "string", column.repeated)
                for key in (each.key for each in (flags.fields if flags else ()))
                if key in inputs
                for flag in values((UNCHANGED, key or ""))[:1]
                for column in schema.output
                if column.key == inputs[key].name and column.name in present
            )
            changes = ChangeLog(op, position, changed_at, bool(position) and not feed.order_by, unchanged)
        snapshot = next(iter(values((SNAPSHOT,))), None) if feed.snapshot else None
        return cls(tuple(map(values, fields.key)), tuple(order), deletes, changes, snapshot)


def compared_with(column: Value, wanted: Any) -> Any:
    """The value that marks a delete, in the form to compare with this column: a number, a boolean, or else text."""
    is_number = column.type.startswith(("integer", "float", "decimal")) and type(wanted) in (int, float)
    if is_number or (column.type == "boolean" and type(wanted) is bool):
        return wanted
    return wanted if isinstance(wanted, str) and column.type != "json" else json_text(wanted)


def _table_columns(inputs: Columns, outputs: Columns, path: FieldPath) -> Iterator[Value]:
    """Each column that the field has filled: first today's, then those of earlier types."""
    for source in sorted((column for column in inputs if column.key == path[0]), key=lambda column: column.retired):
        for column in reversed(outputs):
            if column.key != source.name or column.repeated:
                continue
            if path[1:]:
                inner = _table_columns(source.fields, column.fields, path[1:])
                yield from (Value((column.name, *names), kind) for names, kind in inner)
            elif not column.fields:
                is_json = column.type == "string" and source.type == "json"
                yield Value((column.name,), "json" if is_json else column.type)
