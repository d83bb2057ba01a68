"""A name that has been overwritten each minute for a day, with costs counted in calls and in documents listed."""

from collections import Counter

import pytest

from etl_core.config.settings import Settings
from etl_core.model.history import Entry
from etl_core.model.loads import Counts, Manifest, Staged
from etl_core.state.ledger import Ledger
from etl_core.state.queue import Ticket
from etl_trigger.scheduler.loop import Scheduler
from etl_trigger.scheduler.picker import Offer, pick
from etl_trigger.scheduler.runner import Room
from tests.simulation.runner import MemoryBatches
from tests.simulation.services import MemoryBucket
from tests.simulation.world import InstantWorld
from tests.values import NOON, load, stage

NAME = "input/a.json"


class CountingBucket(MemoryBucket):
    def __init__(self, world):
        super().__init__(world, "state")
        self.listed = Counter()

    def documents(self, prefix, **bounds):
        found = list(super().documents(prefix, **bounds))
        self.listed["tickets" if prefix == "queue/" else "documents"] += len(found)
        self.listed["bytes"] += sum(len(stored.text) for stored in found)
        return iter(found)


class Overwritten:
    def __init__(self, times, **settings):
        self.world = InstantWorld()
        # Every call takes the same time, so that what is cached for a while is read equally often.
        self.world.random.uniform = lambda low, high: low
        self.state = CountingBucket(self.world)
        self.ledger = Ledger(self.state, self.world)
        self.stage = stage(Settings(**settings))
        self.runner = MemoryBatches(self.world)
        self.scheduler = Scheduler(self.stage, self.ledger, None, self.runner, express=None)
        replaced = ()
        for minute in range(times):
            one = generation(minute)
            self.ledger.append(Entry(one, "running", NOON, supersedes=replaced), 2 * minute)
            self.ledger.append(Entry(one, "loaded", NOON, supersedes=replaced), 2 * minute + 1)
            replaced = (one.id,) if self.stage.settings.on_overwrite == "replace" else ()

    def index(self):
        for _ in range(12):
            self.ledger.journal(NAME).checkpoint_if_due()

    def cost(self, work):
        self.state.listed.clear()
        before = self.world.calls
        work()
        return Counter(self.state.listed, calls=self.world.calls - before)

    def load(self, one):
        assert self.ledger.record([one.file], self.stage.default_feed)
        (running,) = self.scheduler.fill_slots().loads
        self.ledger.journal(NAME).history_for(running, replacing=False)
        self.ledger.finish(Manifest(one, "run", NOON, Staged(Counts())), "off")
        self.runner.end(self.runner.living()[0], "SUCCEEDED", "")
        self.world.sleep(2)
        self.scheduler.fill_slots()
        assert not self.state.under("queue/")


def generation(minute, **changes):
    return load(f"content {minute}", minute=minute, generation=10_000 + minute, **changes)


@pytest.mark.parametrize("on_overwrite", ["append", "replace"])
def test_one_load_costs_no_more_after_1440_generations_than_after_48(on_overwrite):
    def cost_after(times):
        name = Overwritten(times, on_overwrite=on_overwrite)
        name.index()
        return name.cost(lambda: name.load(generation(times)))

    short, long = cost_after(48), cost_after(1440)
    assert (long["calls"], long["documents"]) == (short["calls"], short["documents"])
    assert long["bytes"] < 1.05 * short["bytes"]


@pytest.mark.parametrize("indexed", [True, False])
def test_the_replay_of_1440_generations_holds_up_no_new_file(indexed):
    name = Overwritten(1440, spark_max_concurrent_batches=2)
    if indexed:
        name.index()
    for minute in range(1440):
        name.ledger.queue.add(Ticket(generation(minute, epoch=1), NOON, files_per_batch=10))

    def dispatch():
        return Counter(one.file.name for one in name.scheduler.fill_slots().loads)

    cost = name.cost(dispatch)
    assert cost["calls"] < 40
    assert cost["documents"] < (60 if indexed else 3000)

    name.ledger.record([load(name="input/new.json", minute=2000).file], name.stage.default_feed)
    assert name.cost(dispatch)["calls"] < 15
    assert dispatch() == {NAME: 10, "input/new.json": 1}


def test_a_pick_writes_nothing_even_for_loads_that_need_no_batch():
    name = Overwritten(1)
    name.ledger.record([load("content 0", minute=5).file], name.stage.default_feed)
    before = dict(name.state.objects)
    (skipped,) = (
        pick(name.ledger, name.stage, Offer(name.ledger.queue), Room("spark", 100)).skips[NAME].entries.values()
    )
    assert skipped.duplicate_of == generation(0).id
    assert name.state.objects == before
