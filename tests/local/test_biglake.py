"""The local Iceberg catalog refuses what BigLake is known to."""

import json

import pytest
import requests

from etl_core.config.settings import Settings
from etl_core.destinations.locations import iceberg_location
from etl_core.errors import UnavailableError
from etl_core.gcp.iceberg import catalog_url
from etl_loader.destinations.iceberg.catalog import RestCatalog
from etl_local.stage.deployment import local_stage, provision

STAGE = local_stage("r1", Settings())
SCHEMA = {"type": "struct", "fields": [{"id": 1, "name": "n", "type": "long", "required": False}]}
ON_MAIN = {"type": "assert-ref-snapshot-id", "ref": "main"}


@pytest.fixture
def catalog(shared_cloud, request):
    provision(shared_cloud, STAGE)
    catalog = RestCatalog(shared_cloud.google, iceberg_location(STAGE, f"t{abs(hash(request.node.name))}"))
    assert catalog.load() is None
    catalog.create({"schema": SCHEMA})
    return catalog


def properties(**values):
    return [{"action": "set-properties", "updates": values}]


def test_a_commit_takes_effect_only_if_its_requirements_hold(catalog):
    assert catalog.commit([ON_MAIN | {"snapshot-id": None}], properties(a="1"))
    assert not catalog.commit([ON_MAIN | {"snapshot-id": 7}], properties(a="2"))
    catalog.create({"schema": SCHEMA})

    assert catalog.load().properties == {"a": "1"}


@pytest.mark.parametrize(
    ("requirements", "updates", "reason"),
    [
        ([ON_MAIN], [], "snapshot-id"),
        ([], properties(large="x" * 1_000_000), "The limit is 1,000,000"),
        ([], [{"action": "upgrade-format-version", "format-version": 3}], "does not know the update"),
        ([], [{"action": "set-snapshot-ref", "ref-name": "main", "snapshot-id": 7}], "snapshot that the table lacks"),
        ([], [{"action": "add-schema", "schema": {"fields": SCHEMA["fields"] * 2}}], "have one id"),
    ],
    ids=["assertion without a snapshot id", "over 1 MB", "format 3", "unknown snapshot", "one id twice"],
)
def test_a_commit_that_is_not_valid_changes_nothing(catalog, requirements, updates, reason):
    before = catalog.load()

    with pytest.raises(UnavailableError, match=f"with 400.*{reason}"):
        catalog.commit(requirements, properties(a="1") + updates)

    assert catalog.load() == before


def test_the_metadata_is_also_a_file_where_the_catalog_says(catalog, shared_cloud):
    table = catalog.load()
    bucket, _, name = table.metadata_location.removeprefix("gs://").partition("/")

    assert json.loads(shared_cloud.google.storage().bucket(bucket).blob(name).download_as_text()) == table.json


def test_another_warehouse_is_not_found(catalog, shared_cloud):
    url = catalog_url(shared_cloud.google, iceberg_location(STAGE))

    assert requests.get(f"{url}/v1/config", {"warehouse": "gs://other"}).status_code == 404
