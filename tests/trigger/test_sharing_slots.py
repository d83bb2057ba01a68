"""Feeds share the slots and the sweep. No batch here does any work."""

from dataclasses import replace

import pytest

from etl_core.config.feed import Feed, FeedFile
from etl_core.config.settings import Settings
from etl_core.model.loads import Counts, Manifest, Staged
from etl_core.state.ledger import Ledger
from etl_trigger.scheduler.loop import Scheduler
from etl_trigger.sweep.steps import Sweep
from tests.simulation.runner import MemoryBatches
from tests.simulation.services import MemoryBucket
from tests.simulation.world import InstantWorld
from tests.values import NOON, load, stage


class Shared:
    def __init__(self, names, engine="spark", **settings):
        self.world = InstantWorld()
        feeds = tuple(Feed(name, (f"{name}/*",), engine=engine) for name in names)
        self.stage = replace(stage(Settings(**settings)), feed_file=FeedFile(feeds), express_url="https://express.test")
        self.raw, self.ledger = MemoryBucket(self.world, "raw"), Ledger(MemoryBucket(self.world, "state"), self.world)
        self.runner = MemoryBatches(self.world)
        self.scheduler = Scheduler(self.stage, self.ledger, None, self.runner, express=None)

    def land(self, feed, count):
        for number in range(count):
            self.world.sleep(1)
            self.ledger.record([load(name=f"{feed}/{number}").file], self.stage.feeds[feed])

    def running(self):
        """The feed of each file, for each batch."""
        self.world.sleep(2)
        plans = self.scheduler.fill_slots().plans
        return sorted([claim.ticket.load.feed for claim in plan.claims] for plan in plans)

    def finish_batches(self):
        for running in self.scheduler.fill_slots().loads:
            self.ledger.finish(Manifest(running, "run", NOON, Staged(Counts())), "off")
        for batch in self.runner.living():
            self.runner.end(batch, "SUCCEEDED", "")


def test_a_batch_takes_the_files_of_one_feed():
    shared = Shared("ab", max_files_per_batch=10, spark_max_concurrent_batches=5)
    for count in (1, 2):
        shared.land("a", count)
        shared.land("b", count)
    assert shared.running() == [["a", "a"], ["b", "b"]]


def test_feeds_take_turns_at_one_slot_whatever_the_backlog():
    shared = Shared("abc", spark_max_concurrent_batches=1)
    for feed, count in {"a": 100, "b": 2, "c": 1}.items():
        shared.land(feed, count)
    turns = ""
    for _ in range(7):
        ((feed,),) = shared.running()
        turns += feed
        shared.finish_batches()
    assert turns == "abcabaa"


def test_a_feed_whose_batches_hang_leaves_a_slot_to_the_others():
    shared = Shared("ab", spark_max_concurrent_batches=3)
    shared.land("a", 20)
    assert shared.running() == [["a"], ["a"]]
    shared.land("b", 1)
    assert shared.running() == [["a"], ["a"], ["b"]]


@pytest.mark.parametrize("minutes_apart", [1, 120], ids=["between scans", "with a scan"])
def test_an_idle_sweep_makes_as_many_calls_with_200_feeds_as_with_one(minutes_apart):
    def calls(count):
        shared = Shared([f"feed_{number}" for number in range(count)], engine="auto")
        sweep = Sweep(shared.stage, shared.ledger, shared.scheduler, shared.raw, lambda: None)
        for _ in range(3):
            shared.world.sleep(60 * minutes_apart)
            before = shared.world.calls
            assert not sweep.run().problems
        return shared.world.calls - before

    assert calls(200) == calls(1)
