"""Parquet and Avro files, from landing to a query, in each destination."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from tests.loader.typed_files import avro, logical, parquet, record
from tests.stages import Stepped

ROW = {
    "id": b"\0\xff",
    "at": datetime(2026, 1, 2, 3, 4, 5, 6, UTC),
    "due": date(2026, 1, 2),
    "total": Decimal("1.50"),
    "fine": Decimal("1.000000000000000001"),
    "parts": [{"data": b"\xfe"}],
    "tags": {"a": 1},
}
ARROW = pa.schema(
    {
        "id": pa.binary(),
        "at": pa.timestamp("us", "UTC"),
        "due": pa.date32(),
        "total": pa.decimal128(5, 2),
        "fine": pa.decimal128(38, 18),
        "parts": pa.list_(pa.struct({"data": pa.binary()})),
        "tags": pa.map_(pa.string(), pa.int64()),
    }
)
AVRO = record(
    id="bytes",
    at=logical("long", "timestamp-micros"),
    due=logical("int", "date"),
    total=logical("bytes", "decimal", precision=5, scale=2),
    fine=logical("bytes", "decimal", precision=38, scale=18),
    parts={"type": "array", "items": record("part", data="bytes")},
    tags={"type": "map", "values": "long"},
)


@pytest.mark.parametrize("destination", ["parquet", "bigquery", "iceberg"])
def test_every_destination_keeps_the_files_types(cloud, destination):
    feed = f'[feeds.typed]\nfiles = "typed/*"\nkey = "id"\ndestination = "{destination}"'
    stage = Stepped(cloud, feeds=feed, bigquery_interval_seconds=0)
    stage.land("typed/1", parquet(pa.Table.from_pylist([ROW], ARROW)))
    stage.land("typed/2", avro(AVRO, [ROW | {"id": b"\1"}, ROW], "snappy"))
    stage.drain()

    assert [(report.state, report.error) for report in stage.reports()] == [("loaded", None)] * 2
    columns = ", ".join(f'"{name}"' for name in ROW)
    rows = stage.query(f"SELECT {columns} FROM typed_current WHERE _rescued IS NULL ORDER BY id")
    expected = ROW | {"tags": '{"a":1}'}
    assert [dict(zip(ROW, row, strict=True)) for row in rows] == [expected, expected | {"id": b"\1"}]
