"""Fits the result of an Arrow transform to the table's types, by the rules that Spark's results follow."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from etl_loader.errors import BadFileError
from etl_loader.reading.arrays import bitmap, numbers, validity, with_leaves
from etl_loader.reading.arrow_values import python_values, text_array
from etl_loader.reading.tables import RESCUED, ROW_COLUMNS, arrow_schema, arrow_type
from etl_loader.schema.columns import MAX_DEPTH, MAX_DIGITS, Column, Columns
from etl_loader.schema.values import json_text
from etl_loader.staging.transforms.checks import own_columns, require_distinct

_TABLE_TYPES = (
    (pa.types.is_boolean, "boolean"),
    (pa.types.is_integer, "integer"),
    (pa.types.is_floating, "float"),
    (pa.types.is_binary, "bytes"),
    (pa.types.is_date, "date"),
    (pa.types.is_timestamp, "timestamp"),
    (pa.types.is_map, "json"),
)


def result_columns(result: pa.Schema) -> Columns:
    """The table's columns for a result's own. It leaves out what has no type."""
    # A table that is made from Python's values has no type for a column of nulls.
    fields = [
        field.with_type(pa.string() if (field.name, field.type) == (RESCUED, pa.null()) else _plain(field.type))
        for field in result
    ]
    return own_columns(_columns(fields, 1))


def projected(result: pa.Table, columns: Columns) -> pa.Table:
    """The result with these columns, each filled from the one that its key names, and with ROW_COLUMNS."""
    arrays = []
    for column in (*columns, *(Column(ours.name, ours.name, ours.type) for ours in ROW_COLUMNS)):
        if column.retired:
            continue
        try:
            source = result[column.key]
            arrays.append(_fitted(column, with_leaves(source.combine_chunks(), _as_plain)))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
            # Arrow's message would quote the value.
            raise BadFileError(
                f"returned {column.key} as {source.type}, with values that no {column.type} column holds exactly. "
                "Round them, or cast them to another type."
            ) from None
    filled = tuple(column for column in columns if not column.retired)
    return pa.Table.from_arrays(arrays, schema=arrow_schema(filled + ROW_COLUMNS))


def _plain(kind: pa.DataType) -> pa.DataType:
    """The type without Arrow's other layouts for the same values."""
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(kind.storage_type)
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _plain(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_plain(kind.key_type), _plain(kind.item_type))
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return pa.list_(_plain(kind.value_type))
    if pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind):
        return pa.binary()
    return pa.string() if pa.types.is_large_string(kind) else kind


def _as_plain(leaf: pa.Array) -> pa.Array:
    """One leaf array in its plain type.

    Leaves are cast singly, since Arrow 15 corrupts a struct that it casts if a member has no type.
    """
    if isinstance(leaf, pa.ExtensionArray):
        return with_leaves(leaf.storage, _as_plain)
    return leaf if leaf.type == _plain(leaf.type) else leaf.cast(_plain(leaf.type))


def _columns(fields: Iterable[pa.Field], depth: int) -> Columns:
    require_distinct(field.name for field in fields)
    return tuple(column for field in fields if (column := _column(field.name, field.type, depth)))


def _column(name: str, kind: pa.DataType, depth: int, *, repeated: bool = False) -> Column | None:
    if pa.types.is_list(kind):
        return Column(name, name, "json") if repeated else _column(name, kind.value_type, depth, repeated=True)
    if pa.types.is_struct(kind):
        if depth >= MAX_DEPTH:
            return Column(name, name, "json", repeated)
        fields = _columns(list(kind), depth + 1)
        return Column(name, name, "object", repeated, fields) if fields else None
    if pa.types.is_union(kind):
        raise BadFileError(f"returned {name} as a union, which no column holds. Give its values one type.")
    if pa.types.is_decimal(kind):
        scale = min(max(kind.scale, 0), MAX_DIGITS)
        return Column(name, name, f"decimal({min(kind.precision - kind.scale + scale, MAX_DIGITS)},{scale})", repeated)
    known = next((ours for is_theirs, ours in _TABLE_TYPES if is_theirs(kind)), "string")
    return None if pa.types.is_null(kind) else Column(name, name, known, repeated)


def _fitted(column: Column, array: pa.Array) -> pa.Array:
    if not column.repeated:
        return _elements(column, array)
    # BigQuery cannot hold a null in an array.
    present, values = validity(array), array.flatten()
    ends = np.cumsum(np.diff(numbers(array, np.int32, extra=1)) * present)
    offsets = np.append(0, np.cumsum(validity(values)))[np.append(0, ends)].astype(np.int32)
    buffers, elements = [bitmap(present), pa.py_buffer(offsets)], _elements(column, values.drop_null())
    return pa.Array.from_buffers(arrow_type(column), len(array), buffers, children=[elements])


def _elements(column: Column, array: pa.Array) -> pa.Array:
    kind = arrow_type(column).value_type if column.repeated else arrow_type(column)
    if column.fields:
        members = dict(zip((member.name for member in array.type), array.flatten(), strict=True))
        children = [
            pa.nulls(len(array), arrow_type(inner)) if inner.retired else _fitted(inner, members[inner.key])
            for inner in column.fields
        ]
        return pa.Array.from_buffers(kind, len(array), [bitmap(validity(array))], children=children)
    if column.type == "json":
        return text_array([None if value is None else json_text(value) for value in python_values(array)])
    if pa.types.is_time(array.type) or pa.types.is_duration(array.type):
        return text_array(python_values(array))
    return array.cast(kind)
