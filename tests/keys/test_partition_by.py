"""Tables that are partitioned by a column."""

import io
from dataclasses import replace
from datetime import date, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from etl_core.config.feed import Feed
from etl_core.gcp.storage import GcsBucket
from etl_loader.reading.tables import ROW_COLUMNS, arrow_schema
from etl_loader.reading.tuning import Tuning
from etl_loader.schema.columns import Column
from etl_loader.staging.tasks import PartFormat, ReadOptions
from etl_loader.staging.writers import part_writer
from tests.express.service import express_for
from tests.keys.stages import FeedStage
from tests.loader.table import Table
from tests.stages import json_lines, lakedrop
from tests.values import load

CLICKS = """
[feeds.clicks]
files = "clicks/*"
destination = "{}"
on_overwrite = "replace"
columns.day = "{}"
"""
BY_DAY = 'partition_by = "day"'
DAYS = "SELECT n, year, month, day FROM clicks ORDER BY n"


@pytest.mark.parametrize("destination", ["parquet", "bigquery"])
def test_rows_go_to_their_own_days_and_replacing_or_replaying_removes_exactly_one_load(cloud, destination):
    stage = FeedStage(cloud, CLICKS.format(destination, "timestamp") + BY_DAY)
    times = ["2024-02-29T23:30:00-02:00", "1969-12-31T23:59:59Z", None, "yesterday"]
    stage.load("clicks/a", json_lines(*({"n": n, "day": time} for n, time in enumerate(times))))
    stage.load("clicks/b", json_lines({"n": 4, "day": times[0]}, {"n": 5}))
    others = [(4, 2024, 3, 1), (5, None, None, None)]
    stage.replay("clicks/a", "clicks")
    stage.drain()
    assert stage.query(DAYS) == [
        (0, 2024, 3, 1),
        (1, 1969, 12, 31),
        (2, None, None, None),
        (3, None, None, None),
        *others,
    ]

    stage.load("clicks/a", json_lines({"n": 6, "day": "2030-01-02T00:00:00Z"}))

    assert stage.query(DAYS) == [*others, (6, 2030, 1, 2)]
    if destination == "bigquery":
        assert stage.bigquery_table("clicks").time_partitioning.field == "data_day"


@pytest.mark.interop
def test_other_partitioning_holds_for_the_whole_table(cloud):
    feed, rows = CLICKS.format("parquet", "date"), json_lines({"n": 1, "day": "2020-05-06"})
    stage = FeedStage(cloud, feed)
    stage.load("clicks/empty", "")
    stage.change(feeds=feed + BY_DAY)
    assert stage.load("clicks/a", rows).state == "loaded"

    stage.change(feeds=CLICKS.format("parquet", "timestamp") + BY_DAY)
    stage.load("clicks/b", rows)
    assert stage.query(DAYS) == [(1, 2020, 5, 6)] * 2

    stage.change(feeds=feed)
    stage.load("clicks/c", rows)
    assert stage.query("SELECT count(*) FROM clicks WHERE year > 2020") == [(3,)]


@pytest.mark.interop
def test_run_returns_when_the_table_is_partitioned_anew(tmp_path):
    feeds, feed = tmp_path / "lakedrop.toml", CLICKS.format("parquet", "date")
    for number, name in enumerate("ab"):
        (tmp_path / name).write_text(json_lines({"n": number, "day": "2020-05-06"}))
    feeds.write_text(feed)
    lakedrop("run", "a", "--prefix", "clicks/", cwd=tmp_path)
    feeds.write_text(feed + BY_DAY)

    lakedrop("run", "b", "--prefix", "clicks/", cwd=tmp_path)
    assert lakedrop("query", "SELECT count(*) FROM clicks WHERE year = 2020", cwd=tmp_path).split()[-1] == "2"


def test_bigquery_gets_no_job_with_more_partitions_than_it_takes(cloud):
    def days(first, count):
        return json_lines(*({"day": str(date(2000, 1, 1) + timedelta(n))} for n in range(first, first + count)))

    stage = FeedStage(cloud, CLICKS.format("bigquery", "date") + BY_DAY)
    for name, text in {"a": days(0, 2500), "b": days(2500, 2500), "c": days(0, 4001)}.items():
        stage.upload(f"clicks/{name}", text)
    # Queued without events, so that they share a batch.
    for file in GcsBucket(stage.storage, stage.stage.raw_bucket).files("clicks/"):
        stage.ledger.record([file], stage.stage.feeds["clicks"])
    stage.drain()

    assert stage.query("SELECT count(DISTINCT data_day), count(*) FROM clicks") == [(5000, 5000)]
    assert "4,001 days" in stage.reports("clicks/c")[0].error


def test_memory_does_not_grow_with_the_rows_or_the_days_of_a_file():
    columns, limit = (Column("at", "at", "date"), Column("text", "text", "string")), 2**20
    feed, storage = Feed("f", partition_by="at"), Table()
    options = ReadOptions(feed, run_id="run", tuning=Tuning(day_sort_bytes=limit), part_format=PartFormat(False, True))
    writer = part_writer(storage, replace(load(), feed="f"), options, final=True)
    writer.expect(columns)
    before, held = pa.total_allocated_bytes(), []

    for chunk in range(40):
        at = [date(2000, 1, 1) + timedelta(100 * (n % 40)) for n in range(200)]
        values = [at, ["x" * 1000] * 200, range(chunk * 200, chunk * 200 + 200), [None] * 200]
        writer.add(pa.table(values, schema=arrow_schema(columns + ROW_COLUMNS)))
        held.append(pa.total_allocated_bytes() - before)
    parts = {
        part: pq.ParquetFile(io.BytesIO(storage.objects[part.name])).read(use_threads=False) for part in writer.finish()
    }

    assert max(held) < 2 * limit
    assert sum(map(len, parts.values())) == 8000
    assert all({str(day) for day in rows["at"].to_pylist()} == {*part.days} for part, rows in parts.items())
    assert {len(part.days) for part in parts} == {1}


@pytest.mark.parametrize("engine", ["spark", "auto"])
def test_a_bigquery_table_rests_after_many_partition_changes_and_its_files_gather(cloud, monkeypatch, engine):
    stage = FeedStage(
        cloud, CLICKS.format("bigquery", "date") + f'{BY_DAY}\nengine = "{engine}"', bigquery_interval_seconds=1
    )
    days = [{"n": n, "day": str(date(2000, 1, 1) + timedelta(n))} for n in range(3100)]
    with express_for(stage):
        stage.load("clicks/years", json_lines(*days))
        for name in "ab":
            stage.land(f"clicks/{name}", json_lines(*days[:10]))
        stage.sweep()

        assert sorted(stage.states()) == ["loaded", "queued", "queued"]
        monkeypatch.setattr("etl_core.state.partition_quota._PER_PARTITION", timedelta(0))
        stage.drain()

    assert list(cloud.partition_changes.values()) == [3110]
