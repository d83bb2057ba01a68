"""The suite of every Destination, against Apache Iceberg's reference REST catalog."""

import uuid
from dataclasses import replace

import pytest
from pyiceberg.catalog.rest import RestCatalog

from etl_core.destinations.locations import iceberg_location, own_warehouse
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
        storage = {"gcs.service.host": self.cloud.google.endpoint, "gcs.oauth2.token": "local"}
        storage["gcs.oauth2.token-expires-at"] = str(2**42)
        catalog = RestCatalog("tests", uri=location.catalog_uri, **storage)
        if not catalog.table_exists(location.address()):
            return []
        return sorted(row["n"] for row in catalog.load_table(location.address()).scan().to_arrow().to_pylist())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with iceberg_server(tmp_path_factory.mktemp("catalog"), own_warehouse(STAGE)) as running:
        yield running


@pytest.fixture
def site(cloud, server):
    return OnReferenceCatalog(cloud, server.uri)
