"""The messages on a stage's topic, as a subscriber gets them."""

import re
import threading
from dataclasses import replace
from datetime import date, timedelta

from etl_core.model.history import Entry
from etl_core.model.loads import Counts, Manifest, Staged, StagedObject
from etl_core.model.tasks import Task
from etl_core.state.outbox import MESSAGES
from etl_trigger.outbox.topic import Topic, publisher
from tests import stages
from tests.programs import ROOT
from tests.stages import Stepped, json_lines, wait_until
from tests.subscriber import Subscriber
from tests.values import NOON, load

FEEDS = """
[feeds.orders]
files = "orders/*"
on_overwrite = "replace"
partition_by = "at"
columns.at = "date"
"""
PUBLISH, TO_GOOGLE = "pubsub.topics.publish", "datalineage.processOpenLineageRunEvent"
DOC = (ROOT / "docs/operating/signals.md").read_text()


def finish(stage, name, text):
    stage.land(name, text)
    stage.drain()
    wait_until(lambda: stage.sweep() and not any(stage.ledger.queue))


def run_task(stage, kind, **details):
    task = Task.new(kind, stage.ledger.clock.now(), **details)
    stage.ledger.tasks.request(task)
    wait_until(lambda: stage.drain() or stage.ledger.tasks.outcome(task.id))
    return task


def picked(message, keys):
    return [message[key] for key in keys.split()]


def test_each_load_rebuild_and_unload_that_ends_is_one_message(cloud):
    stage = Stepped(cloud, feeds=FEEDS)
    everything = Subscriber(stage)
    documented = Subscriber(stage, re.search(r"--message-filter='(.*)'", DOC)[1])

    finish(stage, "orders/é.json", json_lines({"at": "2026-03-02", "n": 1}, {"n": 2}))
    (first,), (report,) = everything.pull(), stage.reports()
    assert first["attributes"] == {
        "id": report.load_id,
        "kind": "load",
        "stage": "local",
        "feed": "orders",
        "file": "orders/é.json",
        "state": "loaded",
        "changed": "true",
        "new_columns": "true",
        "widened_columns": "false",
    }
    assert first["counts"] == {"records": 2, "rows": 2, "rejected": 0, "rescued": 0, "erased": 0, "expired": 0}
    assert picked(first, "partition_column partitions finished_at") == ["at", [None, "2026-03-02"], report.finished_at]
    assert "n" in first["new_columns"]

    later = json_lines({"at": "2026-03-05", "note": "x"})
    for name, text in [("orders/é.json", later), ("orders/é.json", later), ("orders/bad.json", "{oops")]:
        finish(stage, name, text)
    finish(stage, "input/a.json", json_lines({"n": 1}))
    second, duplicate, failed, plain = everything.pull()
    assert picked(second, "replaces new_columns") == [[first["id"]], ["note"]]
    assert second["partitions"] == [None, "2026-03-02", "2026-03-05"]
    assert picked(duplicate, "state changed duplicate_of partitions") == ["loaded", False, second["id"], []]
    assert picked(failed, "state changed") == ["failed", False]
    assert "orders/bad.json" in failed["error"]
    assert picked(plain, "feed partition_column partitions") == ["etl_output", "_landed_at", [plain["landed_at"][:10]]]

    rebuild = run_task(stage, "rebuild", feed=stage.stage.feeds["orders"])
    loads = tuple(progress.load for progress in stage.ledger.history("orders/é.json").latest())
    unload = run_task(stage, "unload", loads=loads)
    rebuilt, unloaded = everything.pull()
    assert picked(rebuilt, "id kind feed state changed") == [rebuild.id, "rebuild", "orders", "done", True]
    assert picked(unloaded, "id kind feed file") == [unload.id, "unload", "orders", "orders/é.json"]
    assert rebuilt["counts"] == unloaded["counts"] == {"files": 1, "rows": 1}

    assert documented.pull() == [first, second, rebuilt, unloaded]
    assert [key for key in {*first, *unloaded} - {"attributes"} if f"`{key}`" not in DOC] == []


def test_messages_wait_in_the_outbox_while_the_topic_is_down_and_lineage_goes_on(cloud):
    stage = Stepped(cloud)
    # Pub/Sub takes each message, and its answer is lost.
    cloud.faults.fail(PUBLISH, 403, times=None, after=True)
    finish(stage, "input/a.json", "{}")

    (problem,) = stage.sweep()["problems"]
    assert re.match(f"Messages are waiting in gs://.*/{MESSAGES}.* Apply the stage's Terraform", problem)
    assert cloud.data_lineage.messages(after="")

    cloud.faults.clear()
    wait_until(lambda: not stage.sweep()["problems"] and not stage.names(stage.stage.state_bucket, "outbox/"))
    first, *repeats = Subscriber(stage).pull()
    assert first["id"] == stage.reports()[0].load_id
    assert repeats == [first] * len(repeats) != []


def test_a_receiver_of_lineage_that_hangs_holds_no_message_back(cloud, monkeypatch):
    stage = Stepped(cloud)
    cloud.faults.fail(PUBLISH, 503, times=None)
    cloud.faults.fail(TO_GOOGLE, 503, times=None)
    finish(stage, "input/a.json", "{}")
    cloud.faults.clear()
    subscriber, answer = Subscriber(stage), threading.Event()

    def hang(method):
        if method == TO_GOOGLE:
            answer.wait(30)

    monkeypatch.setattr(cloud.faults, "take_failure", hang)

    sweep = threading.Thread(target=stage.sweep)
    sweep.start()
    try:
        assert [message["file"] for message in wait_until(subscriber.pull, 10)] == ["input/a.json"]
        assert sweep.is_alive()
    finally:
        answer.set()
        sweep.join()


def test_the_largest_loads_keep_to_the_limits_of_pubsub(cloud):
    stage = Stepped(cloud)
    days = tuple(str(date(1, 1, 1) + timedelta(number)) for number in range(1001))
    staged = Staged(Counts(1, 1), (StagedObject("part", 1, days),), partition_column="at")
    loads = [load(name="\x01é" * 341 + "x", generation=number + 1) for number in range(11)]
    for one in loads:
        stage.ledger.commit(Manifest(one, "run", NOON, staged))
    huge = {
        "reason": "\U0001f600" * 10**6,
        "new_columns": ("\U0001f600" * 10**4,) * 50,
        "supersedes": ("0" * 32,) * 10**5,
    }

    topic = Topic(stage.stage, stage.ledger, publisher(stage.stage, cloud.google))
    topic.announce([Entry(one, "loaded", NOON, counts=staged.counts, **huge) for one in loads])

    messages = Subscriber(stage).pull()
    assert sorted(message["id"] for message in messages) == sorted(one.id for one in loads)
    assert {(message["attributes"]["file"], message["partitions"]) for message in messages} == {
        (loads[0].file.name, None)
    }


def test_a_stage_whose_terraform_has_no_topic_yet_works_as_before(cloud, monkeypatch):
    local_stage = stages.local_stage
    monkeypatch.setattr(stages, "local_stage", lambda *given: replace(local_stage(*given), topic=""))
    stage = Stepped(cloud)
    finish(stage, "input/a.json", "{}")
    run_task(stage, "rebuild")

    wait_until(lambda: not stage.sweep()["problems"] and not stage.names(stage.stage.state_bucket, MESSAGES))
    assert cloud.calls["pubsub"] == 0
