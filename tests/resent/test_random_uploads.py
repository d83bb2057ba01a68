"""Whatever is uploaded and repaired, the table has each record of the uploads that were not unloaded, once."""

import os
from random import Random

import pytest

from tests.repair.stage import orders
from tests.resent.uploads import ENVELOPE, LAYOUTS, NAME, PACKINGS, text

FIRST, _, LAST = os.environ.get("SIMULATION_SEEDS", "0-3").partition("-")


@pytest.mark.interop
@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_each_record_is_in_the_table_once(open_stage, seed):
    random = Random(seed)
    layout, loses_files = random.choice(list(LAYOUTS)), seed % 2
    feeds = orders(("parquet", "bigquery", "iceberg")[seed % 3], ENVELOPE * (layout == "envelope"))
    stage = open_stage(feeds=feeds, max_files_per_batch=20, spark_max_concurrent_batches=1)
    # Two files take turns under the name, and each only grows.
    sizes, records, unloaded, gone, steps = {0: 1, 1000: 1}, {}, set(), set(), []

    def upload():
        first = random.choice([0, 0, 0, 1000])
        sizes[first] += random.choice([0, 1, 5])
        numbers = range(first, first + sizes[first])
        event = stage.upload(NAME, random.choice(PACKINGS)(text(numbers, layout)))
        records[int(event["generation"])] = numbers
        return event

    for _ in range(9):
        action = random.choice(["send", "send", "replay", "unload", "restore", "rebuild"]) if records else "send"
        kept = sorted(records.keys() - unloaded)
        if action == "send":
            events = [upload() for _ in range(random.choice([1, 2, 4]))]
            for event in random.sample(events, len(events)):
                stage.deliver(event)
                if random.random() < 0.4:
                    stage.drain()
            stage.drain()
            if loses_files and (older := sorted(records.keys() - gone)[:-1]):
                gone.add(generation := random.choice(older))
                stage.delete_raw("a", generation)
        elif action == "replay":
            stage.replay(random.choice([None, *kept]))
        elif action == "unload" and kept:
            unloaded.add(generation := random.choice(kept))
            stage.unload_one(generation)
        elif action == "restore" and unloaded and not loses_files:
            unloaded.remove(generation := random.choice(sorted(unloaded)))
            stage.restore_one(generation)
        elif action == "rebuild":
            stage.rebuild_all(skip_failed=bool(gone))
        steps.append(action)

        found = stage.values("n")
        wanted, allowed = (
            {n for each in records.keys() - out for n in records[each]} for out in (unloaded | gone, unloaded)
        )
        assert len(found) == len(set(found)), steps
        assert wanted <= set(found) <= allowed, steps
