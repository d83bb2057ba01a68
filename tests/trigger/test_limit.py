import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from etl_local.google.cloud_run import Trigger
from etl_trigger.scheduler.dataproc import batch_request
from tests.stages import Installed, Stepped, event_headers, wait_until


def land_many(stepped, count):
    return [stepped.land(f"input/{number}.json", "{}").status_code for number in range(count)]


def stray_batches(stepped, count, state):
    """Batches of this stage that no slot knows of."""
    client = stepped.cloud.google.dataproc(stepped.stage.region)
    for number in range(count):
        client.create_batch(batch_request(stepped.stage, f"{state}{number}".lower(), f"stray-{state}-{number}".lower()))
        if state != "PENDING":
            stepped.cloud.batches.end(f"stray-{state}-{number}".lower(), state)


def test_files_beyond_the_limit_wait_in_the_queue_even_when_listings_lag(cloud):
    stepped = Stepped(cloud)
    cloud.faults.listing_lag_seconds = 3600
    assert land_many(stepped, 5) == [200, 200, 200, 202, 202]
    assert stepped.states() == ["running"] * 3 + ["queued"] * 2
    assert stepped.sweep().items() >= {("queued", 2), ("running", 3)}
    assert cloud.batches.peak == 3


def test_every_unfinished_state_in_the_listing_counts(cloud):
    stepped = Stepped(cloud)
    for state in ("PENDING", "RUNNING", "CANCELLING"):
        stray_batches(stepped, 1, state)
    assert land_many(stepped, 1) == [202]

    cloud.batches.end("stray-cancelling-0", "CANCELLED")
    stepped.sweep()
    assert stepped.states() == ["running"]


def test_every_page_of_the_listing_counts(cloud, monkeypatch):
    monkeypatch.setattr("etl_trigger.scheduler.dataproc._PAGE", 1)
    stepped = Stepped(cloud)
    stray_batches(stepped, 3, "PENDING")
    assert land_many(stepped, 1) == [202]


def test_one_request_waits_for_a_slot_and_the_others_answer_at_once(cloud):
    stepped = Stepped(cloud, spark_max_concurrent_batches=1, slot_wait_seconds=60, retry_backoff_seconds=900)
    first = stepped.land("input/first.json", "{}").json["batch_id"]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(stepped.land, "input/second.json", "{}")
        wait_until(lambda: cloud.calls["dataproc.batches.get"] > 0)
        assert stepped.land("input/third.json", "{}").status_code == 202
        assert not waiting.done()
        cloud.batches.end(first, "FAILED")
        assert waiting.result().json["status"] == "running"


def test_a_request_stops_waiting_at_its_deadline(cloud):
    stepped = Stepped(cloud, spark_max_concurrent_batches=1, slot_wait_seconds=1)
    assert land_many(stepped, 2) == [200, 202]


def test_the_limit_can_be_raised_and_lowered_while_batches_run(cloud):
    stepped = Stepped(cloud, spark_max_concurrent_batches=2, retry_backoff_seconds=900)
    land_many(stepped, 6)
    stepped.change(spark_max_concurrent_batches=4)
    stepped.sweep()
    running = stepped.alive()
    assert len(running) == 4

    stepped.change(spark_max_concurrent_batches=1)
    time.sleep(1)  # The slots' rest must not be what keeps them empty.
    for batch_id in running[:3]:
        cloud.batches.end(batch_id, "FAILED")
    stepped.sweep()
    assert stepped.alive() == running[3:]

    cloud.batches.end(running[3], "FAILED")
    stepped.await_batch()
    assert len(stepped.alive()) == 1


@pytest.mark.parametrize("count", [100, pytest.param(2000, marks=pytest.mark.interop)])
def test_a_burst_at_four_processes_is_recorded_once_within_the_limit(cloud, tmp_path, count):
    cloud.faults.hold_batches = True
    cloud.faults.listing_lag_seconds = 3600
    cloud.faults.throttle_object_writes = True
    installed = Installed(cloud, slot_wait_seconds=3)
    events = [installed.upload(f"input/{number}.json", "{}") for number in range(count)]
    with ExitStack() as stack, ThreadPoolExecutor(32) as pool:
        environment = installed.stage.environment()
        triggers = [stack.enter_context(Trigger(cloud.endpoint, environment, tmp_path / f"{n}.log")) for n in range(4)]

        def post(numbered):
            return triggers[numbered[0] % 4].post("/", json.dumps(numbered[1]).encode(), event_headers())[0]

        statuses = set(pool.map(post, enumerate(events + events[::10])))

    assert statuses <= {200, 202}
    assert cloud.batches.peak == 3
    assert sorted(ticket.load.file.name for ticket in installed.ledger.queue) == sorted(e["name"] for e in events)
    assert sorted(installed.states()) == ["queued"] * (count - 3) + ["running"] * 3
