from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

import pytest

from etl_core.model.loads import Failed, Manifest, Staged
from etl_core.state.plans import Plans
from etl_core.state.sweep_record import last_sweep
from etl_local.server.faults import CPU_QUOTA_MESSAGE
from etl_trigger.sweep.steps import SWEEP_SECONDS
from tests.stages import Stepped, wait_until
from tests.values import NOON


def only_load(stepped):
    (ticket,) = stepped.ledger.queue
    return ticket.load


def fail_batches(stepped, times, state="FAILED", message="The zone was lost"):
    for _ in range(times):
        stepped.cloud.batches.end(stepped.await_batch(), state, message)
    stepped.sweep()


@pytest.mark.parametrize("state", ["FAILED", "CANCELLED", "SUCCEEDED"])
def test_a_batch_that_ends_without_a_manifest_is_retried_up_to_the_limit(cloud, state):
    stepped = Stepped(cloud, max_attempts=2)
    stepped.land("input/a.json", "{}")
    fail_batches(stepped, 2, state)

    (report,) = stepped.reports()
    assert (report.state, report.attempts) == ("failed", 2)
    assert "The zone was lost" in report.error
    assert "lakedrop replay --failed" in report.error
    assert len(cloud.batches.resources()) == 2


def test_a_retry_waits_for_its_backoff_while_other_files_start(cloud):
    stepped = Stepped(cloud, retry_backoff_seconds=900)
    stepped.land("input/a.json", "{}")
    fail_batches(stepped, 1)
    stepped.land("input/b.json", "{}")
    assert stepped.states() == ["queued", "running"]


def test_a_file_held_up_by_quota_stays_queued_and_says_why(cloud):
    stepped = Stepped(cloud, max_attempts=1)
    stepped.land("input/a.json", "{}")
    fail_batches(stepped, 1, message=CPU_QUOTA_MESSAGE)
    batch_id = stepped.await_batch()
    stepped.change(retry_backoff_seconds=900)
    cloud.batches.end(batch_id, "FAILED", CPU_QUOTA_MESSAGE)

    assert stepped.sweep()["queued"] == 1
    (report,) = stepped.reports()
    assert (report.state, report.attempts) == ("queued", 2)
    assert "Insufficient 'CPUS' quota" in report.error


@pytest.mark.parametrize(("status", "after"), [(429, False), (503, False), (503, True)])
def test_a_create_with_no_clear_answer_is_repeated_and_makes_one_batch(cloud, status, after):
    stepped = Stepped(cloud)
    cloud.faults.fail("dataproc.batches.create", status, after=after)
    assert stepped.land("input/a.json", "{}").status_code == 202
    assert stepped.states() == ["queued"]

    stepped.sweep()
    assert [(report.state, report.attempts) for report in stepped.reports()] == [("running", 1)]
    assert len(cloud.batches.resources()) == 1


@pytest.mark.parametrize("status", [400, 403])
def test_a_refused_batch_frees_its_slot_and_leaves_the_file_queued(cloud, status):
    stepped = Stepped(cloud, spark_max_concurrent_batches=1, max_attempts=1)
    cloud.faults.fail("dataproc.batches.create", status, message="User not authorized to act as service account")
    assert stepped.land("input/a.json", "{}").status_code == 202
    (report,) = stepped.reports()
    assert report.state == "queued"
    assert "not authorized" in report.error

    stepped.await_batch()
    assert stepped.states() == ["running"]


def test_a_vanished_batch_keeps_its_slot_for_a_while_and_is_then_retried(cloud, monkeypatch):
    stepped = Stepped(cloud)
    first = stepped.land("input/a.json", "{}").json["batch_id"]
    cloud.batches.vanish(first)
    stepped.sweep()
    assert stepped.alive() == []

    monkeypatch.setattr("etl_trigger.scheduler.batch_runner._TIME_TO_APPEAR", timedelta(0))
    assert stepped.await_batch() != first


def test_bad_data_fails_at_once_with_the_jobs_message_whatever_the_batch_says(cloud):
    stepped = Stepped(cloud)
    batch_id = stepped.land("input/a.json", "{").json["batch_id"]
    stepped.ledger.commit(Manifest(only_load(stepped), "run", NOON, failed=Failed("cut off at byte 1")))
    cloud.batches.end(batch_id, "FAILED", CPU_QUOTA_MESSAGE)
    stepped.sweep()
    assert [(r.state, r.attempts, r.error) for r in stepped.reports()] == [("failed", 1, "cut off at byte 1")]


def test_a_committed_load_is_never_given_up_and_keeps_its_staging(cloud):
    stepped = Stepped(cloud, max_attempts=1)
    stepped.land("input/a.json", "{}")
    load = only_load(stepped)
    stepped.ledger.state.write(f"{load.staging}run/part", "rows")
    stepped.ledger.commit(Manifest(load, "run", NOON, Staged(stepped.ledger.progress(load).last.counts)))
    fail_batches(stepped, 2)
    assert stepped.states() != ["failed"]
    assert stepped.names(stepped.stage.state_bucket, "staging/") == [f"{load.staging}run/part"]


def test_staging_is_removed_once_its_load_has_ended(cloud):
    stepped = Stepped(cloud, max_attempts=1)
    stepped.land("input/a.json", "{}")
    stepped.ledger.state.write(f"{only_load(stepped).staging}run/part", "rows")
    fail_batches(stepped, 1)
    assert stepped.names(stepped.stage.state_bucket, "staging/") == []


def test_files_without_an_event_are_found_but_not_those_older_than_the_stage(cloud, tmp_path, monkeypatch):
    monkeypatch.setattr("etl_core.gcp.storage._PAGE", 2)
    monkeypatch.setattr("etl_trigger.sweep.raw_scan._TIME_PER_SWEEP", timedelta(0))
    stepped = Stepped(cloud)
    (tmp_path / "old").write_text("{}")
    cloud.land(stepped.stage.raw_bucket, "input/0.json", tmp_path / "old", created=datetime(2020, 1, 1, tzinfo=UTC))
    landed = [stepped.upload(f"input/{name}.json", text) for name, text in ("a1", "a2", "a3", "b4", "c5")]
    stepped.upload("input/notes.txt", "")

    assert stepped.sweep()["scan"]["cursor"] == "input/a.json"
    wait_until(lambda: stepped.sweep() and last_sweep(stepped.ledger.state).scan.cursor is None)
    assert {(r.name, r.generation) for r in stepped.reports()} == {(e["name"], e["generation"]) for e in landed}


def test_a_batch_takes_many_files_up_to_its_count_and_byte_budgets(cloud):
    stepped = Stepped(cloud, max_files_per_batch=3, max_bytes_per_batch=100, spark_max_concurrent_batches=9)
    for name, size in zip("abcdefg", [1, 1, 1, 60, 60, 500, 1], strict=True):
        stepped.upload(f"input/{name}.json", " " * size)
    stepped.sweep()

    batches = {}
    for report in stepped.reports():
        batches[report.batch_id] = batches.get(report.batch_id, "") + report.name[6]
    assert sorted(batches.values()) == ["abc", "d", "e", "f", "g"]


def test_a_step_that_fails_is_reported_and_the_others_still_run(cloud):
    stepped = Stepped(cloud)
    stepped.upload("input/a.json", "{}")
    cloud.faults.fail("dataproc.batches.list", 403, message="Permission denied")
    answer = stepped.sweep()
    assert answer["queued"] == 1
    assert "Permission denied" in last_sweep(stepped.ledger.state).problems[0]


def test_a_sweep_whose_every_step_uses_its_whole_time_still_ends_within_280_seconds(cloud, monkeypatch):
    budgets = []
    monkeypatch.setattr("etl_trigger.sweep.steps.deadline", lambda seconds: budgets.append(seconds) or nullcontext())
    Stepped(cloud).sweep()
    assert 0 < sum(budgets) <= SWEEP_SECONDS <= 280


def test_a_plan_and_its_marks_are_deleted_once_its_slot_has_moved_on(cloud):
    stepped = Stepped(cloud, spark_max_concurrent_batches=1)
    for name in "abc":
        stepped.land(f"input/{name}.json", "{}")
    stepped.drain()

    (slot,) = Plans(stepped.ledger.state).slots().values()
    kept = [f"plans/{slot.plan.id}{suffix}" for suffix in (".json", "/accepted", "/ended")]
    assert stepped.names(stepped.stage.state_bucket, "plans/") == kept
