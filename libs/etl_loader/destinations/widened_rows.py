"""Turns a table's stored rows into rows of its widened columns. Values in `_rescued` that now fit move back in."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_loader.reading.arrays import Flags, Offsets, arrow, bitmap, chosen, numbers, of_bytes, true_flags, validity
from etl_loader.reading.tables import RESCUED, arrow_type, dense_table
from etl_loader.schema.columns import Column, Columns, type_name
from etl_loader.schema.conform import Conformer
from etl_loader.schema.paths import Path, spell
from etl_loader.schema.stored_rows import read_path
from etl_loader.schema.types import EXACT_INTEGERS
from etl_loader.schema.values import Number, json_text, scan, typed_bytes

# Arrow's cast gives what reading the value into the wider column would, or fails.
_CAST = {
    "integer": ("float", "decimal", "string", "json"),
    "boolean": ("string", "json"),
    "decimal": ("decimal",),
    "date": ("timestamp", "string"),
}
_ROWS_AT_ONCE = 2**16


def converted(rows: pa.Table, before: Columns, after: Columns) -> pa.Table:
    """The rows, stored under the columns `before`, in the types of `after`. Both come from `stored_columns`.

    A value that the wider column cannot hold goes to `_rescued`. A column that the rows have in another Arrow type than
    `before` says is left alone, so a repeat changes nothing. The exception is string to json, which have one type.
    """
    earlier = {column.name: column for column in before}
    changed = [(earlier[new.name], new) for new in after if new.name in earlier and _is_widened(earlier[new.name], new)]
    if not (changed := [(old, new) for old, new in changed if new.name in rows.column_names]):
        return rows
    slices = (rows.slice(start, _ROWS_AT_ONCE) for start in range(0, len(rows) or 1, _ROWS_AT_ONCE))
    return pa.concat_tables([_converted(some, changed) for some in slices])


def _is_widened(old: Column, new: Column) -> bool:
    inner = {column.name: column for column in old.fields}
    return type_name(old) != type_name(new) or any(
        _is_widened(inner[column.name], column) for column in new.fields if column.name in inner
    )


def _converted(rows: pa.Table, changed: list[tuple[Column, Column]]) -> pa.Table:
    def whole(name: str) -> pa.Array:
        column = rows[name]
        return pa.concat_arrays(column.chunks) if column.num_chunks else pa.nulls(0, column.type)

    rescued = _Rescued(whole(RESCUED).cast(pa.string()))
    for old, new in changed:
        array = _column(whole(new.name), old, new, _Places(np.arange(len(rows))), rescued)
        rows = rows.set_column(rows.column_names.index(new.name), new.name, array)
    if rescued.edited:
        index = rows.column_names.index(RESCUED)
        rows = rows.set_column(index, rows.field(index), rescued.column().cast(rows.field(index).type))
    return rows


class _Rescued:
    """The `_rescued` column. A row's object is parsed only when it is asked for."""

    def __init__(self, texts: pa.Array) -> None:
        self._texts = texts
        self.edited: dict[int, dict[str, Any]] = {}

    def mentioning(self, key: str | None) -> Flags:
        """The rows that may have a value under this key."""
        return true_flags(pc.match_substring(self._texts, json_text(spell((key,)))[1:-1]))

    def of(self, row: int) -> dict[str, Any]:
        if row not in self.edited:
            self.edited[row] = dict(scan(self._texts[row].as_py() or "{}")[0])
        return self.edited[row]

    def column(self) -> pa.Array:
        texts = of_bytes(*(json_text(values).encode() for values in self.edited.values()))
        is_left = np.array([bool(values) for values in self.edited.values()])
        return _replaced(
            self._texts, np.array(list(self.edited)), texts.take(arrow(np.arange(len(texts)), valid=is_left))
        )


@dataclass(frozen=True)
class _Places:
    """Where each value of an array is in its record."""

    rows: Offsets
    # Each step is a key, or an index for each value.
    steps: tuple[str | Offsets | None, ...] = ()

    def path(self, index: int) -> Path:
        return tuple(int(step[index]) if isinstance(step, np.ndarray) else step for step in self.steps)

    def of_elements(self, offsets: Offsets) -> "_Places":
        parents = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        steps = (step[parents] if isinstance(step, np.ndarray) else step for step in self.steps)
        return _Places(self.rows[parents], (*steps, np.arange(len(parents)) - offsets[parents]))


def _column(array: pa.Array, old: Column, new: Column, places: _Places, rescued: _Rescued) -> pa.Array:
    places = replace(places, steps=(*places.steps, new.key))
    is_list = pa.types.is_list(array.type)
    elements, offsets = array.flatten() if is_list else array, _offsets(array)
    is_as_before = pa.types.is_struct(elements.type) if old.fields else elements.type == _element_type(old)
    is_as_before &= is_list == old.repeated
    if new.fields:
        inner = places.of_elements(offsets) if is_list else places
        result = _shaped(_objects(elements, old, new, inner, rescued), array, new)
    elif not is_as_before:
        return array
    else:
        result = _shaped(_scalars(elements, old, new), array, new) if new.repeated >= is_list else None
    if not is_as_before or type_name(old) == type_name(new):
        return result
    if result is None or (old.fields and not new.fields):
        result, is_doubtful = pa.nulls(len(array), arrow_type(new)), validity(array)
    else:
        is_doubtful = _with_nulls(result) & validity(array)
    # After a transform, nobody knows which column a rescued value belongs in.
    if not new.retired:
        is_doubtful = is_doubtful | rescued.mentioning(new.key)[places.rows]
    return _one_by_one(array, result, np.flatnonzero(is_doubtful), old, new, places, rescued)


def _objects(array: pa.Array, old: Column, new: Column, places: _Places, rescued: _Rescued) -> pa.Array:
    earlier, later = ({column.name: column for column in side.fields} for side in (old, new))
    names, members = [member.name for member in array.type], array.flatten()
    for index, name in enumerate(names):
        if name in earlier and name in later and _is_widened(earlier[name], later[name]):
            members[index] = _column(members[index], earlier[name], later[name], places, rescued)
    kind = pa.struct([(name, member.type) for name, member in zip(names, members, strict=True)])
    return pa.Array.from_buffers(kind, len(array), [bitmap(validity(array))], children=members)


def _scalars(array: pa.Array, old: Column, new: Column) -> pa.Array:
    """The values in the new type, with null for each that must be converted individually."""
    target = _element_type(new)
    if old.type == new.type:
        return array
    if old.fields:
        return pa.nulls(len(array), target)
    if new.type.partition("(")[0] in _CAST.get(old.type.partition("(")[0], ()):
        with suppress(pa.ArrowInvalid):
            return array.cast(target)
    encoded, one = array.dictionary_encode(), Column("", "value", new.type)
    values = (_as_read(value, replace(old, repeated=False)) for value in encoded.dictionary.to_pylist())
    conformer = Conformer((one,))
    return _array([conformer.conform({"": value})[0] for value in values], one).take(encoded.indices)


def _shaped(elements: pa.Array, original: pa.Array, new: Column) -> pa.Array:
    """The converted elements in the original's lists, or each in a list of its own if the column has become one."""
    if not new.repeated:
        return elements
    present = validity(original)
    elements = elements if pa.types.is_list(original.type) else chosen(elements, present)
    buffers = [bitmap(present), pa.py_buffer(_offsets(original).astype(np.int32))]
    return pa.Array.from_buffers(pa.list_(elements.type), len(original), buffers, children=[elements])


def _one_by_one(
    array: pa.Array, result: pa.Array, indexes: Offsets, old: Column, new: Column, places: _Places, rescued: _Rescued
) -> pa.Array:
    """`result` with the values at these indexes converted individually.

    Each is first restored to what its file had, from the column and `_rescued`.
    """
    if not len(indexes):
        return result
    conformer, rows, done = Conformer((replace(new, retired=False),)), [], []
    mentioned = rescued.mentioning(new.key) & (not new.retired)
    is_filled = validity(result) & ~_with_nulls(result)
    for index, stored in zip(indexes.tolist(), array.take(arrow(indexes)).to_pylist(), strict=True):
        row, path = int(places.rows[index]), places.path(index)
        own = dict(_inside(rescued.of(row), path)) if mentioned[row] else {}
        if "" in own:
            value = rescued.of(row).pop(own[""])
        elif stored is None or is_filled[index]:
            continue
        else:
            value = _as_read(stored, old)
            for rest, name in own.items():
                if _put(value, rest, rescued.of(row)[name]):
                    del rescued.of(row)[name]
        fitted, misfits = conformer.conform({new.key: value})
        for inner, item in misfits:
            rescued.of(row)[spell((*path, *inner[1:]))] = item
        rows.append(fitted)
        done.append(index)
    return _replaced(result, np.array(done), _array(rows, new).cast(result.type)) if done else result


def _inside(rescued: dict[str, Any], path: Path) -> Iterator[tuple[str, str]]:
    """Yields (suffix, full path) for each rescued path under `path`. A `[0]` is optional, as a lone object had none."""
    start = re.compile(re.escape(spell(path)).replace(r"\[0\]", r"(?:\[0\])?") + r"(?=$|[.\[])")
    return ((name[found.end() :], name) for name in rescued if (found := start.match(name)))


def _put(value: Any, path: str, item: Any) -> bool:
    """Puts the item back at this path inside the value. False if it has no place there."""
    *parents, last = read_path(path)
    try:
        for step in parents:
            value = (value[0] if isinstance(value, list) and isinstance(step, str) else value)[step]
        (value[0] if isinstance(value, list) and isinstance(last, str) else value)[last] = item
    except (LookupError, TypeError):
        return False
    return True


def _as_read(value: Any, column: Column) -> Any:
    """A stored value as a reader would give it. A number has lost its spelling, and takes the shortest."""
    if isinstance(value, list):
        return [_as_read(item, column) for item in value]
    if isinstance(value, dict):
        filled = (inner for inner in column.fields if value.get(inner.name) is not None)
        return {inner.key or inner.name: _as_read(value[inner.name], inner) for inner in filled}
    if isinstance(value, float):
        # It may have been an integer, and a key must match its earlier rows.
        return int(value) if value.is_integer() and abs(value) <= EXACT_INTEGERS else value
    if isinstance(value, Decimal):
        text = f"{value:f}"
        return Number(text.rstrip("0").rstrip(".") if "." in text else text)
    if isinstance(value, datetime):
        return value.replace(tzinfo=None).isoformat() + "Z"
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, bytes):
        return typed_bytes(value)
    return scan(value)[0] if column.type == "json" and value else value


def _array(rows: list[dict[str, Any]], column: Column) -> pa.Array:
    return dense_table(rows, (column,))[column.name].combine_chunks() if rows else pa.nulls(0, arrow_type(column))


def _replaced(array: pa.Array, indexes: Offsets, values: pa.Array) -> pa.Array:
    sources = np.arange(len(array))
    sources[indexes] = len(array) + np.arange(len(values))
    return pa.concat_arrays([array, values]).take(arrow(sources))


def _offsets(array: pa.Array) -> Offsets:
    """Where each value's elements start among all those that are not null, and their total. A scalar is one."""
    lengths = np.diff(numbers(array, np.int32, extra=1)) if pa.types.is_list(array.type) and len(array) else 1
    return np.append(0, np.cumsum(lengths * validity(array), dtype=np.int64))


def _with_nulls(array: pa.Array) -> Flags:
    """Which values are null, or lists with a null."""
    flags = ~validity(array)
    if pa.types.is_list(array.type):
        flags[_offsets(array).searchsorted(np.flatnonzero(~validity(array.flatten())), side="right") - 1] = True
    return flags


def _element_type(column: Column) -> pa.DataType:
    return arrow_type(replace(column, repeated=False))
