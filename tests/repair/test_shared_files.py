"""The small files of one plan share their Parquet files, and each is still a load of its own."""

import pytest

from etl_cli.commands.repair.cancel import request_cancellation
from etl_core.errors import UnavailableError
from etl_core.model.loads import Load
from etl_core.model.requeue import replay_loads
from etl_core.state.bucket import stored_generations
from etl_core.state.queue import Ticket
from etl_loader.run import JobRun
from tests.repair.stage import RepairedStage, orders
from tests.stages import json_lines
from tests.subscriber import Subscriber

BY_DAY = 'partition_by = "at"\ncolumns.at = "timestamp"\n'


def queue_together(stage, **contents):
    stage.sweep()  # Or its first scan would find the files, and queue them one to a batch.
    for name, content in contents.items():
        stage.upload(f"orders/{name}", content)
    stored = stored_generations(stage.target.bucket(stage.stage.raw_bucket), [f"orders/{name}" for name in contents])
    loads = [Load.into(stage.stage.feeds["orders"], files[-1]) for files in stored.values()]
    for load in loads:
        stage.ledger.queue.add(Ticket(load, stage.ledger.clock.now(), 100))
    return loads


def rows(*numbers):
    return json_lines(*({"n": number, "at": f"2020-03-0{1 + number % 2}T10:00:00Z"} for number in numbers))


def table_files(stage):
    return stage.names(stage.stage.processed_bucket, "tables/orders/")


@pytest.mark.parametrize(("more", "days"), [("", 1), (BY_DAY, 2)])
def test_they_share_a_file_for_each_day_and_a_bad_one_fails_alone(cloud, more, days):
    stage = RepairedStage(cloud, feeds=orders(more=more))
    queue_together(stage, a=rows(1, 2), bad=b"{", b=rows(3), c=rows(4, 5, 6))

    stage.drain()

    assert (stage.values("n"), len(table_files(stage))) == ([1, 2, 3, 4, 5, 6], days)
    assert stage.query("SELECT count(DISTINCT _load_id), count(DISTINCT _source_uri) FROM orders") == [(3, 3)]
    told = {one["file"]: (one["state"], one["counts"]["rows"]) for one in Subscriber(stage).pull()}
    expected = {"a": ("loaded", 2), "bad": ("failed", 0), "b": ("loaded", 1), "c": ("loaded", 3)}
    assert told == {f"orders/{name}": outcome for name, outcome in expected.items()}
    stage.run_until(lambda: not stage.names(stage.stage.state_bucket, "outbox/"))
    assert cloud.calls["datalineage"] == 4
    assert not stage.names(stage.stage.state_bucket, "staging/")


@pytest.mark.interop
@pytest.mark.parametrize("more", ["", BY_DAY])
def test_replay_replace_unload_and_rebuild_touch_only_their_own_rows(cloud, more):
    stage = RepairedStage(cloud, feeds=orders(more=f'{more}on_overwrite = "replace"\n'))
    queue_together(stage, a=rows(1, 2), b=rows(3, 4), c=rows(5), d=rows(6))
    stage.drain()

    for load in replay_loads(stage.ledger.history("orders/a"), stage.stage.feeds["orders"], failed_only=False):
        stage.ledger.queue.add(Ticket(load, stage.ledger.clock.now(), 100))
    stage.drain()
    assert stage.values("n") == [1, 2, 3, 4, 5, 6]
    queue_together(stage, b=rows(30), e=rows(7))
    stage.drain()
    assert stage.values("n") == [1, 2, 5, 6, 7, 30]
    assert stage.finish(stage.unload("c", "e")).rows == 2
    assert stage.values("n") == [1, 2, 6, 30]
    assert stage.finish(stage.rebuild()).state == "done"
    assert (stage.values("n"), len(table_files(stage))) == ([1, 2, 6, 30], 2 if more else 1)
    stage.finish(stage.unload("a", "b", "d"))
    assert table_files(stage) == []


def test_cancelling_one_committed_load_loses_none_of_its_neighbours(cloud):
    stage = RepairedStage(cloud, feeds=orders())
    first, _ = queue_together(stage, a=rows(1), b=rows(2))
    cloud.faults.fail("storage.objects.rewrite", 403)
    with pytest.raises(UnavailableError):
        stage.run_job(batch_id := stage.await_batch())
    cloud.batches.end(batch_id)

    assert "is loaded" in stage.finish(request_cancellation(stage.target, first)).message
    stage.drain()

    assert stage.values("n") == [1, 2]


def test_a_first_attempt_that_stalls_until_its_files_are_loaded_adds_no_rows(cloud, monkeypatch):
    stage = RepairedStage(cloud, feeds=orders())
    queue_together(stage, a=rows(1), b=rows(2))
    batch_id, commit = stage.await_batch(), JobRun.commit

    def stall(*arguments):
        monkeypatch.setattr(JobRun, "commit", commit)
        cloud.batches.end(batch_id, "FAILED", "The driver was lost.")
        stage.drain()
        return commit(*arguments)

    monkeypatch.setattr(JobRun, "commit", stall)
    stage.run_job(batch_id)

    assert stage.values("n") == [1, 2]
    stage.run_until(lambda: not stage.names(stage.stage.state_bucket, "staging/"))
