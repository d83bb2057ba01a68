"""Seeded change events of a table of orders, and the SQL with which DuckDB extracts their rows."""

from collections.abc import Iterator
from itertools import count
from random import Random
from typing import Any

from tests.streams.events import START, datastream, debezium, decimal_type, text, time_type, unscaled

DEBEZIUM_SQL = "unnest(coalesce({0}after, {0}before)), {0}op, {0}source.lsn, {0}source.ts_ms"
DATASTREAM_SQL = "unnest(payload), source_metadata.change_type, source_metadata.lsn, source_timestamp"

_TEXT, _INTEGER = {"type": "string", "optional": True}, {"type": "int64", "optional": True}
_TYPES = {
    **dict.fromkeys(("id", "customer_id", "quantity"), _INTEGER),
    **dict.fromkeys(("status", "note"), _TEXT),
    "total": decimal_type(2),
    "due_on": time_type("Date"),
    "updated_at": time_type("MicroTimestamp"),
}
_SOURCE = {"name": "shop", "snapshot": "false", "db": "shop", "schema": "public", "table": "orders", "xmin": None}


def _order(chance: Random, number: int) -> dict[str, Any]:
    return {
        "id": chance.randrange(10**6),
        "customer_id": chance.randrange(10**5),
        "quantity": chance.randint(1, 9),
        "status": chance.choice(["open", "paid", "shipped"]),
        "note": chance.choice([None, chance.randbytes(12).hex()]),
        "total": unscaled(chance.randrange(10**6)),
        "due_on": 20_500 + chance.randrange(60),
        "updated_at": START * 1000 + number * 997,
    }


def debezium_texts(*, schema_block: bool) -> Iterator[str]:
    """A fifth of the updates have the row before them too."""
    chance = Random(1)
    for number in count(1):
        op, row = chance.choice("cccuuuuuud"), _order(chance, number)
        before = row | {"status": "open"} if op == "u" and number % 5 == 0 else None
        types = _TYPES if schema_block else None
        yield text(debezium(op, row, number * 80, before=before, types=types, txId=number // 3, **_SOURCE))


def datastream_texts() -> Iterator[str]:
    chance = Random(1)
    for number in count(1):
        row = _order(chance, number) | {"total": chance.randrange(10**6) / 100, "due_on": "2026-03-09"}
        kind = chance.choice(["INSERT"] * 3 + ["UPDATE"] * 6 + ["DELETE"])
        stream = {"object": "public_orders", "stream_name": "projects/1/locations/us/streams/shop", "schema_key": "a1"}
        yield text(stream | datastream(kind, row, number, seconds=number / 100))
