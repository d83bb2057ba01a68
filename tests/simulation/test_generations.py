"""Six generations of one name wait, while another file's batch has the only slot."""

import pytest

from tests.simulation.scenario import Scenario
from tests.simulation.services import BAD, POISON, ROWS

NAME = "input/latest.json"


def six_waiting(contents, crash_at=None, **settings):
    scenario = Scenario(1, spark_max_concurrent_batches=1, slot_wait_seconds=0, engine="spark", **settings)
    scenario.world.faulty, scenario.world.crash_at = False, crash_at
    scenario.land("input/other.json", "other", at=1)
    for number, content in enumerate(contents):
        scenario.land(NAME, content, at=3 + number / 10)
    scenario.finish(0)
    return scenario


def batches(scenario):
    """The contents that each batch ran, in order."""
    ran = {}
    for entry in scenario.ledger_history(NAME).entries:
        if entry.state == "running":
            ran.setdefault(entry.plan_id, []).append(entry.load.file.md5)
    return list(ran.values())


def contents_of(scenario):
    return sorted(row["content"] for row in scenario.rows(scenario.stage.destination) if row["name"] == NAME)


@pytest.mark.parametrize("max_files_per_batch", [1, 20])
def test_with_replace_the_newest_runs_and_the_others_are_superseded_by_it(max_files_per_batch):
    scenario = six_waiting("abcdef", on_overwrite="replace", max_files_per_batch=max_files_per_batch)
    _, newest, *older = scenario.ledger_history(NAME).entries
    assert batches(scenario) == [["f"]]
    assert [entry.superseded_by for entry in older] == [newest.load.id] * 5


def test_with_replace_the_next_newest_runs_when_the_newest_fails():
    scenario = six_waiting([*"abcd", POISON, BAD], on_overwrite="replace", max_attempts=2)
    assert batches(scenario) == [[BAD], [POISON], [POISON], ["d"]]
    assert contents_of(scenario) == ["d"] * ROWS


@pytest.mark.parametrize("use_catalog", [False, True])
def test_with_append_they_share_a_batch_but_never_two_with_the_same_bytes(use_catalog):
    contents = ["a", "b", "a", BAD, BAD, "c"]
    scenario = six_waiting(contents, on_overwrite="append", max_files_per_batch=20, use_catalog=use_catalog)
    assert batches(scenario) == [["a", "b", BAD, "c"], [BAD]]
    assert contents_of(scenario) == sorted("abc" * ROWS)


def test_a_generation_that_kills_the_shared_batch_fails_alone():
    scenario = six_waiting([*"ab", POISON, *"cde"], on_overwrite="append", max_files_per_batch=20, max_attempts=2)
    assert contents_of(scenario) == sorted("abcde" * ROWS)


@pytest.mark.interop
def test_a_crash_at_any_call_of_a_shared_batch_changes_nothing():
    settings = {"on_overwrite": "append", "max_files_per_batch": 20, "use_catalog": False}
    calls = six_waiting("aba", **settings).world.calls
    for call in range(1, calls + 1):
        assert contents_of(six_waiting("aba", (call, "after"), **settings)) == sorted("ab" * ROWS), call
