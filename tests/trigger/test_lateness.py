"""The sweep's watch on feeds that expect files, in virtual time."""

import logging
from dataclasses import replace
from datetime import timedelta

import pytest

from etl_core.config.feed import Feed, FeedFile
from etl_core.errors import OutOfTimeError
from etl_core.model.history import Entry
from etl_core.state.activity import ENDED, EndedIndex
from etl_core.state.ledger import Ledger
from etl_core.state.queue import Ticket
from etl_trigger.scheduler.loop import Scheduler
from etl_trigger.sweep.steps import Sweep
from tests.simulation.runner import MemoryBatches
from tests.simulation.services import MemoryBucket
from tests.simulation.world import InstantWorld
from tests.values import load, stage


class Watched:
    def __init__(self, caplog, **intervals):
        self.world, self._caplog = InstantWorld(), caplog
        self.state = MemoryBucket(self.world, "state")
        self.ledger = Ledger(self.state, self.world)
        self.deploy(**intervals)

    def deploy(self, **intervals):
        feeds = tuple(Feed(name, (f"{name}/*",), expect_every=every) for name, every in intervals.items())
        self.stage = replace(stage(), feed_file=FeedFile(feeds))

    def landed(self, feed, minutes_ago=0):
        one = load(name=f"{feed}/{self.world.seconds}")
        return replace(
            one, feed=feed, file=replace(one.file, landed_at=self.world.now() - timedelta(minutes=minutes_ago))
        )

    def end(self, feed, minutes_ago=0, clock_behind=0):
        now = self.world.now() - timedelta(minutes=clock_behind)
        EndedIndex(self.state).add([Entry(self.landed(feed, minutes_ago), "failed", now)], now)

    def late_after(self, minutes):
        """Each sweep is a new instance's."""
        self.world.sleep(60 * minutes)
        self._caplog.clear()
        scheduler = Scheduler(self.stage, self.ledger, None, MemoryBatches(self.world), express=None)
        Sweep(self.stage, self.ledger, scheduler, MemoryBucket(self.world, "raw"), lambda: None).run()
        return [record.fields["feed"] for record in self._caplog.records if record.fields["event"] == "feed_late"]


@pytest.fixture
def logged(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("lakedrop"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("lakedrop"), "propagate", False)
    return caplog


def test_a_feed_is_late_until_any_file_lands_whatever_becomes_of_it(logged):
    watched = Watched(logged, a="1h", b="2h", c=None)
    assert watched.late_after(59) == []
    assert watched.late_after(2) == ["a"]
    watched.end("a", minutes_ago=600)
    assert watched.late_after(1) == ["a"]
    watched.end("a", clock_behind=5)
    assert watched.late_after(1) == []
    assert watched.late_after(60) == ["a", "b"]
    watched.ledger.queue.add(Ticket(watched.landed("b"), watched.world.now()))
    assert watched.late_after(1) == ["a"]


def test_an_interval_that_a_deploy_adds_counts_from_the_last_file(logged):
    watched = Watched(logged, a="1h", b=None)
    watched.late_after(600)
    watched.end("b")
    watched.late_after(60)
    watched.deploy(a="1h", b="2h")

    assert watched.late_after(59) == ["a"]
    assert watched.late_after(2) == ["a", "b"]


def test_a_long_index_is_read_over_several_sweeps_that_raise_no_false_alarm(logged, monkeypatch):
    watched = Watched(logged, a="1h", b="1h")
    for _ in range(7):
        watched.world.sleep(1800)
        watched.end("a")
    documents = watched.state.documents

    def three_pages_at_most(prefix, **bounds):
        for number, stored in enumerate(documents(prefix, **bounds)):
            if prefix == ENDED and number == 3:
                raise OutOfTimeError
            yield stored

    monkeypatch.setattr(watched.state, "documents", three_pages_at_most)
    assert [watched.late_after(1) for _ in range(3)] == [[], [], ["b"]]


def test_an_idle_sweep_makes_no_more_calls_for_fifty_late_feeds_than_for_one(logged):
    def calls(count):
        watched = Watched(logged, **{f"f{number}": "1h" for number in range(count)})
        watched.late_after(61)
        watched.late_after(1)
        before = watched.world.calls
        assert len(watched.late_after(1)) == count
        return watched.world.calls - before

    assert calls(50) == calls(1) <= calls(0) + 2
