"""MongoDB's documents, which Debezium sends as strings of Extended JSON."""

from collections.abc import Callable
from typing import Any

from etl_loader.schema.types import as_number
from etl_loader.schema.values import Repeats, read_fraction, scan, typed
from etl_loader.streams.decoders import exact_decimal, timestamp


def read_document(text: str) -> dict[str, Any] | None:
    """The document, with plain values in place of wrappers such as {"$oid": ...}. None if the text is no object."""
    try:
        document, end = scan(text := text.strip())
    except (ValueError, RecursionError):
        return None
    plain = _plain(document) if end == len(text) else None
    return plain if isinstance(plain, dict) else None


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    pairs = [(key, _plain(item)) for key, item in value.items()]
    if len(pairs) == 1 and (unwrap := _WRAPPERS.get(pairs[0][0])) and (plain := unwrap(pairs[0][1])) is not None:
        return plain
    return Repeats(pairs) if isinstance(value, Repeats) else dict(pairs)


def _integer(text: Any) -> int | None:
    return int(text) if isinstance(text, str) and len(text) <= 20 and text.removeprefix("-").isdecimal() else None


def _double(text: Any) -> Any:
    if text in ("NaN", "Infinity", "-Infinity"):
        return float(text)
    return read_fraction(text) if isinstance(text, str) and as_number(text) is not None else None


def _decimal(text: Any) -> Any:
    return None if (amount := as_number(text)) is None else exact_decimal(amount)


def _date(value: Any) -> Any:
    return typed(value, "timestamp") if isinstance(value, str) else timestamp(10**6, value)


# Each returns None for a value that is not what the wrapper should hold.
_WRAPPERS: dict[str, Callable[[Any], Any]] = {
    "$oid": lambda text: text if isinstance(text, str) else None,
    "$numberInt": _integer,
    "$numberLong": _integer,
    "$numberDouble": _double,
    "$numberDecimal": _decimal,
    "$date": _date,
}
