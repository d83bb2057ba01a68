"""A file grows and is sent again, among crashes, lost events, replays, unloads and rebuilds."""

import os
from itertools import accumulate

import pytest

from etl_core.model.loads import Load
from tests.simulation.repairs import FAULTY_SECONDS, RepairScenario
from tests.simulation.services import LOG

FIRST, _, LAST = os.environ.get("SIMULATION_SEEDS", "0-19").partition("-")
NAME = "input/log.json"


class Growth(RepairScenario):
    def run(self):
        world = self.world

        def at_random(work):
            world.spawn(lambda: self._spawn(work), world.random.uniform(0, FAULTY_SECONDS - 1))

        times = sorted(world.random.uniform(0, world.random.choice([5, 600])) for _ in range(6))
        for at, length in zip(times, accumulate(world.random.choice([0, 1, 2]) for _ in times), strict=True):
            self.land(NAME, f"{LOG}{length + 1}", at)
        for repair in (self.rebuild, self._replay, self._unload_one, self._unload_one):
            if world.chance(0.5):
                at_random(repair)
        self.finish(FAULTY_SECONDS)

    def _unload_one(self):
        for file in self.world.random.sample(self.raw.landed, min(1, len(self.raw.landed))):
            self._request("unload", loads=(Load.into(self.stage.default_feed, file),))

    def check(self):
        history = self.ledger_history(NAME)
        ends = [each.last for each in history.latest() if not history.unloaded(each.load.file.generation)]
        found = sorted(row["record"] for row in self.rows(self.stage.destination))
        lengths = [int(end.load.file.md5.removeprefix(LOG)) for end in ends if end.state == "loaded"]
        assert len(found) == len(set(found))
        # A file that was given up after many crashes cannot take over the records of an unloaded one.
        if all(end.state == "loaded" for end in ends):
            assert found == list(range(max(lengths, default=0)))


@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_each_record_is_in_the_table_once(seed):
    Growth(seed, on_overwrite="append").run()
