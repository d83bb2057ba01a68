"""A feed's rules, applied to an Arrow batch a column at a time. This is the fast path, for every format.

It decides nothing: a row that might be rejected, rescued or changed, or that has a new key, is marked in `needs_exact`
and left to the exact path. So both give the same table.
"""

from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_loader.reading.arrays import (
    Flags,
    Offsets,
    arrow,
    chosen,
    in_python,
    numbers,
    of_bytes,
    spread,
    true_flags,
    validity,
)
from etl_loader.reading.arrow_fields import ArrowField, aligned, expected_fields
from etl_loader.reading.arrow_values import python_values, text_array
from etl_loader.reading.conversions import converted
from etl_loader.reading.counting import count_fields
from etl_loader.reading.records import RecordRules
from etl_loader.reading.tables import arrow_type
from etl_loader.schema.columns import Columns
from etl_loader.schema.declarations import Declaration, Rule
from etl_loader.schema.paths import Path
from etl_loader.schema.rules import keeps
from etl_loader.schema.types import EXACT_INTEGERS

_NEGATIVE_ZERO = np.uint64(2**63)


@dataclass(frozen=True)
class BatchRules:
    """The fast path for one chunk. A format that has a batch calls `Chunk.add_batch`, which calls `take`.

    A format that must tell its parser the types, as JSON does, calls `fields`, `conform` and `count` itself.
    """

    rules: RecordRules
    # The columns that the range is being written with.
    columns: Columns
    often_rescued: Collection[Path]

    def take(self, batch: pa.RecordBatch, needs_exact: Flags | None = None) -> tuple[dict[str, pa.Array], Flags]:
        """The table's columns for the rows that need no exact path, and which rows those are."""
        needs_exact = np.zeros(len(batch), np.bool_) if needs_exact is None else needs_exact
        objects = self._with_path_values(batch, needs_exact)
        fields = tuple(map(self._with_json_texts, self.fields({member.name for member in objects.type})))
        fields, records = aligned(fields, objects, needs_exact)
        columns, taken = self.conform(fields, records, needs_exact, Converter(is_parsed=False)), ~needs_exact
        self.count(fields, chosen(records, taken))
        return {name: chosen(values, taken) for name, values in columns.items()}, taken

    def fields(self, only: Container[str] | None) -> tuple[ArrowField, ...]:
        enforcer = self.rules.enforcer
        return expected_fields(self.columns, self.rules.collector.stats, enforcer.declared, enforcer, only=only)

    def conform(
        self, fields: tuple[ArrowField, ...], records: pa.StructArray, needs_exact: Flags, converter: "Converter"
    ) -> dict[str, pa.Array]:
        """The table's columns, by name, for records that have these fields. Marks the doubtful rows."""
        columns = converter.columns(fields, records.flatten(), needs_exact)
        for declaration in self.rules.enforcer.checked:
            _mark_suspects(declaration, records, needs_exact)
        for keys in (*self.rules.keys.key, *self.rules.keys.order):
            _mark_lacking(keys, records, needs_exact)
        return columns

    def count(self, fields: tuple[ArrowField, ...], records: pa.StructArray) -> None:
        """Adds the records that were taken to the statistics."""
        enforcer, collector = self.rules.enforcer, self.rules.collector
        enforcer.unmatched -= {keys for keys in enforcer.unmatched if count_values(records, keys)}
        count_fields(fields, records.flatten(), collector)

    def may_set_aside(self, field: ArrowField) -> bool:
        """Whether the field is json or often rescued, and no rule or key has a say in it, so its text may be copied."""
        is_json = field.column is not None and field.column.type == "json"
        if not (field.keys in self.often_rescued or is_json) or (field.convert and not is_json):
            return False
        enforcer = self.rules.enforcer
        declarations = (*enforcer.checked, *(() if is_json else enforcer.declared.declarations))
        guarded = (*self.rules.keys.paths, *enforcer.unmatched, *(declaration.keys for declaration in declarations))
        is_guarded = any(keys[: len(field.keys)] == field.keys for keys in guarded)
        return not is_guarded and enforcer.redactor.reach(field.keys) is None and not (is_json and field.repeated)

    def _with_json_texts(self, field: ArrowField) -> ArrowField:
        if field.column and field.column.type == "json" and self.may_set_aside(replace(field, repeated=False)):
            return replace(field, kind=pa.string(), is_json_text=True)
        return replace(field, fields=tuple(map(self._with_json_texts, field.fields))) if field.fields else field

    def _with_path_values(self, batch: pa.RecordBatch, needs_exact: Flags) -> pa.StructArray:
        members = dict(zip(batch.schema.names, batch.columns, strict=True))
        for key, value in self.rules.path_values.items():
            if value is None:
                continue
            text = of_bytes(value.encode())[0]
            if key not in members:
                members[key] = pa.repeat(text, len(batch))
            else:
                needs_exact |= members[key].type != text.type or ~true_flags(pc.equal(members[key], text))
        return pa.StructArray.from_arrays(list(members.values()), list(members))


@dataclass(frozen=True)
class Converter:
    """Makes the table's columns of the fields of a batch."""

    # The values of json columns, by their keys. The batch has `true` in place of each.
    json_texts: Mapping[tuple[str, ...], pa.Array] | None = None
    # False if a NaN may have been written -NaN, which Arrow's JSON parser takes and Python's does not.
    trust_nan: Callable[[], bool] = lambda: True
    # False for a format's own numbers, which no parser has changed.
    is_parsed: bool = True

    def columns(
        self, fields: tuple[ArrowField, ...], arrays: list[pa.Array], needs_exact: Flags
    ) -> dict[str, pa.Array]:
        """The columns by name. Marks the doubtful rows in `needs_exact`."""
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
            texts, present = (self.json_texts or {}).get(field.keys), validity(array)
            if texts is not None and len(texts) == np.count_nonzero(present):
                return spread(texts, present)
            needs_exact |= present
            return pa.nulls(len(array), pa.string())
        if self.is_parsed and pa.types.is_floating(array.type):
            # Arrow rounds large integers, overflows to infinity, keeps the sign of the integer -0, and takes Inf.
            size = np.abs(numbers(array, np.float64))
            is_odd = size >= EXACT_INTEGERS if np.isnan(size).any() and self.trust_nan() else ~(size < EXACT_INTEGERS)
            needs_exact |= (is_odd | (numbers(array, np.uint64) == _NEGATIVE_ZERO)) & validity(array)
        if field.convert is None:
            return array
        values = field.convert(array)
        needs_exact |= validity(array) & ~validity(values)
        return values


def _mark_suspects(declaration: Declaration, records: pa.StructArray, needs_exact: Flags) -> None:
    """Marks the rows that may break a declaration's rules, or lack a required value."""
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


def _mark_lacking(keys: tuple[str, ...], records: pa.StructArray, needs_exact: Flags) -> None:
    """Marks the rows without a single value at this path, which is part of the feed's key or order."""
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
    """Times and decimals as the whole numbers that rules compare, and bytes in hexadecimal."""
    if pa.types.is_binary(values.type):
        return text_array([None if data is None else data.hex() for data in values.to_pylist()])
    if pa.types.is_decimal(values.type):
        return values.view(pa.decimal128(38, 0))
    return values.view(f"int{values.type.bit_width}") if pa.types.is_temporal(values.type) else values


def _may_break(declaration: Declaration, rule: Rule, values: pa.Array) -> Flags:
    present, is_double = validity(values), pa.types.is_floating(values.type)
    compares_text = rule.name == "pattern" or isinstance(rule.operand, str)
    if is_double and compares_text:
        # A double does not tell how it was written.
        return present
    is_plain = declaration.type or values.type in (pa.string(), pa.int64(), pa.float64(), pa.bool_())
    is_ordered = is_plain and compares_text == pa.types.is_string(values.type) and present.any()
    if is_double:
        is_ordered = is_ordered and bool(np.isfinite(numbers(values, np.float64)[present]).all())
    if rule.name in ("min", "max") and is_ordered and keeps(declaration, rule, pc.min_max(values)[rule.name].as_py()):
        return np.zeros(len(values), np.bool_)
    encoded = values.dictionary_encode()
    distinct = (in_python if is_plain else python_values)(encoded.dictionary)
    breaks = np.array([not keeps(declaration, rule, value) for value in distinct], np.uint8)
    return present & numbers(arrow(breaks).take(encoded.indices), np.uint8).astype(np.bool_)
