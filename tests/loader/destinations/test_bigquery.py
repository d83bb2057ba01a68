"""What only BigQuery does: it refuses files."""

import pytest

from etl_loader.destinations.protocol import Refused
from etl_local.google.bigquery import jobs, load_jobs
from etl_local.google.bigquery.tables import Tables
from tests.loader.destinations.conftest import OnLocalStage


def test_a_refused_load_adds_and_replaces_nothing_and_its_neighbours_load(open_site):
    site = open_site("bigquery")
    old = site.commit(0, run="earlier")
    site.destination.add([old])
    manifests = [site.commit(1), site.commit(2, unloadable=True, supersedes=[old]), site.commit(3)]

    for _ in range(2):
        ((load_id, outcome),) = site.destination.add(manifests).items()
        assert (load_id, type(outcome)) == (manifests[1].load.id, Refused)
        assert site.numbers() == [0, 1, 3]


@pytest.fixture
def site(cloud):
    cloud.faults.bigquery_rows_in_memory = 2
    return OnLocalStage("bigquery", cloud)


def uris(site, manifests):
    return [f"gs://{site.state.name}/{part.name}" for manifest in manifests for part in manifest.staged.parts]


def test_a_job_that_exceeds_resources_is_halved_until_only_a_file_that_does_so_alone_is_left(site, cloud):
    manifests = [site.commit(1), site.commit(2), site.commit(3, 4, 5), site.commit(6)]

    refusals = site.destination.add(manifests)
    cloud.faults.bigquery_rows_in_memory = None

    assert list(refusals) == [manifests[2].load.id]
    assert "Resources exceeded" in refusals[manifests[2].load.id].reason
    assert site.destination.add(manifests) == refusals
    assert site.destination.table.find_job("load_run_1") is None
    assert site.numbers() == [1, 2, 6]


@pytest.mark.parametrize("first_half_loaded", [False, True])
def test_a_group_that_release_0_2_left_half_split_ends_with_each_row_once(site, first_half_loaded):
    manifests, table = [site.commit(1, 2), site.commit(3)], site.destination.table
    table.grow(manifests[0].staged.schema)
    assert table.load("load_run_0", uris(site, manifests)).failure.too_large
    # That release spent the next job id on a file that is not Parquet.
    assert table.load("load_run_1", uris(site, [site.commit(0, unloadable=True)])).failure.invalid
    if first_half_loaded:
        assert table.load("load_run-a_0", uris(site, manifests[:1])).failure is None

    assert site.destination.add(manifests) == {}
    assert site.numbers() == [1, 2, 3]


def test_a_group_is_not_halved_when_an_earlier_release_tried_it_again_and_succeeded(site, cloud):
    manifests, table = [site.commit(1, 2), site.commit(3)], site.destination.table
    table.grow(manifests[0].staged.schema)
    assert table.load("load_run_0", uris(site, manifests)).failure.too_large
    cloud.faults.bigquery_rows_in_memory = None
    assert table.load("load_run_1", uris(site, manifests)).failure is None

    assert site.destination.add(manifests) == {}
    assert site.numbers() == [1, 2, 3]


def test_a_swap_names_the_rebuilt_tables_key(site, monkeypatch):
    key, sent = {"kmsKeyName": "projects/p/locations/l/keyRings/r/cryptoKeys/k"}, []
    new = Tables.new
    monkeypatch.setattr(Tables, "new", lambda self, declared: new(self, declared | {"encryptionConfiguration": key}))
    monkeypatch.setattr(jobs, "copy", lambda config, tables: sent.append(config) or load_jobs.copy(config, tables))
    site.destination.rebuilt("v1").add([rebuilt := site.commit(1)])

    site.destination.swap("v1", [], [rebuilt.load])

    assert site.numbers() == [1]
    assert [config["destinationEncryptionConfiguration"] for config in sent] == [key]
