"""Set SIMULATION_SEEDS to run other seeds than the usual ones."""

import logging
import os

import pytest

from etl_core.config.feed import DESTINATION_NAMES
from tests.simulation.rewrites import RewriteScenario, real_engine

FIRST, _, LAST = os.environ.get("SIMULATION_SEEDS", "0-3").partition("-")


@pytest.fixture(autouse=True)
def _quiet_with_real_reading(monkeypatch):
    monkeypatch.setattr("tests.simulation.scenario.MemoryEngine", real_engine)
    logging.disable(logging.CRITICAL)
    yield
    logging.disable(logging.NOTSET)


@pytest.mark.parametrize("destination", DESTINATION_NAMES)
@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_under_random_faults_every_value_is_converted_once_and_the_table_has_one_schema(monkeypatch, seed, destination):
    if seed % 2:
        # As for a table that is too large for a load to rewrite by itself.
        monkeypatch.setattr("etl_loader.rewrite_requests._FEW_FILES", 0)
    RewriteScenario(seed, destination).play()


def test_it_notices_when_strings_that_have_become_json_are_taken_for_converted(monkeypatch):
    monkeypatch.setattr("etl_loader.rewrite_requests._FEW_FILES", 0)
    monkeypatch.setattr("etl_loader.destinations.changes.Reshape.shows_in_types", True)
    scenario = RewriteScenario(0, "parquet")
    scenario.world.faulty = False

    with pytest.raises(AssertionError, match="exactly once"):
        scenario.play()
