"""The state bucket stays small, and a stalled run gains nothing from what has been deleted."""

import re
from datetime import timedelta

import pytest

from etl_core import objects
from etl_core.model.requeue import replay_loads
from etl_core.state.queue import Ticket
from etl_loader.run import JobRun
from etl_loader.schema.store import with_columns
from tests.repair.stage import RepairedStage, orders
from tests.stages import json_lines

DESTINATIONS = ("parquet", "bigquery", "iceberg")
BY_DAY = 'partition_by = "at"\ncolumns.at = "timestamp"\n'


@pytest.fixture(autouse=True)
def without_pauses(monkeypatch):
    for module in ("etl_core.state.cleanup", "etl_trigger.scheduler.batch_runner", "etl_trigger.scheduler.outcomes"):
        monkeypatch.setattr(f"{module}.WRITE_INTERVAL", timedelta(0))


def sizes(stage):
    return {file.name: file.size for file in stage.ledger.state.files("")}


def names(stage, kind):
    return list(stage.ledger.state.names(kind.prefix()))


def replay(stage, name):
    for load in replay_loads(stage.ledger.history(name), stage.stage.feeds["orders"], failed_only=False):
        stage.ledger.queue.add(Ticket(load, stage.ledger.clock.now(), 100))
    stage.drain()


@pytest.mark.parametrize("destination", ["parquet", "bigquery"])
def test_a_file_of_a_wide_table_leaves_under_6_kb_even_while_its_lineage_waits(cloud, destination):
    stage = RepairedStage(cloud, feeds=orders(destination))
    cloud.faults.fail("datalineage.*", 403, times=None)
    cloud.faults.fail("pubsub.topics.publish", 403, times=None)
    wide = {f"column number {number}": number for number in range(2000)}
    stage.load("first", wide)
    before = sizes(stage)

    stage.load("second", wide | {"column number 0": None})

    # Plans are not a file's own: a stage keeps one for each slot.
    added = {name: size for name, size in sizes(stage).items() if name not in before and not name.startswith("plans/")}
    assert {name.split("/")[0] for name in added} >= {"ledger", "ended", "manifests", "outbox"}
    assert sum(size for name, size in added.items() if not name.startswith("slots/")) < 6000, added
    manifest = stage.ledger.manifest(stage.ledger.history("orders/second").entries[-1].load)
    staged = with_columns(manifest, stage.ledger.state).staged
    assert [column["name"] for column in staged.schema][1999:2001] == ["column_number_1999", "_source_uri"]
    assert (len(staged.keys), staged.absent_keys) == (1999, {"column_number_0": "column number 0"})


@pytest.mark.parametrize("destination", DESTINATIONS)
def test_manifests_and_groups_go_and_the_rows_can_still_be_replaced(cloud, destination):
    stage = RepairedStage(cloud, feeds=orders(destination, BY_DAY))
    stage.load("a", {"id": 1, "at": "2020-03-01T10:00:00Z"}, {"id": 2, "at": None})
    stage.run_until(lambda: not names(stage, objects.MANIFEST) + names(stage, objects.GROUP))

    replay(stage, "orders/a")

    assert stage.values("id") == [1, 2]
    kinds = [kind for kind in vars(objects).values() if isinstance(kind, objects.Kind)]
    listed = re.compile("|".join(re.sub(r"\{\w+\}", ".+", kind.pattern) for kind in kinds))
    assert [name for name in sizes(stage) if not listed.fullmatch(name)] == []


def test_a_committed_load_keeps_its_manifest_and_its_group_until_it_has_ended(cloud):
    stage = RepairedStage(cloud, feeds=orders("bigquery"))
    cloud.faults.bigquery_jobs_over_quota = 1
    stage.land("orders/a", json_lines({"id": 1}))
    batch_id = stage.await_batch()
    with pytest.raises(Exception, match="uota"):
        stage.run_job(batch_id)

    stage.sweep()

    assert (len(names(stage, objects.MANIFEST)), len(names(stage, objects.GROUP))) == (1, 1)


@pytest.mark.parametrize("destination", DESTINATIONS)
def test_a_run_that_stalls_until_the_manifest_is_gone_adds_no_rows(cloud, monkeypatch, destination):
    stage = RepairedStage(cloud, feeds=orders(destination))
    stage.land("orders/a", json_lines({"id": 1}))
    batch_id, reading = stage.await_batch(), JobRun.reading

    def stall(job, unread):
        monkeypatch.setattr(JobRun, "reading", reading)
        cloud.batches.end(batch_id, "FAILED", "The driver was lost.")
        stage.drain()
        replay(stage, "orders/a")
        stage.run_until(lambda: not names(stage, objects.MANIFEST))
        return reading(job, unread)

    monkeypatch.setattr(JobRun, "reading", stall)
    stage.run_job(batch_id)

    assert names(stage, objects.MANIFEST), "the stalled run did write a manifest"
    assert stage.values("id") == [1]
    stage.run_until(lambda: not names(stage, objects.MANIFEST) + names(stage, objects.STAGED))
