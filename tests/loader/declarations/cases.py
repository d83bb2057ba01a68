"""Each declaration, with values as a file spells them and what their column must hold. None stands for rescued."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

TEN = datetime(2026, 3, 1, 10, tzinfo=UTC)
DAY = date(2026, 3, 1)
INFINITY = float("inf")


def _after(microseconds):
    return TEN + timedelta(microseconds=microseconds)


def _all(expected, *texts):
    return dict.fromkeys(texts, expected)


def _time(format, **options):
    return {"type": "timestamp", "format": format} | options


CASES = {
    "integer": (
        "integer",
        _all(12, "12", '"12"', '" 12 "', '"+12"', "12.0", '"1.2e1"')
        | {'"-7"': -7, '"0"': 0, '"9223372036854775807"': 2**63 - 1}
        | _all(None, '"01060"', '"1.5"', "1.5", '""', '"1_000"', '"١٢"', '"9223372036854775808"', '"NaN"', "true"),
    ),
    "float": (
        "float",
        _all(1.5, "1.5", '"1.5"', '"1.50"', '"15e-1"')
        | {"2": 2.0, '"NaN"': float("nan"), '"Infinity"': INFINITY, '"-Infinity"': -INFINITY, '".5"': 0.5}
        | _all(None, '"01.5"', '"1,5"', '"1e999"', '"9007199254740993"', '"99999999999999.99"', '""', "false"),
    ),
    "string": (
        "string",
        {text: text for text in ("12", "1.50", "1e3", "0.1", "true", "1" * 30, "0.12345678901234567890123")}
        | {'"01060"': "01060", '""': ""}
        | _all(None, '{"a":1}', "[1]"),
    ),
    "boolean": (
        "boolean",
        _all(True, "true", '"TRUE"', "1") | _all(False, "false", '"false"', '"0"') | _all(None, "2", '"yes"', '""'),
    ),
    "decimal": (
        "decimal(12,2)",
        _all(Decimal("1234.50"), "1234.5", '"1234.50"', '" 1234.50"', '"+1234.50"', '"1.2345E+3"', '"1234.500"')
        | {'".50"': Decimal("0.50"), '"-.50"': Decimal("-0.50"), '"1234."': Decimal("1234.00"), "7": Decimal("7.00")}
        | _all(None, '"1,234.50"', '"$5"', '""', "0.30000000000000004", '"1.005"', "10000000000", '"NaN"'),
    ),
    "timestamp": (
        "timestamp",
        _all(
            TEN,
            *('"2026-03-01T10:00:00Z"', '"2026-03-01 10:00:00"', '"2026-03-01 11:00:00+01"', '"20260301T100000Z"'),
            *('"2026-03-01T15:30:00+0530"', '"2026/03/01 10:00:00"', '"Sun, 01 Mar 2026 10:00:00 GMT"'),
            *('"2026-03-01 10:00:00 +0000 UTC"', '"2026-03-01 11:00:00 +0100 CET m=+0.01"', '"/Date(1772359200000)/"'),
            *('"2026-03-01T11:00+01:00[Europe/Paris]"', '"Sun Mar 01 10:00:00 UTC 2026"'),
            *('"Sun Mar 01 2026 11:00:00 GMT+0100 (Central European Standard Time)"', '"/Date(1772359200000+0100)/"'),
        )
        | _all(_after(123_000), '"2026-03-01 10:00:00,123"', '"2026-03-01T10:00:00.123000000000Z"')
        | {'"2026-03-01"': TEN.replace(hour=0)}
        | _all(None, "1772359200", '"1772359200123"', '"01/03/2026 10:00"', '"2026-03-01 05:00:00 EST"')
        | _all(None, '"2026-02-30T10:00:00Z"', '"2026-03-01T24:00:00Z"', '""'),
    ),
    "date": (
        "date",
        _all(DAY, '"2026-03-01"', '"20260301"', '"2026/03/01"', '"2026-03-01T00:00:00.000"', '"1 Mar 2026"')
        | _all(DAY, '"2026-03-01T00:00:00Z"', '"2026-03-01T00:00:00+09:00"')
        | _all(None, '"2026-03-01T10:00:00Z"', '"01/03/2026"', '"2026-02-30"', "20513", "20260301"),
    ),
    "seconds": (
        _time("epoch_s"),
        _all(TEN, "1772359200", '"1772359200"', '"2026-03-01T10:00:00Z"')
        | {"1772359200.123456": _after(123_456), "-1.5": datetime(1969, 12, 31, 23, 59, 58, 500_000, UTC)}
        | _all(None, "1772359200123", "true", "1e999"),
    ),
    "milliseconds": (_time("epoch_ms"), _all(_after(123_000), "1772359200123", '"1772359200123"') | {'"x"': None}),
    "microseconds": (_time("epoch_us"), _all(_after(1), "1772359200000001", '"1772359200000001"')),
    "nanoseconds": (_time("epoch_ns", truncate=True), _all(_after(1), "1772359200000001999", '"1772359200000001000"')),
    "truncated": ({"type": "timestamp", "truncate": True}, {'"2026-03-01T10:00:00.123456789Z"': _after(123_456)}),
    "days": ({"type": "date", "format": "epoch_days"}, _all(DAY, "20513", '"20513"') | {"20513.5": None}),
    "pattern": (_time("%d/%m/%Y %H:%M"), {'"01/03/2026 10:00"': TEN, '"03/31/2026 10:00"': None}),
    "digits": (
        {"type": "date", "format": "%Y%m%d"},
        _all(DAY, "20260301", '"20260301"') | _all(None, "20260230", "2026111"),
    ),
}
