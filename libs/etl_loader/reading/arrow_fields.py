"""The Arrow type in which the fast path takes each key of a record, and how that becomes the key's column."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from etl_core.surrogates import is_unicode
from etl_loader.reading.arrays import Flags, bitmap, chosen, numbers, validity
from etl_loader.reading.arrow_values import as_stored, python_values, text_array
from etl_loader.reading.conversions import converted, hashed
from etl_loader.schema.columns import Column, Columns, live
from etl_loader.schema.declarations import UNDECLARED, Declaration, Declared
from etl_loader.schema.rules import Enforcer
from etl_loader.schema.stats import FieldStats
from etl_loader.schema.types import EXACT_INTEGERS
from etl_loader.schema.values import json_text

_AS_PARSED = {"boolean": pa.bool_(), "integer": pa.int64(), "float": pa.float64(), "string": pa.string()}
_UNQUOTED = {"boolean": pa.bool_(), "float": pa.float64()}


@dataclass(frozen=True)
class ArrowField:
    """One key of the records in a batch."""

    # The path to it from the top of the record.
    keys: tuple[str, ...]
    # None for a key that is dropped, or that has no column and may only hold nulls, {} and [].
    column: Column | None
    repeated: bool
    # The type of a value, or of an element if it is repeated. None if every value needs the exact path.
    kind: pa.DataType | None
    fields: tuple["ArrowField", ...] = ()
    # Makes the column's values of the parsed ones, with null where the exact path must decide.
    convert: Callable[[pa.Array], pa.Array] | None = None
    truncate: bool = False
    # Its column is json, and a format's own Arrow values need only be written as text.
    is_json_text: bool = False
    is_hashed: bool = False

    @property
    def key(self) -> str:
        return self.keys[-1]

    @property
    def field(self) -> pa.Field:
        # Arrow's own null type would serve for "no value", but it builds corrupt lists of it.
        kind = pa.bool_() if self.kind is None else self.kind
        return pa.field(self.key, pa.list_(kind) if self.repeated else kind)


def expected_fields(
    columns: Columns,
    stats: FieldStats,
    declared: Declared,
    enforcer: Enforcer,
    parent: ArrowField | None = None,
    only: Container[str] | None = None,
) -> tuple[ArrowField, ...]:
    """The keys that the fast path can take, or just those in `only`. A record with any other needs the exact path."""
    existing, result, above = live(columns), [], parent.keys if parent else ()
    dropped = [item.keys[-1] for item in enforcer.redactor.declarations if item.keys[:-1] == above]
    for key in dict.fromkeys((*existing, *stats.fields, *dropped)):
        if key is None or (only is not None and key not in only) or not is_unicode(key):
            continue
        column, node, keys = existing.get(key), stats.fields.get(key) or FieldStats(), (*above, key)
        wanted = declared.fields.get(key, UNDECLARED)
        repeated = column.repeated if column else "array" in node.values.kinds
        field = ArrowField(keys, column, repeated, None)
        is_object = column.fields if column else "object" in node.values.kinds and not repeated
        reach = enforcer.redactor.reach(keys, is_scalar=not is_object and not (column and column.type == "json"))
        if is_object and reach in (None, "parent"):
            fields = expected_fields(column.fields if column else (), node, wanted, enforcer, field)
            result.append(replace(field, kind=pa.struct([inner.field for inner in fields]), fields=fields))
        elif reach is None:
            result.append(_leaf(field, wanted.own, enforcer))
        elif isinstance(reach, Declaration) and (redacted := _redacted(field, reach, enforcer)):
            result.append(redacted)
    return tuple(result)


def leaves(fields: tuple[ArrowField, ...]) -> Iterator[ArrowField]:
    for field in fields:
        yield from leaves(field.fields) if field.fields else (field,)


def _leaf(field: ArrowField, declaration: Declaration | None, enforcer: Enforcer) -> ArrowField:
    if field.column is None or (kind := field.column.type) == "json":
        return field
    if declaration is None and kind in _AS_PARSED:
        return replace(field, kind=_AS_PARSED[kind])
    is_double = kind.startswith("decimal") or (declaration is not None and declaration.format == "epoch_s")
    unquoted = pa.float64() if is_double else _UNQUOTED.get(kind, pa.int64())
    is_quoted = enforcer.quoted.get(field.keys, kind in ("string", "timestamp", "date", "bytes"))
    convert, truncate = (
        partial(converted, kind, declaration),
        bool(declaration and declaration.truncate and kind == "timestamp"),
    )
    return replace(field, kind=pa.string() if is_quoted else unquoted, convert=convert, truncate=truncate)


def _redacted(field: ArrowField, declaration: Declaration, enforcer: Enforcer) -> ArrowField | None:
    kind = pa.string() if enforcer.quoted.get(field.keys, True) else pa.int64()
    if declaration.redaction == "drop":
        return replace(field, column=None, kind=kind, convert=lambda array: array)
    if field.column and field.column.type == "string" and field.repeated == declaration.repeated:
        return replace(field, kind=kind, convert=partial(hashed, enforcer.redactor.digest), is_hashed=True)
    return None


def aligned(
    fields: tuple[ArrowField, ...], objects: pa.StructArray, needs_exact: Flags
) -> tuple[tuple[ArrowField, ...], pa.StructArray]:
    """A format's own Arrow data, rearranged to have just these fields. Marks each row with a value that is left out."""
    members = dict(zip((member.name for member in objects.type), objects.flatten(), strict=True))
    if len(members) < objects.type.num_fields:
        # A name is repeated.
        needs_exact |= validity(objects)
    pairs = [
        (_aligned_list if field.repeated else _aligned_values)(field, members.pop(field.key), needs_exact)
        for field in fields
        if field.key in members
    ]
    for unexpected in members.values():
        needs_exact |= validity(unexpected)
    fields, arrays = tuple(field for field, _ in pairs), [array for _, array in pairs]
    kind = pa.struct([(field.key, array.type) for field, array in pairs])
    return fields, pa.Array.from_buffers(kind, len(objects), [bitmap(validity(objects))], children=arrays)


def _aligned_list(field: ArrowField, array: pa.Array, needs_exact: Flags) -> tuple[ArrowField, pa.Array]:
    present = validity(array)
    if pa.types.is_list(array.type):
        lengths, values = np.diff(numbers(array, np.int32, extra=1)) * present, array.flatten()
    elif field.column and present.any():
        # A list takes a lone element.
        lengths, values = present, chosen(array, present)
    else:
        needs_exact |= present
        return field, pa.nulls(len(array), field.field.type)
    offsets = np.append(0, np.cumsum(lengths)).astype(np.int32)
    inner_needs_exact = np.zeros(offsets[-1], np.bool_)
    field, elements = _aligned_values(field, values, inner_needs_exact)
    needs_exact[offsets.searchsorted(np.flatnonzero(inner_needs_exact), side="right") - 1] = True
    buffers = [bitmap(present), pa.py_buffer(offsets)]
    return field, pa.Array.from_buffers(pa.list_(elements.type), len(array), buffers, children=[elements])


def _aligned_values(field: ArrowField, array: pa.Array, needs_exact: Flags) -> tuple[ArrowField, pa.Array]:
    kind = pa.bool_() if field.kind is None else field.kind
    if pa.types.is_struct(kind) and pa.types.is_struct(array.type):
        fields, array = aligned(field.fields, array, needs_exact)
        return replace(field, kind=array.type, fields=fields), array
    if field.is_json_text:
        return field, text_array([None if value is None else json_text(value) for value in python_values(array)])
    if field.kind is not None and not pa.types.is_nested(array.type) and array.null_count < len(array):
        stored = as_stored(array, truncate=field.truncate)
        if stored.null_count > array.null_count:
            needs_exact |= validity(array) & ~validity(stored)
        if field.convert or stored.type == kind:
            return replace(field, kind=stored.type), stored
        if (stored.type, kind) == (pa.int64(), pa.float64()):
            doubles = stored.cast(kind, safe=False)
            needs_exact |= validity(doubles) & (np.abs(numbers(doubles, np.float64)) >= EXACT_INTEGERS)
            return field, doubles
        if field.column and not field.column.fields and stored.type in (pa.string(), pa.int64()):
            return replace(field, kind=stored.type, convert=partial(converted, field.column.type, None)), stored
    needs_exact |= validity(array)
    return field, pa.nulls(len(array), kind)
