"""An Iceberg table through all that changes it, while somebody reads."""

import io
import re
import threading
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import fastavro
import pytest
from pyiceberg.table import StaticTable

from etl_cli.commands.feeds import _of_stage
from etl_cli.targets.local import LocalTarget
from etl_cli.targets.progress import request_task
from etl_core.clock import Clock
from etl_core.destinations.locations import iceberg_location
from etl_core.model.requeue import replay_loads
from etl_core.state.queue import Ticket
from etl_loader.destinations.iceberg.catalog import RestCatalog
from etl_local.google.biglake.files import current_files
from tests.repair.stage import orders

BY_DAY = 'partition_by = "at"\ncolumns.at = "timestamp"\n'
DAYS = 3


def load(stage, name, total=1):
    """Each day's row goes to a file of its own."""
    stage.load(name, *({"file": name, "at": f"2026-03-0{day + 1}T00:00:00Z", "total": total} for day in range(DAYS)))


def file_count(stage):
    table = RestCatalog(stage.cloud.google, iceberg_location(stage.stage, "orders")).load()
    return len(current_files(stage.cloud.folder, table.json))


@contextmanager
def polling(stage):
    """Yields what a reader has seen: for each look, the files of its rows."""
    seen, done = [], threading.Event()

    def poll():
        while not done.wait(0.25):
            try:
                seen.append(Counter(stage.values("file")))
            except Exception as error:
                seen.append(Counter([repr(error)]))

    reader = threading.Thread(target=poll)
    reader.start()
    try:
        yield seen
    finally:
        done.set()
        reader.join()


@pytest.mark.interop
def test_a_reader_sees_only_whole_loads_once_each(open_stage):
    stage = open_stage(feeds=orders("iceberg", BY_DAY))
    load(stage, "a")

    with polling(stage) as seen:
        load(stage, "b", total=0.5)
        load(stage, "c")
        assert stage.finish(request_task(stage.target, "compact", feed=stage.stage.feeds["orders"])).state == "done"
        assert file_count(stage) == DAYS
        for again in replay_loads(stage.ledger.history("orders/a"), stage.stage.feeds["orders"], failed_only=False):
            stage.ledger.queue.add(Ticket(again, stage.ledger.clock.now()))
        stage.drain()
        assert stage.finish(stage.rebuild()).state == "done"
        assert stage.finish(stage.unload("c")).state == "done"

    assert all(set(look.values()) == {DAYS} and "a" in look for look in seen), seen
    assert len({frozenset(look) for look in seen}) > 1
    assert stage.columns() == {"file": "VARCHAR", "at": "TIMESTAMP WITH TIME ZONE", "total": "DOUBLE"}
    assert stage.values("total") == [0.5] * DAYS + [1] * DAYS


@pytest.mark.parametrize("cause", ["many small files", "the day's end"])
def test_the_sweep_queues_a_compaction(open_stage, monkeypatch, cause):
    if cause == "many small files":
        monkeypatch.setattr("etl_loader.destinations.iceberg.destination.MOST_SMALL_FILES", 2 * DAYS)
    stage = open_stage(feeds=orders("iceberg", BY_DAY))
    load(stage, "a")
    load(stage, "b")
    if cause == "the day's end":
        assert file_count(stage) == 2 * DAYS
        monkeypatch.setattr(Clock, "now", lambda _: datetime.now(UTC) + timedelta(days=1))

    stage.run_until(lambda: file_count(stage) == DAYS)

    assert stage.values("file") == ["a"] * DAYS + ["b"] * DAYS


def test_a_local_metadata_location_opens_with_no_stage_and_no_network(open_stage):
    stage = open_stage(feeds=orders("iceberg", BY_DAY))
    target = LocalTarget(stage.stage, stage.cloud.google, stage.cloud.folder)
    for count, name in enumerate("ab", 1):
        load(stage, name)

        (found,) = (feed["metadata_location"] for feed in _of_stage(target) if feed["name"] == "orders")

        table = StaticTable.from_metadata(found)
        assert not any(b"gs://" in path.read_bytes() for path in Path(found).parent.glob("*.json"))
        assert all(Path(task.file.file_path).is_file() for task in table.scan().plan_files())
        assert table.scan(row_filter="at >= '2026-03-02T00:00:00+00:00'").to_arrow().num_rows == 2 * count


def test_manifests_declare_equality_ids_as_ints(open_stage):
    load(stage := open_stage(feeds=orders("iceberg")), "a")

    schemas = [
        fastavro.reader(io.BytesIO(path.read_bytes())).metadata["avro.schema"]
        for path in stage.cloud.folder.glob("buckets/*iceberg/**/*.avro")
    ]

    assert re.findall(r'"element-id": 136, "items": "(\w+)"', "".join(schemas)) == ["int"]
