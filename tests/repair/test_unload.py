from dataclasses import replace

import pytest

from etl_cli.targets.known_files import by_names, still_unloaded
from etl_cli.targets.progress import request_task
from etl_core.errors import UnavailableError
from etl_core.model.requeue import backfill_loads, replay_loads, restore_loads
from etl_core.model.unloads import superseded_generations
from etl_core.state.activity import Activity
from etl_core.state.bucket import stored_generations
from etl_core.state.queue import Ticket
from etl_loader.destinations.parquet import ParquetDestination
from tests.repair.stage import orders
from tests.simulation.calm_world import CalmWorld
from tests.simulation.services import MemoryBucket
from tests.values import load


def test_every_generation_goes_from_every_destination_and_nothing_but_a_replay_of_the_name_brings_it_back(open_stage):
    lenient = "max_rejected_fraction = 0.5"
    stage = open_stage(feeds=orders("bigquery", lenient))
    stage.load("wrong", {"n": 1})
    stage.change(orders(more=lenient))
    stage.load("kept", {"n": 9})
    for text in ('{"n": 2}\n{"n":\n', '{"n": 2}\n{"n":\n', "not JSON"):
        stage.land("orders/wrong", text)
        stage.drain()
    unrecorded = stage.upload("orders/wrong", '{"n": 3}')
    assert stage.names(stage.stage.processed_bucket, "rejects/")

    outcome = stage.finish(stage.unload("wrong"))
    stage.deliver(unrecorded)
    stage.finish(stage.rebuild())

    assert (outcome.files, outcome.rows, stage.values("n")) == (1, 2, [9])
    assert stage.cloud.google.bigquery().get_table(f"{stage.stage.dataset}.orders").num_rows == 0
    assert not stage.names(stage.stage.processed_bucket, "rejects/")
    reports = stage.reports("orders/wrong")
    assert [(report.state, report.rows, bool(report.unloaded_at)) for report in reports] == [("loaded", 0, True)] * 5
    (activity := Activity(stage.ledger)).refresh()
    assert [entry.load.file.name for entry in activity.live()] == ["orders/kept"]
    history, feed = stage.ledger.history("orders/wrong"), stage.stage.feeds["orders"]
    assert not replay_loads(history, feed, failed_only=False)
    assert not backfill_loads(history, [history.entries[0].load.file], feed)

    stage.restore("wrong")
    assert stage.values("n") == [1, 2, 3, 9]


def test_a_running_load_ends_first_and_a_queued_one_never_runs(open_stage):
    stage = open_stage(feeds=orders(), spark_max_concurrent_batches=2)
    stage.land("orders/a", '{"n": 1}')
    (running,) = stage.alive()
    task = stage.unload("a")
    (step,) = set(stage.sweep() and stage.alive()) - {running}
    stage.run_job(step)
    stage.cloud.batches.end(step)
    stage.sweep()
    assert stage.ledger.tasks.current().find(task.id).step.waits_for

    assert stage.finish(task).rows == 1
    (late,) = [progress.load for progress in stage.ledger.history("orders/a").latest()]
    stage.ledger.queue.add(Ticket(replace(late, epoch=7), stage.ledger.clock.now(), 100))
    stage.drain()
    assert stage.values("n") == []


def test_a_new_upload_loads_even_if_it_has_the_same_bytes_and_comes_before_the_unload_runs(open_stage):
    stage = open_stage(feeds=orders())
    stage.load("a", {"n": 1})
    task = stage.unload("a")
    stage.land("orders/a", '{"n": 1}\n')
    assert stage.reports()[1].duplicate_of

    stage.finish(task)
    stage.drain()

    assert stage.values("_source_generation") == [int(stage.reports()[1].generation)]


def test_superseded_generations_are_those_that_no_rows_depend_on(open_stage):
    stage = open_stage(feeds=orders(more='on_overwrite = "replace"'))
    replaced, gone, copy, spare, _ = (stage.load("a", {"n": n}) for n in (1, 2, 2, 2, 2))
    stage.delete_raw("a", gone)

    (file,) = by_names(stage.target, ["orders/a"])

    assert [one.generation for one in superseded_generations(file.history, file.stored)] == [replaced, spare]
    assert copy in [one.generation for one in file.stored]


def test_a_generation_that_a_replay_has_asked_for_is_not_purged(open_stage):
    stage = open_stage(feeds=orders())
    stage.load("a", {"n": 1})
    stage.load("b", {"n": 2})
    stored = [file.stored[0] for file in by_names(stage.target, ["orders/a", "orders/b"])]
    stage.finish(stage.unload("a", "b"))

    (again,) = restore_loads(stage.ledger.history("orders/a"), stage.stage.feeds["orders"])
    stage.ledger.queue.add(Ticket(again, stage.ledger.clock.now(), 100))

    assert [file.name for file in still_unloaded(stage.target, stored)] == ["orders/b"]


def test_a_stuck_unload_is_a_problem_of_the_sweep_and_holds_up_no_other_table(open_stage):
    stage = open_stage(feeds=orders() + '\n[feeds.stuck]\nfiles = "stuck/*"', spark_max_concurrent_batches=2)
    stage.land("stuck/a", '{"n": 0}')
    stage.load("a", {"n": 1})
    stage.load("b", {"n": 2})
    stuck = request_task(stage.target, "unload", loads=tuple(by_names(stage.target, ["stuck/a"])[0].loads))
    remove = ParquetDestination.remove

    def refuse(table, loads):
        if any(load.feed == "stuck" for load in loads):
            raise UnavailableError("No right to delete.")
        remove(table, loads)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ParquetDestination, "remove", refuse)
        assert stage.finish(stage.unload("a")).rows == 1
        assert stage.finish(stage.rebuild()).rows == 1
        assert any("No right to delete." in problem for problem in stage.sweep()["problems"])

    assert (stage.finish(stuck).rows, stage.values("n")) == (1, [2])
    assert not stage.names(stage.stage.processed_bucket, "tables/stuck/")


def test_stored_generations_are_found_across_pages():
    raw = MemoryBucket(CalmWorld(), "raw")
    counts = {"a": 1, "b": 7, "c": 2, "other": 4, "y": 3, "z": 1}
    raw.landed = [load(name=name, minute=minute).file for name, count in counts.items() for minute in range(count)]

    found = stored_generations(raw, ["a", "b", "c", "missing", "y"])

    assert {name: len(files) for name, files in found.items()} == {"a": 1, "b": 7, "c": 2, "missing": 0, "y": 3}
