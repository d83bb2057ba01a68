"""`lakedrop verify` passes on a sound stage, names the remedy on a broken one, and cleans up after itself."""

import json
import re
from dataclasses import replace

import pytest
from werkzeug import Response

from etl_cli.commands.verify import _routes
from etl_cli.targets.progress import request_task
from etl_cli.verify.steps import Route, most_batches
from etl_core.config.feed import FeedFile
from etl_core.errors import LakedropError
from etl_core.state.activity import Activity
from etl_loader.destinations.parquet import ParquetDestination
from tests.cli.verify.operator import Operator, objects
from tests.express.service import express_for
from tests.stages import Stepped, json_lines, lakedrop, wait_until

STEPS = ["rows", "duplicate", "reject", "new column", "replacement", "widening", "table"]
FEEDS = """
[feeds.stock]
files = "stock/*"
destination = "bigquery"
[feeds.clicks]
files = "clicks/*"
destination = "iceberg"
[feeds.everything]
files = "**"
"""
EXPRESS = [Route("parquet", "express")]


@pytest.fixture
def stage(cloud):
    """Its loads take the express lane, which waits for no slot."""
    stepped = Stepped(cloud, engine="auto")
    with express_for(stepped) as stepped.express:
        yield stepped


@pytest.mark.interop
def test_every_route_passes_with_an_operators_grants_and_nothing_of_the_users_changes(cloud, capsys):
    stage = Stepped(cloud, feeds=FEEDS, spark_max_concurrent_batches=6, bigquery_interval_seconds=0)
    with express_for(stage):
        for name in ("stock/a.json", "clicks/a.json", ".lakedrop-verify/mine.json", "other.json"):
            stage.land(name, json_lines({"id": 1}))
        stage.drain()
        wait_until(lambda: stage.sweep() and not stage.names(stage.stage.state_bucket, "queue/"))
        wait_until(lambda: stage.sweep() and not stage.names(stage.stage.state_bucket, "outbox/"))
        before, files, operator = objects(stage), stage.reports(), Operator(stage)
        capsys.readouterr()

        assert operator.verify() == []

    passed = {(result.destination, result.engine, result.step) for result in operator.results}
    in_bigquery = {("iceberg", engine, "BigQuery") for engine in ("spark", "express")}
    assert passed == in_bigquery | {(None, None, step) for step in ("sweep", "lineage", "takeover", "clean-up")} | {
        (destination, engine, step)
        for destination in ("parquet", "bigquery", "iceberg")
        for engine in ("spark", "express")
        for step in STEPS
    }
    assert objects(stage) == before
    assert stage.reports() == files
    processes = cloud.google.call("datalineage", "GET", f"v1/{stage.stage.location}/processes")["processes"]
    assert len([process for process in processes if "_lakedrop_verify_" in json.dumps(process)]) == 6
    assert {entry.load.feed for entry in Activity(stage.ledger).refresh()} == {"stock", "clicks", "everything"}
    allowed = r"raw-data/o.*\.lakedrop-verify/(parquet|bigquery|iceberg)_|upload/.*etl-state/o.*\"queue/tasks/"
    assert operator.writes
    assert [write for write in operator.writes if not re.search(allowed, write)] == []
    # The alerts match on these events.
    events = set(re.findall(r'"event": "(\w+)"', capsys.readouterr().out))
    assert "file_recorded" in events
    assert not events & {"file_loaded", "file_failed", "mostly_rescued", "columns_added", "task_ended", "sweep_problem"}


@pytest.mark.interop
def test_a_stage_with_no_express_lane_passes_and_lists_none_of_the_files(cloud):
    stage = Stepped(cloud)

    assert Operator(stage).verify() == []

    assert 4 < cloud.calls["dataproc.batches.create"] <= most_batches([Route("parquet", "spark")])
    assert stage.reports() == []


def test_a_release_without_the_feeds_is_told_to_deploy(stage):
    stage.stage = replace(stage.stage, feed_file=FeedFile())

    with pytest.raises(LakedropError, match="Deploy first"):
        _routes(Operator(stage), None, None)


def test_a_request_to_drop_a_users_table_is_refused(stage):
    stage.land("input/a.json", json_lines({"id": 1}))
    stage.drain()

    task = request_task(Operator(stage), "drop", feed=stage.stage.default_feed)
    outcome = wait_until(lambda: stage.sweep() and stage.ledger.tasks.outcome(task.id))

    assert (outcome.state, outcome.contents) == ("failed", ())
    assert stage.query("SELECT id FROM etl_output") == [(1,)]


@pytest.mark.interop
def test_a_second_run_ends_the_first_and_passes(stage):
    before, first = objects(stage), Operator(stage)

    def start_another(result):
        if result.step == "rows":
            assert Operator(stage).verify(EXPRESS) == []

    first.on_result = start_another

    (fault,) = first.verify(EXPRESS)

    assert "Another verify" in fault.detail
    assert objects(stage) == before


def test_a_refused_batch_names_dataproc_and_leaves_nothing_queued(stage):
    before = objects(stage)
    stage.cloud.faults.fail("dataproc.batches.create", 403, times=None, message="Permission denied.")

    (fault,) = Operator(stage).verify([Route("parquet", "spark")])

    assert (fault.step, fault.engine) == ("rows", "spark")
    assert "Permission denied." in fault.detail
    assert "Dataproc is enabled" in fault.remedy
    assert objects(stage) == before


def test_a_destination_that_refuses_the_job_names_the_grants(stage):
    stage.cloud.faults.fail("bigquery.jobs.insert", 403, times=None, message="Access Denied.")
    before = objects(stage)

    (fault,) = Operator(stage).verify([Route("bigquery", "spark")])

    assert "Access Denied." in fault.detail
    assert "Spark account's grants" in fault.remedy
    assert objects(stage) == before


@pytest.mark.interop
def test_engines_that_may_not_read_each_others_jobs_are_told_the_permission(stage):
    stage.change(bigquery_interval_seconds=0)
    guard = stage.cloud.router.guard
    guard.grants = {grant for grant in guard.grants if "job_reader" not in grant}

    (fault,) = Operator(stage).verify([Route("bigquery", "express"), Route("bigquery", "spark")])

    assert fault.step == "takeover"
    assert "does not have bigquery.jobs.get" in fault.detail
    guard.refused.clear()


def test_lost_events_name_eventarc(stage):
    operator = Operator(stage)
    operator.has_events = False

    fault = operator.verify(EXPRESS, timeout=1)[0]

    assert fault.step == "rows"
    assert "Eventarc" in fault.remedy
    assert stage.names(stage.stage.raw_bucket, "") == []


def test_without_the_sweep_nothing_is_written(stage):
    operator = Operator(stage)
    operator.has_sweep = False

    (fault,) = operator.verify(timeout=0.1)

    assert "Cloud Scheduler" in fault.remedy
    assert operator.writes == []


def test_someone_who_is_no_operator_is_told_so(stage):
    operator = Operator(stage)
    operator.on_result = lambda _: stage.cloud.faults.fail("storage.objects.insert", 403)

    (fault,) = operator.verify()

    assert "Add yourself to operators" in fault.remedy


def test_an_express_lane_that_refuses_is_named_and_a_batch_cleans_up(stage):
    stage.express.front_end = lambda _: Response("Forbidden", 403)

    (fault,) = Operator(stage).verify(EXPRESS)

    assert (fault.step, fault.engine) == ("rows", "express")
    assert "express service" in fault.remedy


@pytest.mark.interop
def test_lineage_that_is_refused_fails_and_does_not_stay_in_the_outbox(stage, monkeypatch):
    monkeypatch.setattr("etl_cli.verify.run._SWEEP_SECONDS", 3)
    before = objects(stage)
    stage.cloud.faults.disable_data_lineage()

    (fault,) = Operator(stage).verify(EXPRESS)

    assert fault.step == "lineage"
    assert "Data Lineage API" in fault.detail
    assert "enables the API" in fault.remedy
    assert objects(stage) == before


def test_rows_that_the_ledger_calls_replaced_are_found_in_the_table(stage, monkeypatch):
    monkeypatch.setattr(ParquetDestination, "remove", lambda *_: None)
    before = objects(stage)

    (fault,) = Operator(stage).verify(EXPRESS)

    assert (fault.step, fault.detail) == ("table", 'The table should not have {"v_added": 0.25, "v_id": 6}.')
    assert objects(stage) == before


def interrupt(result):
    if result.step == "reject":
        raise KeyboardInterrupt


def test_an_interrupted_run_cleans_up(stage):
    before, operator = objects(stage), Operator(stage)
    operator.on_result = interrupt

    with pytest.raises(KeyboardInterrupt):
        operator.verify(EXPRESS)

    assert objects(stage) == before


@pytest.mark.interop
def test_what_a_killed_run_left_is_cleaned_up(stage, monkeypatch):
    before, operator = objects(stage), Operator(stage)
    operator.on_result = interrupt
    with monkeypatch.context() as killed:
        killed.setattr("etl_cli.verify.run.Verification._clean_up", lambda *_, **__: ("", {}))
        with pytest.raises(KeyboardInterrupt):
            operator.verify(EXPRESS)
    assert stage.names(stage.stage.processed_bucket, "tables/")
    operator.on_result = lambda _: None

    assert operator.verify(EXPRESS) == []

    assert operator.results[1].step == "earlier run"
    assert objects(stage) == before


@pytest.mark.interop
def test_the_command_passes_with_real_spark(tmp_path):
    report = lakedrop("verify", "--json", cwd=tmp_path)

    assert report["ok"], json.dumps(report)
    assert [step["step"] for step in report["steps"] if step["engine"] == "spark"] == STEPS
    assert lakedrop("status", "--json", cwd=tmp_path)["files"] == []
