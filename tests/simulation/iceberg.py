"""An Iceberg catalog and its files in memory. The commits, manifests and Parquet files are the product's own."""

import io
import json
from contextlib import contextmanager
from functools import lru_cache

import pyarrow as pa
import pyarrow.parquet as pq

from etl_core.gcp.storage import MissingFileError
from etl_loader.destinations.iceberg.catalog import Table
from etl_loader.destinations.iceberg.commits import Committer
from etl_loader.destinations.iceberg.manifests import ManifestReader
from etl_loader.destinations.ownership import Owner
from etl_loader.staging.field_ids import with_field_ids
from etl_loader.staging.tasks import FieldIds
from etl_local.google.biglake.metadata import committed, new_table
from etl_local.server.json_api import ApiError


class MemoryIceberg:
    """Is both the Catalog and the Files."""

    address = "memory.table"

    def __init__(self, world, state, processed):
        self.world = world
        self.metadata = None
        self.files = {}
        self._state = state
        self._location = f"gs://{processed.name}/iceberg/table"

    def committer(self):
        return Committer(self, self, self._state, self.world, Owner("stage", "feed"))

    def rows(self):
        reader = ManifestReader(self.files.__getitem__)
        manifests = reader.of(Table(self.metadata).current) if self.metadata else []
        paths = [entry.data_file.file_path for manifest in manifests for entry in reader.entries(manifest)]
        return [row for path in paths for row in _rows(self.files[path])]

    def load(self):
        return self.world.call(lambda: self.metadata and Table(self.metadata))

    def create(self, definition):
        def effect():
            self.metadata = self.metadata or new_table(definition, self._location, self._now_ms())

        self.world.call(effect)

    def commit(self, requirements, updates):
        def effect():
            try:
                request = {"requirements": requirements, "updates": updates}
                self.metadata = committed(self.metadata, request, self._now_ms())
            except ApiError as error:
                if error.code != 409:
                    raise
                return False
            return True

        return self.world.call(effect)

    def drop(self):
        self.world.call(lambda: setattr(self, "metadata", None))

    def read(self, uri):
        return self.world.call(lambda: self._content(uri))

    @contextmanager
    def open(self, uri):
        yield io.BytesIO(self.read(uri))

    def write(self, uri, content, size):
        content.seek(0)
        written = content.read(size)
        self.world.call(lambda: self.files.setdefault(uri, written))

    def copy(self, source, target):
        self.world.call(lambda: self.files.setdefault(target, self._content(source)))

    def under(self, prefix):
        return self.world.call(lambda: [uri for uri in self.files if uri.startswith(prefix)])

    def delete(self, uri):
        self.world.call(lambda: self.files.pop(uri, None))

    def _content(self, uri):
        if staged := self._state.objects.get(uri.removeprefix(f"gs://{self._state.name}/")):
            return _as_parquet(staged.text)
        if uri not in self.files:
            raise MissingFileError(f"{uri} is missing")
        return self.files[uri]

    def _now_ms(self):
        return int(self.world.now().timestamp() * 1000)


@lru_cache(1000)
def _as_parquet(text):
    """The in-memory engine stages its rows as JSON."""
    table = pa.Table.from_pylist(json.loads(text))
    table = table.append_column("_load_id", table["load_id"])
    table = table.append_column("_landed_at", pa.nulls(len(table), pa.timestamp("us", "UTC")))
    content = io.BytesIO()
    with pq.ParquetWriter(content, with_field_ids(table.schema, FieldIds()), store_schema=False) as writer:
        writer.write_table(table)
    return content.getvalue()


@lru_cache(1000)
def _rows(content):
    return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False).to_pylist()
