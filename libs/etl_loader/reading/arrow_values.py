"""Arrow's types as ours: as Python values for the exact path, and as the arrays that columns store."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_loader.reading.arrays import arrow, chosen, laid_out, numbers, true_flags, validity
from etl_loader.schema.times import DAY, TIME_RANGE
from etl_loader.schema.types import scalar_text
from etl_loader.schema.values import Fixed, Map, Repeats, json_text, typed, typed_bytes

_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_UINT64 = pa.decimal128(20, 0)


class TimeText(pa.ExtensionType):  # type: ignore[misc]
    """Timestamps as ISO 8601 text, for those that no Arrow timestamp holds: nanoseconds in a distant year."""

    def __init__(self) -> None:
        super().__init__(pa.string(), "lakedrop.time_text")

    def __arrow_ext_serialize__(self) -> bytes:
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage: pa.DataType, serialized: bytes) -> "TimeText":
        return cls()


def value_reader(kind: pa.DataType) -> Callable[[Any], Any]:
    """The function that makes the exact path's value of a stored one: a count of time, a Decimal or bytes."""
    if pa.types.is_timestamp(kind):
        return partial(_timestamp, kind.unit, "Z" if kind.tz else "")
    if pa.types.is_date(kind):
        per_day = 1 if kind == pa.date32() else DAY // 1000
        return lambda count: typed(str(np.datetime64(count // per_day, "D")), "date")
    if pa.types.is_time(kind):
        return partial(_time_of_day, _DIGITS[kind.unit])
    if pa.types.is_duration(kind):
        return lambda count: f"PT{_short(format(Decimal(count).scaleb(-_DIGITS[kind.unit]), 'f'))}S"
    if pa.types.is_decimal(kind):
        return decimal_reader(kind.precision, kind.scale)
    return typed_bytes if pa.types.is_binary(kind) else partial(bytes.decode, errors="surrogateescape")


def decimal_reader(precision: int, scale: int) -> Callable[[Decimal], Any]:
    """The function that converts a stored decimal.

    One that no column holds, such as one of over 38 digits, becomes text.
    """
    if not _has_column(precision, scale):
        return lambda number: f"{number:f}"
    name = f"decimal({precision},{scale})"
    return lambda number: Fixed(f"{number:f}", name)


def python_values(array: pa.Array) -> list[Any]:
    """The values as the exact path takes them. Unlike `to_pylist`, it rounds none and refuses none."""
    if not array.null_count:
        return list(_present_values(array))
    present = validity(array)
    values = iter(_present_values(chosen(array, present)) if present.any() else ())
    return [next(values) if is_present else None for is_present in present.tolist()]


def specimen(kind: pa.DataType) -> Any:
    """A value of this type, from which its columns can be inferred."""
    if pa.types.is_struct(kind):
        return {member.name: specimen(member.type) for member in kind}
    if pa.types.is_nested(kind):
        return Map([]) if pa.types.is_map(kind) else [specimen(kind.value_type)]
    if pa.types.is_null(kind) or pa.types.is_string(kind):
        return None if pa.types.is_null(kind) else "text"
    if isinstance(kind, TimeText):
        kind = pa.timestamp("us")
    zeros = [pa.py_buffer(bytes(32))] * (kind.num_buffers - 1)
    return python_values(pa.Array.from_buffers(kind, 1, [None, *zeros]))[0]


def as_stored(array: pa.Array, *, truncate: bool = False) -> pa.Array:
    """Single values in the Arrow type of their column, with null for each that it does not hold exactly.

    A timestamp without a zone stays so, since its text differs.
    """
    kind = array.type
    if pa.types.is_timestamp(kind):
        counts, sure, digits = numbers(array, np.int64), validity(array), _DIGITS[kind.unit]
        if digits > 6:
            counts, rest = np.divmod(counts, 1000)
            sure = sure & ((rest == 0) | truncate)
        step = 10 ** max(0, 6 - digits)
        sure = sure & (counts >= TIME_RANGE.start // step) & (counts < TIME_RANGE.stop // step)
        return arrow(counts * step, pa.timestamp("us", "UTC" if kind.tz else None), None if sure.all() else sure)
    if kind == pa.date32():
        days = numbers(array, np.int32)
        return arrow(days, kind, validity(array) & (days >= TIME_RANGE.start // DAY) & (days < TIME_RANGE.stop // DAY))
    if kind == pa.float16():
        return arrow(numbers(array, np.float16).astype(np.float64), valid=validity(array))
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return array.cast(_UINT64 if kind == pa.uint64() else pa.int64() if pa.types.is_integer(kind) else pa.float64())
    if isinstance(kind, TimeText):
        return pa.nulls(len(array), pa.string())
    with suppress(pa.ArrowInvalid):
        # A writer can store text that is not UTF-8, and more digits than it states.
        array.validate(full=True)
        if pa.types.is_decimal(kind) and _has_column(kind.precision, kind.scale):
            return array.cast(pa.decimal128(kind.precision, kind.scale))
        if pa.types.is_time(kind):
            return pc.replace_substring_regex(array.cast(pa.string()), r"(\.\d*[1-9])0+$|\.0+$", r"\1")
        if pa.types.is_decimal(kind) or pa.types.is_duration(kind):
            return text_array(python_values(array))
        if kind in (pa.bool_(), pa.string(), pa.binary()):
            return array
    return pa.nulls(len(array), pa.string())


def text_array(texts: list[str | None]) -> pa.Array:
    encoded = [text.encode() if text else b"" for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)]).astype(np.int32)
    present = np.packbits(np.array([text is not None for text in texts], np.bool_), bitorder="little")
    return pa.Array.from_buffers(
        pa.string(), len(texts), list(map(pa.py_buffer, (present, offsets, b"".join(encoded))))
    )


def _present_values(array: pa.Array) -> Iterable[Any]:
    kind = array.type
    if not len(array):
        return ()
    if isinstance(kind, TimeText):
        return (typed(text, "timestamp") for text in python_values(array.storage))
    if pa.types.is_struct(kind):
        names, members = [member.name for member in kind], map(python_values, array.flatten())
        make = dict if len(set(names)) == len(names) else lambda pairs: Repeats(list(pairs))
        rows = zip(*members, strict=True) if names else [()] * len(array)
        return (make(zip(names, row, strict=True)) for row in rows)
    if pa.types.is_nested(kind):
        offsets = numbers(array, np.int32, extra=1)
        inner, bounds = array.values[offsets[0] : offsets[-1]], pairwise((offsets - offsets[0]).tolist())
        if not pa.types.is_map(kind):
            elements = python_values(inner)
            return (elements[start:end] for start, end in bounds)
        keys, items = map(python_values, inner.flatten())
        pairs = list(zip(map(_key, keys), items, strict=True))
        return (Map(pairs[start:end]) for start, end in bounds)
    if pa.types.is_string(kind) or pa.types.is_binary(kind):
        codes, starts = laid_out(array)
        data, read = codes.tobytes(), value_reader(kind)
        if pa.types.is_string(kind) and data.isascii():
            text = data.decode()
            return [text[start:end] for start, end in pairwise(starts.tolist())]
        return (read(data[start:end]) for start, end in pairwise(starts.tolist()))
    if pa.types.is_temporal(kind):
        return map(value_reader(kind), numbers(array, np.int32 if kind.bit_width == 32 else np.int64).tolist())
    if pa.types.is_decimal(kind):
        return map(value_reader(kind), array.to_pylist())
    if kind == pa.uint64():
        return _present_values(array.cast(_UINT64))
    if kind == pa.bool_():
        return list(true_flags(array).tolist())
    # `to_pandas_dtype` would import pandas.
    letter = "f" if pa.types.is_floating(kind) else "u" if pa.types.is_unsigned_integer(kind) else "i"
    return list(numbers(array, np.dtype(f"{letter}{kind.bit_width // 8}").type).tolist())


def _key(value: Any) -> str:
    return json_text(value) if (text := scalar_text(value)) is None else text


def _has_column(precision: int, scale: int) -> bool:
    return 0 <= scale <= precision <= 38


def _timestamp(unit: Any, zone: str, count: int) -> str:
    seconds, fraction = divmod(count, 10 ** _DIGITS[unit])
    return typed(_short(f"{np.datetime64(seconds, 's')}.{fraction:0{_DIGITS[unit]}}") + zone, "timestamp")


def _time_of_day(digits: int, count: int) -> str:
    seconds, fraction = divmod(count, 10**digits)
    return _short(f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:0{digits}}")


def _short(text: str) -> str:
    """The text without its fraction's trailing zeros, so that it does not depend on the file's unit."""
    return text.rstrip("0").removesuffix(".") if "." in text else text
