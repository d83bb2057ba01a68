"""What every Engine does: in process and on Spark over the local stage, and the simulation's stand-in."""

import io
import json
import uuid
from contextlib import closing, nullcontext
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from etl_core.config.feed import Feed
from etl_core.config.settings import Settings
from etl_core.errors import UnavailableError
from etl_core.gcp.storage import source_file
from etl_core.model.loads import Counts, Load
from etl_loader.schema.columns import Schema
from etl_loader.staging.cloud_storage import CloudStorage
from etl_loader.staging.engine import InProcessEngine
from etl_loader.staging.tasks import END_OF_FILE, ReadOptions, Task
from etl_spark.engine import SparkEngine
from tests.loader.table import lines
from tests.simulation.calm_world import CalmWorld
from tests.simulation.services import BAD, POISON, ROWS, MemoryBucket, MemoryEngine
from tests.values import load

OPTIONS = ReadOptions(Feed(), run_id="run")


class OnLocalStage:
    def __init__(self, cloud, spark):
        bucket = f"t{uuid.uuid4().hex}"
        cloud.create_bucket(bucket)
        self.raw = cloud.google.storage().bucket(bucket)
        self.storage = CloudStorage(cloud.google, bucket)
        self.engine = (
            SparkEngine(nullcontext(spark), Settings(), self.storage) if spark else InProcessEngine(self.storage)
        )

    def land(self, content="good"):
        blob = self.raw.blob(f"input/{uuid.uuid4().hex}.json")
        blob.upload_from_string(content if content == BAD else lines(*({"n": n} for n in range(ROWS))))
        # Storage then gives fewer bytes than it is asked for.
        return Load(replace(source_file(blob), size=blob.size + (content == POISON)), "parquet")

    def load_ids(self, part):
        return pq.ParquetFile(io.BytesIO(self.storage.fetch(part))).read(use_threads=False)["_load_id"].to_pylist()


class InMemory:
    def __init__(self):
        world = CalmWorld()
        self.state = MemoryBucket(world, "state")
        self.engine = MemoryEngine(world, self.state)

    def land(self, content="good"):
        return load(content, name=f"input/{uuid.uuid4().hex}.json")

    def load_ids(self, part):
        return [row["load_id"] for row in json.loads(self.state.read(part.name).text)]


@pytest.fixture(params=["in process", "spark", "memory"])
def site(request, shared_cloud):
    spark = request.getfixturevalue("spark") if request.param == "spark" else None
    site = InMemory() if request.param == "memory" else OnLocalStage(shared_cloud, spark)
    with closing(site.engine):
        yield site


def run(site, loads):
    return site.engine.run([Task(load, 0, END_OF_FILE, Schema(), OPTIONS) for load in loads])


def test_each_task_stages_its_own_rows_and_the_outcomes_come_in_order(site):
    loads = [site.land() for _ in range(2 * site.engine.cores + 1)]

    for one, outcome in zip(loads, run(site, loads), strict=True):
        assert (outcome.error, outcome.counts) == (None, Counts(ROWS, ROWS))
        assert [load_id for part in outcome.parts for load_id in site.load_ids(part)] == [one.id] * ROWS
        assert all(part.name.startswith(f"{one.staging}run/") for part in outcome.parts)


def test_a_task_that_runs_twice_never_overwrites_its_parts(site):
    first, second = run(site, [site.land()] * 2)

    assert {part.name for part in first.parts}.isdisjoint(part.name for part in second.parts)


def test_a_bad_file_gives_no_rows_and_spares_the_others(site):
    bad, good = run(site, [site.land(BAD), site.land()])

    assert (bad.parts, bad.counts.rows, good.counts.rows) == ((), 0, ROWS)
    assert bad.error or bad.first_rejects


def test_trouble_that_is_not_the_files_fault_raises(site):
    # Spark wraps the error in one of its own.
    with pytest.raises(Exception) as raised:  # noqa: PT011
        run(site, [site.land(), site.land(POISON)])

    assert ("MemoryError" if isinstance(site.engine, MemoryEngine) else "UnavailableError") in raised.exconly()


def test_only_spark_runs_a_transform_and_the_others_blame_no_file_for_that(site):
    name = "tests.spark.transforms:drop_every_row"
    if isinstance(site.engine, SparkEngine):
        assert site.engine.load_transform(name, OPTIONS)([], Schema()) == Schema()
    else:
        with pytest.raises(UnavailableError, match="needs Spark"):
            site.engine.load_transform(name, OPTIONS)
