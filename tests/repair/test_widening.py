"""A file that needs a wider column waits for the table's rewrite, in every destination."""

from dataclasses import replace
from decimal import Decimal
from random import Random

import pytest

from etl_cli.scaffold.feed_suggestions import suggest_project
from etl_core.errors import UnavailableError
from etl_core.model.loads import Manifest, Staged
from etl_loader.run import JobRun
from etl_loader.schema.store import SchemaStore, feed_columns
from tests.programs import ROOT
from tests.repair.stage import orders
from tests.stages import json_lines, lakedrop
from tests.subscriber import Subscriber

DESTINATIONS = ["parquet", "bigquery", "iceberg"]
DRIFT = ROOT.parent / "shared/data/drift"
TOTALS = "SELECT sum(weight), sum(price), sum(qty), count(order_id), count(order_date), count(shipping) FROM orders"


def park(stage, name, *records):
    """Lands a file that needs a wider column, and returns its load's progress once it waits."""
    stage.land(f"orders/{name}", json_lines(*records))

    def waiting():
        progress = stage.ledger.history(f"orders/{name}").unfinished
        return progress and progress.last.awaits and progress

    return stage.run_until(waiting)


@pytest.mark.parametrize("destination", DESTINATIONS)
def test_a_key_that_turns_to_text_still_matches_its_rows_and_everyone_is_told(open_stage, destination):
    stage = open_stage(feeds=orders(destination, 'key = "id"\n'))
    stage.load("a", {"id": 123, "n": 5, "to": {"fee": 2}}, {"id": 5, "n": 6, "to": {"fee": "free"}})

    stage.load("b", {"id": "A-124", "n": 1.5}, {"id": 123, "n": "7"}, *[{"id": 9, "to": [{"fee": "paid"}]}] * 3)

    current = 'SELECT id, n, "to"[1].fee, _rescued FROM orders_current ORDER BY id'
    assert stage.query(current) == [
        ("123", 7, None, None),
        ("5", 6, "free", None),
        ("9", None, "paid", None),
        ("A-124", 1.5, None, None),
    ]
    (message,) = [one for one in Subscriber(stage).pull() if one.get("file") == "orders/b"]
    assert {"column": "id", "from": "integer", "to": "string"} in message["widened_columns"]
    assert "n (integer to float)" in " ".join(stage.reports("orders/b")[0].notes)
    columns = feed_columns(stage.ledger.state, stage.stage.feeds["orders"])
    earlier = {column.name: [one.type for one in column.earlier_types] for column in columns}
    assert earlier == {"id": ["integer"], "n": ["integer"], "to": ["object"], "to.fee": ["integer"]}


def test_the_strays_of_files_that_come_one_by_one_add_up_and_a_rebuild_agrees(open_stage):
    stage = open_stage(feeds=orders())
    stage.load("a", {"n": 5}, {"n": 6})
    for name in "bc":
        stage.load(name, {"n": name})
        stage.run_until(lambda: not any(stage.ledger.queue))
    assert stage.columns() == {"n": "BIGINT"}

    stage.load("d", {"n": "d"})

    assert stage.values("n") == ["5", "6", "b", "c", "d"]
    stage.load("e", *[{"n": 5, "m": 5}] * 200)
    stage.load("f", *[{"n": 5, "m": "x"}] * 3)
    assert stage.finish(stage.rebuild()).state == "done"
    assert stage.query("SELECT count(n), count(m), count(_rescued) FROM orders") == [(208, 203, 0)]


def test_a_cancelled_rewrite_fails_the_file_and_a_replay_asks_again(open_stage):
    stage = open_stage(feeds=orders("bigquery"))
    stage.load("a", {"n": 5})
    task_id = park(stage, "b", {"n": 1.5}).last.awaits

    stage.ledger.tasks.cancel(stage.ledger.tasks.requested(task_id))
    stage.drain()

    assert "n (integer to float)" in stage.reports("orders/b")[0].error
    assert (stage.states().count("failed"), stage.columns()) == (1, {"n": "BIGINT"})
    stage.replay_failed("b")
    assert stage.values("n") == [1.5, 5]


@pytest.mark.parametrize("step", ["prepare", "catch_up"])
def test_a_parquet_widening_that_is_cancelled_halfway_leaves_one_type(open_stage, monkeypatch, step):
    monkeypatch.setattr("etl_loader.rewrite_requests._FEW_FILES", 0)
    stage = open_stage(feeds=orders())
    stage.load("a", {"n": 5})
    task = stage.ledger.tasks.requested(park(stage, "b", {"n": 1.5}).last.awaits)
    if step == "catch_up":
        stage.run_to(task, step)
    assert stage.ledger.tasks.current().find(task.id).step.action == step

    stage.ledger.tasks.cancel(task)
    stage.sweep()

    assert stage.finish(task).state == "done"
    stage.drain()
    assert stage.values("n") == [1.5, 5]
    assert stage.columns() == {"n": "DOUBLE"}


@pytest.mark.parametrize("destination", DESTINATIONS)
def test_large_integers_that_an_earlier_release_stored_stay_in_their_column(open_stage, destination):
    stage, large = open_stage(feeds=orders(destination)), 2**53 + 1
    stage.load("a", {"n": large, "small": 5, "to": [{"fee": -large}]})
    schemas = SchemaStore(stage.ledger.state, "orders")
    schemas.save_successor(replace(schemas.latest(), contents=(), predates_contents=True))

    stage.load("b", {"n": 1.5, "small": 0.5, "to": [{"fee": 2.5}]})

    rows = stage.query('SELECT n, small, "to"[1].fee, _rescued FROM orders ORDER BY n')
    assert rows == [(1.5, 0.5, 2.5, None), (large, 5, -large, None)]
    assert stage.columns()["small"] == "DOUBLE"


def test_a_large_integer_that_is_stored_while_a_fraction_waits_stays_in_its_column(open_stage):
    stage, large = open_stage(feeds=orders()), 2**53 + 1
    stage.load("a", {"n": 5})
    for name, value in ("b", 1.5), ("c", large):
        stage.deliver(stage.upload(f"orders/{name}", json_lines({"n": value})))
    stage.drain()

    assert stage.values("n") == [1.5, 5, large]


@pytest.mark.interop
@pytest.mark.parametrize("skip_failed", [False, True])
def test_a_rebuild_starts_again_for_a_file_that_outgrows_the_types_it_chose(open_stage, skip_failed):
    stage = open_stage(feeds=orders())
    stage.load("a", {"n": 5})
    stage.load("b", {"n": 0.5})
    stage.finish(stage.unload("b"))
    stage.run_to(task := stage.rebuild(skip_failed=skip_failed), "infer")

    stage.land("orders/c", json_lines({"n": 1.5}))

    assert stage.finish(task).state == "done"
    assert stage.values("n") == [1.5, 5]
    assert "failed" not in stage.states()


@pytest.mark.parametrize("destination", DESTINATIONS)
def test_rows_that_are_committed_in_the_old_type_are_published_before_the_rewrite(open_stage, monkeypatch, destination):
    stage, publish = open_stage(feeds=orders(destination)), JobRun.publish
    stage.load("a", {"n": 5})

    def publish_only_when_awaited(job, manifests):
        is_awaited = any(active.step.waits_for for active in job.ledger.tasks.current().active)
        if not is_awaited and any(manifest.load.file.name == "orders/late" for manifest in manifests):
            raise UnavailableError("The table is down.")
        publish(job, manifests)

    monkeypatch.setattr(JobRun, "publish", publish_only_when_awaited)
    stage.land("orders/late", json_lines({"n": 6}))
    park(stage, "b", *[{"n": "x"}] * 3)
    stage.run_until(lambda: stage.states() == ["loaded"] * 3)

    assert stage.values("n") == ["5", "6", "x", "x", "x"]


@pytest.mark.interop
def test_on_spark_a_transform_s_result_widens_with_its_input(open_stage, spark):
    stage = open_stage(spark, feeds=orders(more='transform = "tests.repair.transforms:code_as_number"\n'))
    stage.load("a", {"n": 5, "to": {"city": "Oslo"}})

    stage.load("b", *[{"n": 0.5, "to": "Rome"}] * 3)
    stage.load("c", {"n": 7})

    rows = stage.query('SELECT DISTINCT n, code, "to" FROM orders ORDER BY n')
    assert rows == [(5, 0.5, '"Rome"'), (50, 5, '{"city":"Oslo"}'), (70, 7, None)]
    assert not stage.ledger.tasks.current().versions


def test_a_stalled_attempt_cannot_publish_the_old_type_after_the_rewrite(open_stage):
    stage = open_stage(feeds=orders())
    stage.load("a", {"n": 5})
    waiting = park(stage, "b", {"n": 1.5})
    stage.run_until(lambda: stage.ledger.tasks.outcome(waiting.last.awaits))

    late = stage.ledger.commit(Manifest(waiting.load, "stalled", stage.ledger.clock.now(), Staged(waiting.last.counts)))

    assert "rewritten while it was being read" in late.failed.error


@pytest.mark.parametrize("other", ["rebuild", "unload"])
def test_a_task_on_the_same_table_and_a_waiting_file_both_end(open_stage, other):
    stage = open_stage(feeds=orders())
    stage.load("a", {"n": 5})
    stage.load("b", {"n": 6})
    task = stage.rebuild() if other == "rebuild" else None
    park(stage, "b", {"n": 1.5})

    assert stage.finish(task or stage.unload("b")).state == "done"
    stage.drain()

    assert stage.values("n") == ([1.5, 5, 6] if task else [5])


@pytest.mark.skipif(not DRIFT.exists(), reason="needs ../shared/data/drift")
@pytest.mark.interop
@pytest.mark.parametrize("destination", DESTINATIONS)
def test_a_drifting_week_is_right_after_suggestions_from_its_first_day(open_stage, destination):
    days = sorted(DRIFT.glob("d*/orders/*.json"))
    feeds, _ = suggest_project(DRIFT, {f"orders/{days[0].name}": days[0]})
    stage = open_stage(feeds=feeds.replace("[feeds.orders]", f'[feeds.orders]\ndestination = "{destination}"'))

    for day in days if destination == "parquet" else Random(destination).sample(days, len(days)):
        stage.land(f"orders/{day.name}", day.read_text())
        stage.drain()

    assert stage.query(TOTALS) == [(79, Decimal("1022.25"), 72, 70, 70, 70)]
    assert stage.query("SELECT count(_rescued) FROM orders") == [(0,)]


@pytest.mark.interop
def test_run_returns_with_the_default_table_widened(tmp_path):
    for name, weight in ("a", 1), ("b", 1.5):
        (tmp_path / f"{name}.json").write_text(json_lines({"weight": weight}))
        printed = lakedrop("run", f"{name}.json", cwd=tmp_path)

    assert "weight (integer to float)" in printed
    assert "retried" not in printed
    assert "weight was widened from integer to float" in lakedrop("schema", cwd=tmp_path)
