"""Decodes the values that Debezium and Datastream write in forms of their own, by the schema that comes with them."""

import re
from base64 import b64decode
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any

from etl_loader.schema.columns import is_numeric
from etl_loader.schema.times import DAY, EPOCH_UNITS, TIME_RANGE, from_spelling
from etl_loader.schema.types import as_time
from etl_loader.schema.values import Fixed, Number, typed

BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?")

# Of a decimal's base64 and of its scale, so that no value takes long to write out.
_MOST_DIGITS = 1000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_WIDEST = "decimal(38,9)"
# PostgreSQL's infinite timestamps, which become the last and the first moment that a column holds.
_LAST, _FIRST = "9999-12-31 23:59:59.999999Z", "0001-01-01 00:00:00.000000Z"
_INFINITE: dict[int | str, str] = {
    **dict.fromkeys(("infinity", 9223372036825200000, 9223372036825200), _LAST),
    **dict.fromkeys(("-infinity", -9223372036832400000, -9223372036832400), _FIRST),
}


@dataclass(frozen=True)
class Decoder:
    # As `decoder_named` takes it.
    name: str
    # decimal, date, timestamp, time or bytes.
    kind: str
    # How JSON has the value: an epoch unit such as epoch_ms, base64, text, or object.
    form: str
    # Returns None for a value that is not in that form.
    function: Callable[[Any], Any]
    scale: int = 0

    def decoded(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decoded(item) for item in value]
        return value if value is None or (plain := self.function(value)) is None else plain


Decoders = dict[str, Decoder]


def is_base64(value: Any) -> bool:
    return isinstance(value, str) and bool(value) and bool(BASE64.fullmatch(value))


def decimal_decoder(precision: int, scale: int) -> Decoder:
    kind = f"decimal({precision},{scale})" if 0 <= scale <= precision > 0 and is_numeric(precision, scale) else _WIDEST
    return Decoder(f"{precision},{scale}", "decimal", "base64", partial(_decimal, scale, kind), scale)


def exact_decimal(amount: Decimal, kind: str = _WIDEST) -> Number:
    return Fixed(f"{amount:f}", kind) if abs(amount.adjusted()) < _MOST_DIGITS else Number(str(amount))


def timestamp(nanoseconds: int, count: Any) -> str | None:
    """The time after this many units since 1970, where a unit has so many nanoseconds."""
    if type(count) is not int:
        return None
    whole, rest = divmod(count * nanoseconds, 1000)
    if whole not in TIME_RANGE:
        return typed(_INFINITE[count], "timestamp") if count in _INFINITE else None
    text = (_EPOCH + timedelta(microseconds=whole)).isoformat(" ", "microseconds").removesuffix("+00:00")
    return typed(f"{text}{rest:03d}Z" if rest else f"{text}Z", "timestamp")


def _date(days: Any) -> str | None:
    if type(days) is not int or days * DAY not in TIME_RANGE:
        return None
    return typed((_EPOCH + timedelta(days)).date().isoformat(), "date")


def _time_of_day(nanoseconds: int, count: Any) -> str | None:
    """Text such as 08:15:30.5. MySQL's times may be negative, or longer than a day."""
    if type(count) is not int:
        return None
    seconds, fraction = divmod(abs(count) * nanoseconds, 10**9)
    text = f"{'-' * (count < 0)}{seconds // 3600:02d}:{seconds // 60 % 60:02d}:{seconds % 60:02d}"
    return f"{text}.{fraction:09d}".rstrip("0") if fraction else text


def _zoned(text: Any) -> str | None:
    if type(text) is not str or not from_spelling(text := _INFINITE.get(text, text)):
        return None
    return typed(text, "timestamp")


def _decimal(scale: int, kind: str, text: Any) -> Number | None:
    """A decimal from its digits, which are a big-endian integer in two's complement."""
    if not is_base64(text) or max(len(text), abs(scale)) > _MOST_DIGITS:
        return None
    return exact_decimal(Decimal(f"{int.from_bytes(b64decode(text), signed=True)}e{-scale}"), kind)


def _variable_decimal(value: Any) -> Number | None:
    if type(value) is not dict or value.keys() != {"scale", "value"} or type(value["scale"]) is not int:
        return None
    return _decimal(value["scale"], _WIDEST, value["value"])


def _bytes(text: Any) -> str | None:
    return typed(text, "bytes") if type(text) is str and BASE64.fullmatch(text) else None


def _datetime(value: Any) -> str | None:
    """Datastream's record of a day and the microseconds into it. The Avro reader may have made text of either."""
    if not isinstance(value, dict) or None in (day := value.get("date"), clock := value.get("time")):
        return None
    return _zoned(f"{_date(day) or day} {_time_of_day(1000, clock) or clock}Z")


def _timestamp_with_zone(value: Any) -> Any:
    """Datastream's record of a moment and the offset of the clock that showed it."""
    moment = value.get("timestamp") if isinstance(value, dict) else None
    return timestamp(1000, moment) or (moment if as_time(moment, None) else None)


VARIABLE_DECIMAL = Decoder("VariableScaleDecimal", "decimal", "object", _variable_decimal)
_BYTES = Decoder("bytes", "bytes", "text", _bytes)
_TIMES = (
    Decoder("Date", "date", "epoch_days", _date),
    Decoder("ZonedTimestamp", "timestamp", "text", _zoned),
    *(
        Decoder(prefix + kind.title(), kind, unit, partial(function, EPOCH_UNITS[unit]))
        for prefix, unit in (("", "epoch_ms"), ("Micro", "epoch_us"), ("Nano", "epoch_ns"))
        for kind, function in (("timestamp", timestamp), ("time", _time_of_day))
    ),
)
_BY_NAME = {
    f"{package}.{each.name}": each
    for package in ("io.debezium.time", "org.apache.kafka.connect.data")
    for each in _TIMES
}
_DATASTREAM_RECORDS = {
    "datetime": Decoder("datetime", "timestamp", "object", _datetime),
    "timestampTz": Decoder("timestampTz", "timestamp", "object", _timestamp_with_zone),
}


@lru_cache(maxsize=256)
def decoder_named(name: str) -> Decoder:
    known = {each.name: each for each in (VARIABLE_DECIMAL, _BYTES, *_TIMES, *_DATASTREAM_RECORDS.values())}
    return known.get(name) or decimal_decoder(*map(int, name.split(",")))


def decoders_of_block(schema: Any) -> Decoders:
    """The decoder for each field of the row that needs one, by a Kafka Connect schema of the event."""
    images = (each for each in _fields(schema) if each.get("field") in ("before", "after"))
    found = {str(each.get("field")): _of_connect_type(each) for image in images for each in _fields(image)}
    return {key: decoder for key, decoder in found.items() if decoder}


def _of_connect_type(field: dict[str, Any]) -> Decoder | None:
    if isinstance(items := field.get("items"), dict):
        return _of_connect_type(items)
    if (name := str(field.get("name", ""))) != "org.apache.kafka.connect.data.Decimal":
        return _BYTES if field.get("type") == "bytes" and not name else _BY_NAME.get(name)
    try:
        scale = int(field["parameters"]["scale"])
        precision = int(field["parameters"].get("connect.decimal.precision", 29 + scale))
    except (LookupError, TypeError, ValueError, OverflowError):
        return None
    return decimal_decoder(precision, scale)


def decoders_of_avro(schema: Any) -> Decoders:
    """The same by an Avro schema. The Avro reader has already decoded Avro's own logical types."""
    images = (_avro_type(each) for each in _fields(schema) if each.get("name") in ("before", "after", "payload"))
    found = {}
    for field in (field for image in images for field in _fields(image)):
        # A record that the schema has already defined is given by its name alone.
        kind = _avro_type(field)
        name = str(kind.get("name", kind["type"])).rpartition(".")[2]
        if decoder := _BY_NAME.get(str(kind.get("connect.name"))) or _DATASTREAM_RECORDS.get(name):
            found[field["name"]] = decoder
    return found


def _avro_type(field: dict[str, Any]) -> dict[str, Any]:
    """The type of a field's values or elements, without the null that makes them optional."""
    kind = field.get("type")
    if isinstance(kind, list):
        kind = next((each for each in kind if each not in ("null", {"type": "null"})), None)
    if isinstance(kind, dict) and "items" in kind:
        return _avro_type({"type": kind["items"]})
    return kind if isinstance(kind, dict) else {"type": kind}


def _fields(schema: Any) -> list[dict[str, Any]]:
    fields = schema.get("fields") if isinstance(schema, dict) else None
    return [field for field in fields if isinstance(field, dict)] if isinstance(fields, list) else []
