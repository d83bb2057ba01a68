"""The comparison with the raw bucket, over many sweeps, on a clock that each round of calls moves by a second."""

from dataclasses import replace
from datetime import timedelta

import pytest

from etl_core.config.settings import Settings
from etl_core.model.loads import SourceFile
from etl_core.state.documents import decode, encode
from etl_core.state.ledger import Ledger
from etl_core.state.sweep_record import Scan
from etl_trigger.sweep.raw_scan import due_scan, reconcile
from tests.simulation.services import MemoryBucket
from tests.values import NOON, stage

STAGE = stage(Settings())
LONG_AGO = NOON - timedelta(days=30)


class Bucket(MemoryBucket):
    """Its own world: calls take effect at once."""

    page_size = 10

    def __init__(self):
        super().__init__(self, "bucket")
        self.time = NOON

    def now(self):
        return self.time

    def call(self, effect):
        return effect()

    def write(self, name, text):
        self.objects[name] = text
        return True

    def documents(self, prefix, **_):
        return iter(())

    def each(self, work, items):
        self.time += timedelta(seconds=1)
        return [work(item) for item in items]

    def land(self, names, at):
        self.landed += [SourceFile("raw", name, len(self.landed) + n, 1, at, name) for n, name in enumerate(names)]

    def finish(self, scan):
        """Returns the finished pass and how many sweeps it took. The position is stored between them."""
        for sweeps in range(1, 100):
            *_, position = reconcile(scan, self, Ledger(self, self), STAGE)
            scan = decode(Scan, encode(position), "the scan")
            if scan.cursor is None:
                return scan, sweeps
        pytest.fail("the pass never ended")


@pytest.fixture
def bucket(monkeypatch):
    monkeypatch.setattr("etl_trigger.sweep.raw_scan._NAMES_PER_RANGE", 60)
    monkeypatch.setattr("etl_trigger.sweep.raw_scan._JOURNALS_PER_STEP", 3)
    return Bucket()


def names(numbers):
    return [f"input/{number:04}.json" for number in numbers]


def test_a_later_pass_lists_ranges_side_by_side_and_still_finds_every_file(bucket):
    bucket.land([*names(range(2000)), "input0.json"], LONG_AGO)
    first, alone = bucket.finish(Scan(NOON, since=NOON))
    assert not bucket.objects

    lost = {*names(range(0, 2000, 199)), *names(range(700, 720)), *first.boundaries[:3]}
    bucket.land(sorted(lost), bucket.time)
    _, side_by_side = bucket.finish(due_scan(first, NOON + timedelta(hours=1), None, STAGE))
    assert len(bucket.objects) == len(lost)
    assert side_by_side * 2 < alone


def test_a_name_with_more_versions_than_one_sweep_can_list_does_not_stop_the_pass(bucket):
    bucket.land(["input/latest.json"] * 1000, LONG_AGO)
    bucket.land(["input/latest.json", "input/z.json"], NOON)
    _, sweeps = bucket.finish(Scan(NOON, since=NOON))
    assert (len(bucket.objects), sweeps > 1) == (2, True)


def test_a_release_that_knows_only_the_cursor_skips_nothing(bucket):
    bucket.land(names(range(300)), NOON)
    *_, position = reconcile(
        Scan(NOON, NOON, boundaries=tuple(names([100, 200]))), bucket, Ledger(bucket, bucket), STAGE
    )
    assert 0 < len(bucket.objects) < 300
    bucket.finish(replace(position, ranges=(), boundaries=()))
    assert len(bucket.objects) == 300
