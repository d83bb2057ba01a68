"""The suite of every Destination, against Apache Iceberg's reference REST catalog."""

import uuid
from dataclasses import replace

import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.io.pyarrow import PyArrowFileIO

from etl_core.destinations.locations import iceberg_location, own_warehouse
from etl_local.server.folder import bucket_folder
from tests.lineage.iceberg_server import iceberg_server
from tests.loader.destinations.conftest import STAGE, OnLocalStage
from tests.loader.destinations.test_behaviour import *  # noqa: F403
from tests.loader.destinations.test_swap import *  # noqa: F403

pytestmark = pytest.mark.interop


class OnReferenceCatalog(OnLocalStage):
    def __init__(self, cloud, uri):
        super().__init__("iceberg", cloud)
        location = replace(iceberg_location(STAGE, f"t{uuid.uuid4().hex}"), catalog_uri=uri, warehouse=None)
        self.open(location)

    def numbers(self):
        location = self.destination.location
        catalog = RestCatalog("tests", uri=location.catalog_uri)
        if not catalog.table_exists(location.address()):
            return []
        table = catalog.load_table(location.address())
        # From the stage's folder: Arrow's storage client holds the GIL, which this process's server needs to answer it.
        table.io.new_input = lambda uri: PyArrowFileIO().new_input(self._path(uri))
        paths = [self._path(task.file.file_path) for task in table.scan().plan_files()]
        return sorted(n for path in paths for n in pq.ParquetFile(path).read()["n"].to_pylist())

    def _path(self, uri):
        _, _, bucket, name = uri.split("/", 3)
        return str(bucket_folder(self.cloud.folder, bucket) / name)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with iceberg_server(tmp_path_factory.mktemp("catalog"), own_warehouse(STAGE)) as running:
        yield running


@pytest.fixture
def site(cloud, server):
    return OnReferenceCatalog(cloud, server.uri)
