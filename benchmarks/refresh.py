"""A refresh of 1,000 changes to a Parquet table, against the length of its history and the number of its keys."""

import io
import tempfile
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.loading import Row
from etl_cli.targets.progress import request_task
from etl_local.google.cloud import LocalCloud
from tests.repair.stage import RepairedStage, orders

_FEED = orders(more='key = "id"\norder_by = "version"\nrefresh_every = "1d"')
_KEYS, _CHANGES = 100_000, 1000


def measure(rounds: int) -> Iterator[Row]:
    with redirect_stdout(io.StringIO()):
        base, longer, larger = (_seconds(*sizes, rounds) for sizes in [(_KEYS, 1), (_KEYS, 10), (10 * _KEYS, 1)])
    work, compared = f"Refreshing {_CHANGES:,} changes", f"{_KEYS:,} keys of one version"
    figure = f"{longer / base:.2f}x the CPU time ({longer:.2f} / {base:.2f} s)"
    yield f"{work}, ten versions of each key", compared, "at most 1.5x the CPU time", figure, longer <= 1.5 * base
    yield (
        f"{work}, ten times the keys",
        compared,
        "",
        f"{larger / base:.2f}x the CPU time ({larger:.2f} / {base:.2f} s)",
        None,
    )


def _seconds(keys: int, versions: int, rounds: int) -> float:
    """The median CPU time of the refresh's job and of the storage server, which share this process."""
    random, times = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as folder, LocalCloud(Path(folder)) as cloud:
        stage = RepairedStage(cloud, feeds=_FEED, spark_max_concurrent_batches=20)
        stage.run_until(lambda: not stage.ledger.tasks.requests().tasks)
        history = np.tile(np.arange(keys), versions)
        for number, ids in enumerate([history, *(random.choice(keys, _CHANGES, replace=False) for _ in range(rounds))]):
            columns = {
                "id": ids,
                "version": number * 100 + np.arange(len(ids)) // keys,
                "price": random.random(len(ids)),
            }
            pq.write_table(pa.table(columns), content := io.BytesIO())
            stage.land(f"orders/{number}.parquet", content.getvalue())
            stage.drain()
            task = request_task(stage.target, "refresh", feed=stage.stage.feeds["orders"])
            batch, started = stage.await_batch(), time.process_time()
            stage.run_job(batch)
            times.append(time.process_time() - started)
            cloud.batches.end(batch)
            stage.finish(task)
        found = stage.query(f"SELECT count(*), count(*) FILTER (version = {rounds * 100}) FROM orders_current")
    if found != [(keys, _CHANGES)]:
        raise RuntimeError(f"The current table has {found} rows and changes")
    return median(times[1:])
