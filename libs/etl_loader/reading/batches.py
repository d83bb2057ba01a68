"""The fast path's schema: what Arrow is told to expect of the text."""

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_core.surrogates import is_unicode
from etl_loader.reading.arrays import Flags, Offsets, arrow, in_python, numbers, spread, validity
from etl_loader.reading.conversions import converted, hashed
from etl_loader.reading.tables import arrow_type
from etl_loader.schema.columns import Column, Columns, live
from etl_loader.schema.declarations.declared import UNDECLARED, Declared
from etl_loader.schema.declarations.enforcer import Enforcer
from etl_loader.schema.declarations.options import Declaration, Rule
from etl_loader.schema.declarations.rules import keeps
from etl_loader.schema.stats import NOTHING_SETTLED, FieldStats, SettledKeys
from etl_loader.schema.types import EXACT_INTEGERS

_AS_PARSED = {"boolean": pa.bool_(), "integer": pa.int64(), "float": pa.float64(), "string": pa.string()}
_UNQUOTED = {"boolean": pa.bool_(), "float": pa.float64()}


@dataclass(frozen=True)
class ArrowField:
    """One key, as Arrow parses it."""

    # From the record down.
    keys: tuple[str, ...]
    # As Arrow's errors spell it.
    path: str
    # None for a key that is dropped, or that has no column and may only hold nulls, {} and [].
    column: Column | None
    repeated: bool
    # Of an element, if it is repeated. None when Arrow cannot read a value.
    kind: pa.DataType | None
    fields: tuple["ArrowField", ...] = ()
    # Makes the column's values of the parsed ones, with null where the exact path must decide.
    convert: Callable[[pa.Array], pa.Array] | None = None

    @property
    def key(self) -> str:
        return self.keys[-1]

    @property
    def field(self) -> pa.Field:
        # Arrow's own null type would serve for "no value", but it builds corrupt lists of it.
        kind = pa.bool_() if self.kind is None else self.kind
        return pa.field(self.key, pa.list_(kind) if self.repeated else kind)


def fields_to_parse(
    columns: Columns,
    stats: FieldStats,
    declared: Declared,
    enforcer: Enforcer,
    parent: ArrowField | None = None,
    only: Container[str] | None = None,
) -> tuple[ArrowField, ...]:
    """A key that is left out makes Arrow refuse its record, which the exact path then reads."""
    existing, result, above = live(columns), [], parent.keys if parent else ()
    dropped = [item.keys[-1] for item in enforcer.redactor.declarations if item.keys[:-1] == above]
    for key in dict.fromkeys((*existing, *stats.fields, *dropped)):
        if key is None or (only is not None and key not in only) or not is_unicode(key):
            continue
        column, node, keys = existing.get(key), stats.fields.get(key) or FieldStats(), (*above, key)
        wanted, reach = declared.fields.get(key, UNDECLARED), enforcer.redactor.reach(keys)
        repeated = column.repeated if column else "array" in node.values.kinds
        path = f"{parent.path if parent else ''}/{key}{'/[]' if repeated else ''}"
        field = ArrowField(keys, path, column, repeated, None)
        is_object = column.fields if column else "object" in node.values.kinds and not repeated
        if is_object and reach in (None, "parent"):
            fields = fields_to_parse(column.fields if column else (), node, wanted, enforcer, field)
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
    is_quoted = enforcer.quoted.get(field.keys, kind in ("string", "timestamp", "date"))
    return replace(field, kind=pa.string() if is_quoted else unquoted, convert=partial(converted, kind, declaration))


def _redacted(field: ArrowField, declaration: Declaration, enforcer: Enforcer) -> ArrowField | None:
    kind = pa.string() if enforcer.quoted.get(field.keys, True) else pa.int64()
    if declaration.redaction == "drop":
        return replace(field, column=None, kind=kind, convert=lambda array: array)
    if field.column and field.column.type == "string" and field.repeated == declaration.repeated:
        return replace(field, kind=kind, convert=partial(hashed, enforcer.redactor.digest))
    return None


_NEGATIVE_ZERO = np.uint64(2**63)
_KINDS = {"boolean": "boolean", "integer": "number", "float": "number", "string": "string"}


@dataclass(frozen=True)
class Converter:
    # The values of json columns, by their keys. Arrow has read `true` in place of each.
    json_texts: Mapping[tuple[str, ...], pa.Array]
    # False if the text may hold -NaN, which Arrow takes and Python does not.
    trust_nan: Callable[[], bool]

    def columns(
        self, fields: tuple[ArrowField, ...], arrays: list[pa.Array], needs_exact: Flags
    ) -> dict[str, pa.Array]:
        """By name. Marks the doubtful rows in `needs_exact`."""
        filled = {}
        for field, array in zip(fields, arrays, strict=True):
            values = (self._list if field.repeated else self._values)(field, array, needs_exact)
            if field.column:
                filled[field.column.name] = values
        return filled

    def _list(self, field: ArrowField, array: pa.Array, needs_exact: Flags) -> pa.Array:
        inner_needs_exact = ~validity(array.values)
        elements = self._values(field, array.values, inner_needs_exact)
        offsets = numbers(array, np.int32, extra=1)
        needs_exact[np.searchsorted(offsets, np.flatnonzero(inner_needs_exact), side="right") - 1] = True
        return pa.Array.from_buffers(pa.list_(elements.type), len(array), array.buffers()[:2], children=[elements])

    def _values(self, field: ArrowField, array: pa.Array, needs_exact: Flags) -> pa.Array:
        if pa.types.is_struct(array.type):
            filled, inner = self.columns(field.fields, array.flatten(), needs_exact), field.column
            members = {
                member.name: filled[member.name] if member.name in filled else pa.nulls(len(array), arrow_type(member))
                for member in (inner.fields if inner else ())
            }
            kind = pa.struct([(name, child.type) for name, child in members.items()])
            return pa.Array.from_buffers(kind, len(array), array.buffers()[:1], children=list(members.values()))
        if field.kind is None:
            texts, present = self.json_texts.get(field.keys), validity(array)
            if texts is not None and len(texts) == np.count_nonzero(present):
                return spread(texts, present)
            needs_exact |= present
            return pa.nulls(len(array), pa.string())
        if pa.types.is_floating(array.type):
            # Arrow rounds large integers, overflows to infinity, keeps the sign of the integer -0, and takes Inf.
            size = np.abs(numbers(array, np.float64))
            is_odd = size >= EXACT_INTEGERS if np.isnan(size).any() and self.trust_nan() else ~(size < EXACT_INTEGERS)
            needs_exact |= (is_odd | (numbers(array, np.uint64) == _NEGATIVE_ZERO)) & validity(array)
        if field.convert is None:
            return array
        values = field.convert(array)
        needs_exact |= validity(array) & ~validity(values)
        return values


def count_types(fields: tuple[ArrowField, ...], arrays: list[pa.Array], stats: FieldStats, known: SettledKeys) -> None:
    """Adds the type counts that the exact path would have made for these rows."""
    for field, array in zip(fields, arrays, strict=True):
        node, inner = stats.fields.get(field.key), known.fields.get(field.key, NOTHING_SETTLED)
        if node is None or inner is None or array.null_count == len(array):
            continue
        if field.repeated:
            node.values.add("array", len(array) - array.null_count)
            array = array.flatten()
        kind = "object" if pa.types.is_struct(array.type) else field.column and _KINDS.get(field.column.type)
        if kind and len(array):
            (node.elements if field.repeated else node.values).add(kind, len(array) - array.null_count)
        if field.fields:
            count_types(field.fields, array.flatten(), node, inner)


def mark_suspects(declaration: Declaration, records: pa.StructArray, needs_exact: Flags) -> None:
    """`records` are as Arrow parsed them, under their keys."""
    values, rows = records, np.arange(len(records))
    for depth, (key, repeated) in enumerate(declaration.steps, 1):
        values = _member(values, key)
        if declaration.required and (depth == len(declaration.steps) or not repeated):
            needs_exact[rows[~validity(values)]] = True
        values, rows = _elements(values, rows)
    if values.null_count == len(values) or not (declaration.rules or declaration.redaction):
        return
    if pa.types.is_struct(values.type):
        needs_exact[rows[validity(values)]] = True
        return
    if declaration.type:
        present, values = validity(values), _as_stored(converted(declaration.type, declaration, values))
        needs_exact[rows[present & ~validity(values)]] = True
    for rule in declaration.rules:
        needs_exact[rows[_may_break(declaration, rule, values)]] = True


def mark_lacking(keys: tuple[str, ...], records: pa.StructArray, needs_exact: Flags) -> None:
    """For a feed's key or order, which no record may lack."""
    values = records
    for key in keys:
        values = _member(values, key)
    needs_exact |= pa.types.is_nested(values.type) or ~validity(values)


def count_values(records: pa.StructArray, keys: tuple[str, ...]) -> int:
    values = records
    for key in keys:
        values = _member(values.flatten() if pa.types.is_list(values.type) else values, key)
    return int(len(values) - values.null_count)


def _member(objects: pa.Array, key: str) -> pa.Array:
    index = objects.type.get_field_index(key) if pa.types.is_struct(objects.type) else -1
    return pa.nulls(len(objects), pa.bool_()) if index < 0 else pc.struct_field(objects, [index])


def _elements(values: pa.Array, rows: Offsets) -> tuple[pa.Array, Offsets]:
    if not pa.types.is_list(values.type):
        return values, rows
    return values.flatten(), rows[numbers(pc.list_parent_indices(values), np.int64)]


def _as_stored(values: pa.Array) -> pa.Array:
    """Times and decimals as the whole numbers that rules compare."""
    if pa.types.is_decimal(values.type):
        return values.view(pa.decimal128(38, 0))
    return values.view(f"int{values.type.bit_width}") if pa.types.is_temporal(values.type) else values


def _may_break(declaration: Declaration, rule: Rule, values: pa.Array) -> Flags:
    present, is_double = validity(values), pa.types.is_floating(values.type)
    compares_text = rule.name == "pattern" or isinstance(rule.operand, str)
    if is_double and compares_text:
        # A double does not tell how it was written.
        return present
    is_ordered = compares_text == pa.types.is_string(values.type) and present.any()
    if is_double:
        is_ordered = is_ordered and bool(np.isfinite(numbers(values, np.float64)[present]).all())
    if rule.name in ("min", "max") and is_ordered and keeps(declaration, rule, pc.min_max(values)[rule.name].as_py()):
        return np.zeros(len(values), np.bool_)
    encoded = values.dictionary_encode()
    breaks = np.array([not keeps(declaration, rule, value) for value in in_python(encoded.dictionary)], np.uint8)
    return present & numbers(arrow(breaks).take(encoded.indices), np.uint8).astype(np.bool_)
