"""A destination with its surroundings: on the local stage, or over the simulation's stand-ins."""

import io
import json
import uuid
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from etl_core.config.settings import Settings
from etl_core.destinations.locations import table_location
from etl_core.gcp.storage import GcsBucket
from etl_core.model.loads import Counts, Manifest, Staged, StagedObject
from etl_loader.destinations.registry import Clients, google_clients, open_destination
from etl_loader.schema.columns import Column, bigquery_fields
from etl_local.server.duckdb_sandbox import open_duckdb
from etl_local.stage.deployment import local_stage, provision
from etl_local.stage.tables import rows_query
from tests.simulation.calm_world import CalmWorld
from tests.simulation.iceberg import MemoryIceberg
from tests.simulation.services import UNLOADABLE, MemoryBucket, MemoryDataset
from tests.values import NOON, load

STAGE = local_stage("r1", Settings())
COLUMNS = (Column("n", "n", "integer"), Column(None, "_load_id", "string"), Column(None, "_landed_at", "timestamp"))


class Site:
    def __init__(self, name, clients):
        self.name, self.state = name, clients.state
        self._clients = clients
        self.open(table_location(STAGE, name))

    def open(self, location):
        self.destination = open_destination(location, self._clients)

    def commit(self, *numbers, run="run", supersedes=(), unloadable=False):
        """The manifest of a new file, with one part for each number."""
        new = load(name=f"input/{uuid.uuid4().hex}.json", destination=self.name)
        parts = tuple(self.write_part(f"{new.staging}{run}/{n}", new, n, unloadable) for n in numbers)
        staged = Staged(Counts(len(parts), len(parts)), parts, schema=bigquery_fields(COLUMNS))
        return Manifest(new, run, NOON, staged, supersedes=tuple(old.load for old in supersedes))

    def clear_staging(self):
        for name in list(self.state.names("staging/")):
            self.state.delete(name)


class OnLocalStage(Site):
    def __init__(self, name, cloud):
        provision(cloud, STAGE)
        self.cloud, self.storage = cloud, cloud.google.storage()
        state, processed = (GcsBucket(self.storage, bucket) for bucket in (STAGE.state_bucket, STAGE.processed_bucket))
        super().__init__(name, google_clients(cloud.google, state, processed, STAGE.labels))

    def write_part(self, name, load, n, unloadable):
        content = io.BytesIO()
        pq.write_table(pa.table({"n": [n], "_load_id": [load.id], "_landed_at": [NOON]}), content)
        blob = self.storage.bucket(self.state.name).blob(name)
        blob.upload_from_string(b"not Parquet" if unloadable else content.getvalue())
        return StagedObject(name, blob.generation)

    def numbers(self):
        folder = self.cloud.folder.resolve()
        if (rows := rows_query(folder, self.destination.location)) is None:
            return []
        with open_duckdb(folder) as database:
            return [n for (n,) in database.execute(f"SELECT n FROM ({rows}) ORDER BY n").fetchall()]


class InMemory(Site):
    def __init__(self, name):
        world = CalmWorld()
        state, self.processed = MemoryBucket(world, "state"), MemoryBucket(world, "processed")
        dataset = MemoryDataset(world, state)
        self.table, self.iceberg = dataset["etl_output"], MemoryIceberg(world, state, self.processed)
        super().__init__(
            name, Clients(state, self.processed, lambda at: dataset[at.table], lambda _: self.iceberg.committer())
        )

    def write_part(self, name, load, n, unloadable):
        row = {"n": n, "load_id": load.id, "content": UNLOADABLE * unloadable}
        return StagedObject(name, self.state.put(name, json.dumps([row])))

    def numbers(self):
        files = (json.loads(stored.text) for stored in self.processed.under("output/"))
        return sorted(row["n"] for rows in (self.table.rows, self.iceberg.rows(), *files) for row in rows)


@pytest.fixture(params=["local stage", "memory"])
def open_site(request):
    return InMemory if request.param == "memory" else partial(OnLocalStage, cloud=request.getfixturevalue("cloud"))
