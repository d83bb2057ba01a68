"""Set SIMULATION_SEEDS to run other seeds than the usual ones."""

import os

import pytest

from tests.simulation.changed_rules import ChangedRulesScenario
from tests.simulation.test_repairs import _quiet_with_early_checkpoints  # noqa: F401

FIRST, _, LAST = os.environ.get("SIMULATION_SEEDS", "0-7").partition("-")


@pytest.mark.timeout(0)
def test_under_random_faults_no_table_mixes_rules_and_no_rebuild_loses_rows():
    carried = asked_for = 0
    for seed in range(int(FIRST), int(LAST or FIRST) + 1):
        try:
            (scenario := ChangedRulesScenario(seed)).play()
        except Exception as error:
            raise AssertionError(f"SIMULATION_SEEDS={seed} fails: {error!r}") from error
        carried += len(scenario.carried)
        asked_for += sum(task.is_required for task in scenario.tasks)
    assert (carried and asked_for) or "SIMULATION_SEEDS" in os.environ
