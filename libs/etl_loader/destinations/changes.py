"""The changes that `Destination.rewrite` makes to stored rows. Each is a value that Spark can send to executors."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any, NamedTuple, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from etl_core.state.partitions import LANDED_AT
from etl_loader.destinations.widened_rows import converted
from etl_loader.erasure.rows import ErasedRows
from etl_loader.reading.tables import arrow_schema, arrow_type
from etl_loader.schema.columns import Column, Columns

# The least and the greatest value of some rows, by top-level column. A column that is left out may hold anything.
Bounds = Mapping[str, tuple[Any, Any]]


class Condition(NamedTuple):
    """A condition in GoogleSQL on the table `t`. Values go in as array parameters, never as text."""

    sql: str
    arrays: Mapping[str, Collection[str | int]] = {}


class Match(Protocol):
    """Picks rows: in Arrow for Parquet and Iceberg, and in SQL for BigQuery."""

    def mask(self, rows: pa.Table) -> pa.ChunkedArray:
        """True for each row that matches. Null counts as false. An older file may lack some of the table's columns."""

    def rules_out(self, bounds: Bounds) -> bool:
        """Whether no row within these bounds can match."""

    def condition(self) -> Condition: ...


@dataclass(frozen=True)
class OneOf:
    """The rows whose top-level column has one of these values, which are of the column's type."""

    column: str
    values: frozenset[str] | frozenset[int]

    def mask(self, rows: pa.Table) -> pa.ChunkedArray:
        if self.column not in rows.column_names:
            return _no_match(rows)
        return pc.is_in(rows[self.column], pa.array(self.values, rows[self.column].type))

    def rules_out(self, bounds: Bounds) -> bool:
        found = bounds.get(self.column)
        return found is not None and not any(found[0] <= value <= found[1] for value in self.values)

    def condition(self) -> Condition:
        return Condition(f"t.`{self.column}` IN UNNEST(@wanted)", {"wanted": self.values})


@dataclass(frozen=True)
class Before:
    """The rows whose top-level date or timestamp is before this day, in UTC. If it is null, the landing time counts."""

    column: str
    day: date

    def mask(self, rows: pa.Table) -> pa.ChunkedArray:
        days = (rows[name].cast(pa.date32()) for name in (self.column, LANDED_AT) if name in rows.column_names)
        return pc.less(pc.coalesce(*days), self.day)

    def rules_out(self, bounds: Bounds) -> bool:
        lows = (bounds.get(name, (date.min,))[0] for name in (self.column, LANDED_AT))
        return all((low.astimezone(UTC).date() if isinstance(low, datetime) else low) >= self.day for low in lows)

    def condition(self) -> Condition:
        own, landed = (f"DATE(t.`{name}`) < DATE '{self.day}'" for name in (self.column, LANDED_AT))
        return Condition(own if own == landed else f"{own} OR (t.`{self.column}` IS NULL AND {landed})")


def _no_match(rows: pa.Table) -> pa.ChunkedArray:
    return pa.chunked_array([pa.nulls(len(rows), pa.bool_())])


@dataclass(frozen=True)
class Remove:
    """Removes the rows that match."""

    match: Match | ErasedRows

    def schema(self, stored: pa.Schema) -> pa.Schema:
        return stored

    def apply(self, rows: pa.Table) -> pa.Table:
        return rows.filter(pc.invert(self.match.mask(rows).fill_null(False)))


@dataclass(frozen=True)
class Reshape:
    """Adds and widens columns, at any depth. Both lists have the table's names, and no source columns.

    A column or a nested field that `after` does not name stays as it is.
    """

    before: Columns
    after: Columns

    def of_changed_columns(self) -> "Reshape":
        """The same change, without the top-level columns that stay as they are."""
        same = set(self.before) & set(self.after)
        return Reshape(*(tuple(one for one in some if one not in same) for some in (self.before, self.after)))

    @property
    def widens(self) -> bool:
        """Whether a column changes its type, as opposed to only being added."""
        return any(_widened(self.before, self.after))

    @property
    def shows_in_types(self) -> bool:
        """Whether a file's types tell if it has been converted. They do not for a string that becomes JSON."""
        return all(arrow_type(old) != arrow_type(new) for old, new in _widened(self.before, self.after))

    def schema(self, stored: pa.Schema) -> pa.Schema:
        """The schema of a file after the change."""
        return pa.schema(_merged(arrow_schema(self.after), stored))

    def apply(self, rows: pa.Table) -> pa.Table:
        schema = self.schema(rows.schema)
        rows = _with_fields(rows, Reshape(self.before, self.before).schema(rows.schema))
        if self.widens:
            rows = converted(rows, self.before, self.after)
        return _with_fields(rows, schema).cast(schema)


Change = Reshape | Remove


def _widened(before: Columns, after: Columns) -> Iterator[tuple[Column, Column]]:
    earlier = {column.name: column for column in before}
    for new in after:
        old = earlier.get(new.name, new)
        if (old.type, old.repeated) != (new.type, new.repeated):
            yield old, new
        if old is not new:
            yield from _widened(old.fields, new.fields)


def _merged(wanted: Iterable[pa.Field], stored: Iterable[pa.Field]) -> list[pa.Field]:
    """The wanted fields at every depth, followed by those that are only stored."""

    def merged(kind: pa.DataType, own: pa.DataType) -> pa.DataType:
        if pa.types.is_struct(kind) and pa.types.is_struct(own):
            return pa.struct(_merged(kind, own))
        if pa.types.is_list(kind):
            return pa.list_(merged(kind.value_type, own.value_type if pa.types.is_list(own) else own))
        return kind

    rest = {field.name: field for field in stored}
    return [*(one.with_type(merged(one.type, rest.pop(one.name, one).type)) for one in wanted), *rest.values()]


def _with_fields(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """The rows with the schema's columns and nested fields, in its order. Those that they lack are null."""
    own = dict(zip(rows.column_names, rows.columns, strict=True))
    arrays = [_filled(own.get(field.name), field.type, len(rows)) for field in schema]
    return pa.Table.from_arrays(arrays, schema.names)


def _filled(values: Any, kind: pa.DataType, length: int) -> pa.Array | pa.ChunkedArray:
    """The values with every nested field of `kind`. Values of another type are left as they are."""
    if values is None:
        return pa.nulls(length, kind)
    if values.type == kind:
        return values
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()

    def both(test: Any) -> bool:
        return bool(test(kind) and test(values.type))

    if both(pa.types.is_struct):
        own = {field.name: child for field, child in zip(values.type, values.flatten(), strict=True)}
        children = [_filled(own.get(field.name), field.type, length) for field in kind]
        return pa.StructArray.from_arrays(children, [field.name for field in kind], mask=values.is_null())
    if both(pa.types.is_list):
        # A copy, since Arrow takes no mask together with the offsets of a slice.
        values = pa.concat_arrays([values])
        items = _filled(values.values, kind.value_type, len(values.values))
        return pa.ListArray.from_arrays(values.offsets, items, mask=values.is_null())
    # BigQuery exports these with a precision or a zone of its own.
    return values.cast(kind) if both(pa.types.is_decimal) or both(pa.types.is_timestamp) else values
