"""Conversions, a column at a time. Arrow converts the plainest spellings, and the exact path's code the others.

Each function returns null for a value that it leaves to the exact path.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_loader.reading.arrays import arrow, chosen, numbers, of_bytes, spread, validity
from etl_loader.reading.arrow_values import python_values
from etl_loader.reading.tables import arrow_type, parse_objects, scaled, strict_options
from etl_loader.schema.columns import Column
from etl_loader.schema.declarations import Declaration, fit_into
from etl_loader.schema.times import DAY, EPOCH_UNITS, TIME_RANGE
from etl_loader.schema.types import Cut
from etl_loader.schema.values import json_text

_INTEGER = r"0|-?[1-9]\d{0,17}"
# No offset takes these years out of range.
_DATE = r"[1-8]\d{3}-\d\d-\d\d"
_TIME = _DATE + r"[T ]([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?"
_PLAIN = {
    "boolean": "true|false",
    "integer": _INTEGER,
    "float": r"-?(0|[1-9]\d{0,6})(\.\d{1,8})?",
    "date": _DATE,
    "timestamp": _TIME + r"(Z|[+-]([01]\d|2[0-3]):[0-5]\d)",
}
# A double holds any number of this many digits.
_DOUBLE_DIGITS = 15


def converted(kind: str, declaration: Declaration | None, array: pa.Array) -> pa.Array:
    format, truncate = (declaration.format, declaration.truncate) if declaration else (None, False)
    column = Column(None, "", kind)
    result = _in_bulk(array, kind, arrow_type(column), format, truncate)
    if not (rest := validity(array) & ~validity(result)).any():
        return result
    others = by_value(fit_into(kind, declaration), column, chosen(array, rest))
    return pc.coalesce(result, spread(others, rest))


def hashed(digest: Callable[[Any], str], array: pa.Array) -> pa.Array:
    encoded = array.dictionary_encode()
    return of_bytes(*map(str.encode, map(digest, python_values(encoded.dictionary)))).take(encoded.indices)


def by_value(function: Callable[[Any], Any], column: Column, array: pa.Array) -> pa.Array:
    """Calls the function once for each distinct value."""
    encoded = array.dictionary_encode()
    values = [None if type(value) is Cut else value for value in map(function, python_values(encoded.dictionary))]
    options = strict_options(pa.schema([("v", pa.list_(arrow_type(column, unscaled=True)))]))
    distinct = parse_objects(json_text({"v": values}).encode(), options)["v"].chunk(0).values
    return scaled(distinct, arrow_type(column)).take(encoded.indices)


def _in_bulk(array: pa.Array, kind: str, target: pa.DataType, format: str | None, truncate: bool) -> pa.Array:
    is_text = pa.types.is_string(array.type)
    if array.type == target:
        return array
    if pa.types.is_temporal(array.type) and kind == "timestamp":
        return array.cast(pa.timestamp("us")).view(target)
    if pa.types.is_decimal(target) and (pa.types.is_decimal(array.type) or pa.types.is_integer(array.type)):
        with suppress(pa.ArrowInvalid):
            return (array if pa.types.is_decimal(array.type) else array.cast(pa.decimal128(38, 0))).cast(target)
    if format in EPOCH_UNITS and array.type in (pa.string(), pa.int64(), pa.float64()):
        counts = _cast(array, _INTEGER, pa.int64()) if is_text else array
        return _from_epochs(counts, EPOCH_UNITS[format], target, truncate)
    if pa.types.is_decimal(target) and is_text:
        whole = rf"\d{{1,{target.precision - target.scale}}}" if target.precision > target.scale else "0"
        return _cast(array, rf"-?{whole}(\.\d{{1,{target.scale}}})?" if target.scale else f"-?{whole}", target)
    if pa.types.is_decimal(target) and pa.types.is_floating(array.type):
        return _from_doubles(array, target)
    if kind == "string" and (pa.types.is_integer(array.type) or pa.types.is_boolean(array.type)):
        return array.cast(target)
    if not is_text or format or kind not in _PLAIN:
        return pa.nulls(len(array), target)
    if kind != "timestamp":
        return _cast(array, _PLAIN[kind], target)
    if truncate:
        array = pc.replace_substring_regex(array, r"(\.\d{6})\d+", r"\1")
    zoned = _cast(array, _PLAIN[kind], target)
    if zoned.null_count == array.null_count:
        return zoned
    return pc.coalesce(zoned, _cast(array, _TIME, pa.timestamp("us")).view(target))


def _cast(texts: pa.Array, pattern: str, target: pa.DataType) -> pa.Array:
    is_plain = pc.match_substring_regex(texts, f"^({pattern})$")
    # One 30 February fails the whole cast.
    with suppress(pa.ArrowInvalid):
        return pc.if_else(is_plain, texts, pa.nulls(len(texts), texts.type)).cast(target)
    return pa.nulls(len(texts), target)


def _from_epochs(array: pa.Array, nanoseconds: int, target: pa.DataType, truncate: bool) -> pa.Array:
    counts, sure = numbers(array, np.int64 if pa.types.is_integer(array.type) else np.float64), validity(array)
    if nanoseconds == 1:
        moments = counts // 1000
        sure = sure & ((counts % 1000 == 0) | (truncate and not pa.types.is_date(target)))
    else:
        step = nanoseconds // 1000
        sure = sure & (counts > TIME_RANGE.start // step) & (counts < TIME_RANGE.stop // step)
        whole = np.where(sure, counts, 0).astype(np.int64)
        moments, sure = whole * step, sure & (whole == counts)
    if pa.types.is_date(target):
        return arrow((moments // DAY).astype(np.int32), target, sure & (moments % DAY == 0))
    return arrow(moments, target, sure)


def _from_doubles(array: pa.Array, target: pa.DataType) -> pa.Array:
    """Doubles as decimals, where rounding to the scale gives the same double back and so changes no digit."""
    doubles, scale = numbers(array, np.float64), 10.0**target.scale
    with np.errstate(all="ignore"):
        digits = np.rint(doubles * scale)
        sure = validity(array) & (np.abs(digits) < 10 ** min(target.precision, _DOUBLE_DIGITS))
        sure &= digits / scale == doubles
    whole = arrow(np.where(sure, digits, 0).astype(np.int64), valid=sure)
    return whole.cast(pa.decimal128(38, 0)).view(target)
