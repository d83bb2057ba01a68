"""Reading to staging on real Spark: spreading tasks, and the transform."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

from etl_core.errors import UnavailableError
from etl_core.model.loads import Counts
from etl_loader.reading.tuning import Tuning
from tests.loader.buckets import Pipeline
from tests.loader.table import lines
from tests.loader.typed_files import avro, parquet
from tests.pipeline.test_typed_formats import ARROW, AVRO, ROW

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def pipeline(spark, shared_cloud):
    return Pipeline(spark, shared_cloud)


def test_many_small_files_take_one_spark_job(pipeline):
    loads = [pipeline.land(lines({"n": n})) for n in range(20)]
    context = pipeline.spark.sparkContext
    context.setJobGroup(pipeline.stage.prefix, "")

    results = pipeline.run(*loads)

    assert len(context.statusTracker().getJobIdsForGroup(pipeline.stage.prefix)) == 1
    assert [loaded.rows for loaded in results] == [[{"n": n}] for n in range(20)]


def test_a_large_array_is_shared_between_tasks(pipeline):
    records = [{"n": n, "text": "},{" * (n % 90)} for n in range(10_000)]

    (loaded,) = pipeline.run(pipeline.land(json.dumps(records)), tuning=Tuning(smallest_range=2**19))

    assert len(loaded.files) == 2
    assert loaded.rows == records


def test_the_examples_load_with_their_schema_file_and_transform(pipeline):
    pipeline.put_schema_file((EXAMPLES / "orders.schema.json").read_text())
    loads = [pipeline.land(path.read_bytes()) for path in sorted((EXAMPLES / "data").iterdir())]

    store, web = pipeline.run(*loads, schema_file="orders.schema.json", transform="examples.orders:add_total")

    assert (store.counts, web.counts) == (Counts(3, 3, 0, 0), Counts(5, 4, 0, 0))
    assert [row["total"] for row in store.rows] == [Decimal("249.00"), Decimal("63.40"), Decimal("69.00")]
    assert store.rows[0]["placed_at"] == datetime(2026, 3, 2, 9, 5, tzinfo=UTC)
    assert "customer" not in store.rows[1]
    assert store.arrow.schema == web.arrow.schema
    assert store.staged.keys == {}


def test_whatever_types_a_transform_returns_become_ones_that_bigquery_holds(pipeline):
    load = replace(pipeline.land('{"at": "2026-01-02 03:04:05"}'), destination="bigquery")
    moment = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)

    (loaded,) = pipeline.run(load, transform="awkward_types")

    landed = load.file.landed_at
    assert loaded.rows == [
        {
            "data_year": 7,
            "odd_name": 1,
            "map": '{"k":1}',
            "grid": "[[1]]",
            "gaps": [1],
            "times": [{"when": moment}],
            "exact": Decimal("1.5"),
            "local": moment,
            "bytes": b"\xff",
            "year": landed.year,
            "month": landed.month,
            "day": landed.day,
        }
    ]
    assert loaded.full_rows[0]["_load_id"] == load.id
    assert [field["name"] for field in loaded.staged.schema] == loaded.arrow.column_names


def test_a_transform_that_fails_on_one_file_spares_the_others_and_the_schema(pipeline):
    failed, loaded = pipeline.run(
        pipeline.land('{"id": 2, "x": 0}'), pipeline.land('{"id": 1}'), transform="refuse_twos"
    )

    assert "two is not allowed" in failed.error
    assert loaded.rows == [{"id": 1}]
    schema = pipeline.schemas.latest()
    assert [column.name for column in schema.input + schema.output] == ["id", "id"]


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        ("no_such_module:run", "cannot be imported: ModuleNotFoundError"),
        ("no_such_function", "cannot be imported: AttributeError"),
        ("raise_at_once", "failed: KeyError: 'rate'"),
        ("use_a_missing_column", "`absent` cannot be resolved"),
        ("divide_in_python", "failed: ZeroDivisionError"),
        ("drop_source_columns", "dropped or changed _source_record and _rescued"),
        ("return_nothing", "returned NoneType"),
    ],
)
def test_a_faulty_transform_fails_the_file_with_the_cause(pipeline, transform, cause):
    (failed,) = pipeline.run(pipeline.land('{"id": 1}', "input/a.json"), transform=transform)

    assert failed.error.startswith("input/a.json: The transform ")
    assert cause in failed.error
    assert pipeline.schemas.latest().version == 0


@pytest.mark.parametrize(
    ("transform", "error"), [("lose_the_network", "UnavailableError"), ("reset_the_connection", "ConnectionResetError")]
)
def test_a_transient_error_inside_a_transform_raises(pipeline, transform, error):
    with pytest.raises(Exception, match=error):
        pipeline.run(pipeline.land('{"id": 1}'), transform=transform)


def test_an_outage_on_an_executor_is_not_the_files_fault(pipeline, shared_cloud):
    with pytest.raises(UnavailableError, match="Reading the rates failed"):
        pipeline.run(pipeline.land('{"id": 1}'), transform="lose_the_network")

    load = pipeline.land('{"id": 1}')
    shared_cloud.faults.fail("storage.objects.insert", 403)
    with pytest.raises(UnavailableError, match="An executor was stopped"):
        pipeline.run(load)


@pytest.mark.parametrize("transform", ["quote_the_row", "quote_the_row_in_python"])
def test_words_of_a_row_in_an_error_do_not_make_it_transient(pipeline, transform):
    note = "The order was cancelled\nConnectionError: ExecutorLostFailure at java.net.Socket"

    (failed,) = pipeline.run(pipeline.land(lines({"note": note})), transform=transform)

    assert f"{transform} failed: " in failed.error


def test_a_transform_that_keeps_no_row_leaves_no_part(pipeline):
    (loaded,) = pipeline.run(pipeline.land('{"id": 1}'), transform="drop_every_row")

    assert (loaded.counts, loaded.files) == (Counts(1, 0, 0, 0), [])


def test_files_read_together_after_a_transform_comes_and_goes_and_a_struct_grows(pipeline, tmp_path):
    steps = [
        ({"id": 1, "at": {"x": 1}}, None),
        ({"id": 2, "at": {"x": 2}}, "with_total"),
        ({"id": 3, "at": {"x": 3, "y": 4}, "total": 2.5}, None),
    ]
    for day, (record, transform) in enumerate(steps, 1):
        (loaded,) = pipeline.run(pipeline.land(lines(record)), transform=transform)
        (folder := tmp_path / "output" / f"year=2026/month=3/day={day}").mkdir(parents=True)
        (folder / "part.parquet").write_bytes(loaded.files[0])
    output, names = str(tmp_path / "output"), ["id", "total", "at"]
    expected = [
        (1, None, {"x": 1, "y": None}),
        (2, 1.5, {"x": 2, "y": None}),
        (3, 2.5, {"x": 3, "y": 4}),
    ]

    in_duckdb = duckdb.read_parquet(f"{output}/**/*.parquet", union_by_name=True, hive_partitioning=True)
    in_spark = pipeline.spark.read.option("mergeSchema", True).parquet(output).orderBy("day").select(names)

    assert in_duckdb.order("day").select(", ".join(f'"{name}"' for name in names)).fetchall() == expected
    assert [tuple(row.asDict(recursive=True).values()) for row in in_spark.collect()] == expected


def test_the_types_of_parquet_and_avro_pass_through_a_transform(pipeline):
    files = parquet(pa.Table.from_pylist([ROW], ARROW)), avro(AVRO, [ROW], "zstandard")

    results = pipeline.run(*map(pipeline.land, files), transform="unchanged")

    assert [loaded.rows for loaded in results] == [[ROW | {"tags": '{"a":1}'}]] * 2
