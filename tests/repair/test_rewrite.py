"""A table that grows and widens, as its readers see it."""

import duckdb
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
from google.cloud.bigquery import Table

from tests.repair.stage import orders

DAYS = [
    {"id": 1, "qty": 1, "at": {"x": 1}, "lines": [{"n": 1}]},
    {"id": 2, "qty": 2, "at": {"x": 2, "y": "b"}, "lines": [{"n": 2, "sku": "s"}]},
    {"id": 3, "qty": 2.5, "at": {"x": 0.5}},
    {"id": 4, "note": "new"},
]
NAMES = ["id", "qty", "at", "lines", "note"]
ROWS = [
    (1, 1.0, {"x": 1.0, "y": None}, [{"n": 1, "sku": None}], None),
    (2, 2.0, {"x": 2.0, "y": "b"}, [{"n": 2, "sku": "s"}], None),
    (3, 2.5, {"x": 0.5, "y": None}, None, None),
    (4, None, None, None, "new"),
]


def loaded(stage, records):
    """Loads a file for each record until every rewrite is done, and returns the Parquet table's folder."""
    for record in records:
        stage.load(f"{record['id']}.json", record)
        stage.run_until(lambda: not stage.ledger.tasks.requests().tasks)
    return str(stage.cloud.bucket_folder(stage.stage.processed_bucket) / "tables/orders")


def in_pandas(folder):
    frame = pd.read_parquet(folder)[NAMES].astype(object)
    frame["lines"] = [None if lines is None else list(lines) for lines in frame["lines"]]
    return [tuple(row) for row in frame.where(frame.notna(), None).to_numpy()]


READERS = {
    "pandas": in_pandas,
    "polars": lambda folder: pl.read_parquet(folder).select(NAMES).rows(),
    "duckdb": lambda folder: (
        duckdb.read_parquet(f"{folder}/**/*.parquet").select('id, qty, "at", lines, note').fetchall()
    ),
    "pyarrow": lambda folder: [tuple(row.values()) for row in pq.read_table(folder).select(NAMES).to_pylist()],
}


def in_spark(spark, folder):
    rows = spark.read.parquet(folder).select(NAMES).collect()
    return [tuple(row.asDict(recursive=True).values()) for row in rows]


def test_plain_readers_agree_on_a_parquet_table_that_has_grown_and_widened(open_stage):
    folder = loaded(open_stage(feeds=orders()), DAYS)

    assert {name: sorted(read(folder)) for name, read in READERS.items()} == dict.fromkeys(READERS, ROWS)


@pytest.mark.interop
@pytest.mark.parametrize("destination", ["parquet", "bigquery", "iceberg"])
def test_a_large_table_is_rewritten_on_sparks_executors(open_stage, spark, monkeypatch, destination):
    monkeypatch.setattr("etl_loader.rewrite_requests._FEW_FILES", 0)
    monkeypatch.setattr("etl_loader.destinations.file_rewrite._MOST_FILES", 0)
    stage = open_stage(spark, feeds=orders(destination))

    folder = loaded(stage, DAYS)

    assert stage.query('SELECT id, qty, "at", note FROM orders ORDER BY id') == [(*row[:3], row[4]) for row in ROWS]
    if destination == "parquet":
        assert sorted(in_spark(spark, folder)) == ROWS


def test_past_the_limit_old_files_stay_and_a_plain_reader_gets_every_column_or_an_error(open_stage, monkeypatch):
    monkeypatch.setattr("etl_loader.rewrite_requests._FEW_FILES", 0)
    monkeypatch.setattr("etl_loader.tasks.rewrite.MOST_ALIGNED_FILES", 0)
    stage = open_stage(feeds=orders())

    folder = loaded(stage, [{"id": 1}, {"id": 2, "qty": 2}, {"id": 3, "note": "new"}])

    assert pq.read_table(folder).select(["id", "qty", "note"]).sort_by("id").to_pydict() == {
        "id": [1, 2, 3],
        "qty": [None, 2, None],
        "note": [None, None, "new"],
    }
    with pytest.raises(duckdb.Error, match="schema mismatch"):
        duckdb.read_parquet(f"{folder}/**/*.parquet").select("qty").fetchall()
    with pytest.raises(pl.exceptions.PolarsError):
        pl.read_parquet(folder)
    assert stage.values("qty") == [2, None, None]

    assert stage.finish(stage.rebuild()).state == "done"
    assert pl.read_parquet(folder).height == 3


def test_a_keyed_bigquery_view_follows_its_key_to_another_type(open_stage):
    stage = open_stage(feeds=orders("bigquery", 'key = ["id"]'))

    loaded(stage, [{"id": 123, "n": 1}, {"id": "A-124", "n": 2}, {"id": "123", "n": 3}])

    view = f"{stage.stage.project}.{stage.stage.dataset}.orders_current"
    client = stage.cloud.google.bigquery()
    rows = client.query(f"SELECT id, n FROM `{view}` ORDER BY n", location="us-west1").result()
    assert [tuple(row) for row in rows] == [("A-124", 2), ("123", 3)]
    assert client.get_table(view).schema[0].field_type == "STRING"


def test_bigquery_keeps_a_table_with_policy_tags_as_it_is_and_says_why(open_stage):
    stage = open_stage(feeds=orders("bigquery"))
    loaded(stage, [{"id": 1, "at": {"x": 1}}])
    client = stage.cloud.google.bigquery()
    resource = client.get_table(f"{stage.stage.project}.{stage.stage.dataset}.orders").to_api_repr()
    resource["schema"]["fields"][0]["policyTags"] = {"names": ["private"]}
    client.update_table(Table.from_api_repr(resource), ["schema"])

    loaded(stage, [{"id": 2, "at": {"x": 0.5}}])

    assert "policy tags" in stage.reports("orders/2.json")[0].error
    assert stage.values('"at".x') == [1]
