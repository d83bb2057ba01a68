"""Arrow arrays to and from numpy, without `pyarrow.array`, which takes a third of a second to import pandas."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Offsets = NDArray[np.int64]
Flags = NDArray[np.bool_]
Codes = NDArray[np.uint8]


def arrow(values: NDArray[Any], kind: pa.DataType | None = None, valid: Flags | None = None) -> pa.Array:
    buffers = [None if valid is None else bitmap(valid), pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(kind or pa.from_numpy_dtype(values.dtype), len(values), buffers)


def strings(text: bytes | bytearray | Codes, offsets: NDArray[Any]) -> pa.Array:
    """The stretches of `text` between each offset and the next."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def chosen(array: Any, flags: Flags) -> Any:
    """The flagged rows of an array or a table."""
    return array if flags.all() else array.take(arrow(np.flatnonzero(flags)))


def spread(values: pa.Array, flags: Flags) -> pa.Array:
    """The values in the flagged rows, and null in the others."""
    return values if flags.all() else values.take(arrow(np.cumsum(flags) - 1, valid=flags))


def with_leaves(array: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """The array with each array of single values in it changed, in the order of its type. Lists become plain ones."""
    kind = array.type
    if not (pa.types.is_nested(kind) or pa.types.is_fixed_size_list(kind)):
        return change(array)
    present = [bitmap(validity(array))] if array.null_count else [None]
    if pa.types.is_struct(kind):
        members = [with_leaves(member, change) for member in array.flatten()]
        kind = pa.struct([(field.name, member.type) for field, member in zip(kind, members, strict=True)])
        return pa.Array.from_buffers(kind, len(array), present, children=members)
    if pa.types.is_fixed_size_list(kind):
        offsets = (np.arange(len(array) + 1) + array.offset) * kind.list_size
    else:
        offsets = numbers(array, np.int64 if pa.types.is_large_list(kind) else np.int32, extra=1)
    elements = with_leaves(array.values[offsets[0] : offsets[-1]], change)
    if pa.types.is_map(kind):
        fields = [elements.type[0].with_nullable(False), elements.type[1]]
        kind, elements = pa.map_(*fields), pa.StructArray.from_arrays(elements.flatten(), fields=fields)
    else:
        kind = pa.list_(elements.type)
    buffers = [*present, pa.py_buffer((offsets - offsets[0]).astype(np.int32))]
    return pa.Array.from_buffers(kind, len(array), buffers, children=[elements])


def bitmap(flags: Flags) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def numbers(array: pa.Array, dtype: type[np.generic], extra: int = 0) -> NDArray[Any]:
    """The values of a numeric array, whatever lies under its nulls; or with `extra=1`, the offsets of a list array."""
    return np.frombuffer(array.buffers()[1] or b"", dtype, array.offset + len(array) + extra)[array.offset :]


def validity(array: pa.Array) -> Flags:
    """Which values are not null."""
    return _bits(array, 0) if 0 < array.null_count < len(array) else np.full(len(array), not array.null_count)


def true_flags(array: pa.Array) -> Flags:
    return _bits(array, 1) & validity(array)


def _bits(array: pa.Array, buffer: int) -> Flags:
    packed = np.frombuffer(array.buffers()[buffer] or b"", np.uint8)
    return np.unpackbits(packed, count=array.offset + len(array), bitorder="little")[array.offset :].view(np.bool_)


def stretches(text: bytearray | Codes, starts: Offsets, ends: Offsets) -> pa.Array:
    """The text from each start to its end, as strings. The stretches are in order, and do not overlap."""
    bounds = np.append(np.column_stack((starts, ends)), len(text))
    return strings(text, bounds).take(arrow(np.arange(len(starts)) * 2))


def laid_out(texts: pa.Array) -> tuple[Codes, Offsets]:
    """The bytes of all the strings, and the offset of each in them, followed by the total length."""
    offsets = numbers(texts, np.int32, extra=1).astype(np.int64) if len(texts) else np.zeros(1, np.int64)
    return np.frombuffer(texts.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def in_python(values: pa.Array) -> list[Any]:
    """As `to_pylist`, which takes three times as long for strings. None of them may be null."""
    if not pa.types.is_string(values.type):
        return list(values.to_pylist())
    codes, offsets = laid_out(values)
    text = codes.tobytes()
    return [text[start:end].decode() for start, end in pairwise(offsets.tolist())]


def of_bytes(*texts: bytes) -> pa.Array:
    return strings(b"".join(texts), np.cumsum([0, *map(len, texts)]))


def joined(*parts: pa.Array | bytes) -> pa.Array:
    """The parts concatenated row by row. A part in bytes is the same for every row."""
    return pc.binary_join_element_wise(*(of_bytes(part)[0] if type(part) is bytes else part for part in (*parts, b"")))


def matching(texts: pa.Array, pattern: str) -> Flags:
    # As bytes, which is quicker.
    return true_flags(pc.match_substring_regex(texts.view(pa.binary()), pattern))
