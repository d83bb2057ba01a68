"""The BigQuery connector and the import from Data Lineage, through Google's real clients."""

from dataclasses import replace

import pytest
from google.cloud.bigquery import SchemaField, Table

from etl_lineage.catalogs.data_lineage import openlineage_name, qualified_names
from etl_lineage.security.network import Network
from etl_local.google.cloud import LocalCloud
from tests.lineage.events import event
from tests.lineage.processes import serving
from tests.lineage.small_catalog import SmallCatalog
from tests.lineage.workspace import Workspace

REGION = "us-west1"
FILE, OUTPUT = "gs://acme-raw-data/input/a b.json", "gs://acme-processed-data/output"


@pytest.fixture
def cloud(tmp_path):
    with LocalCloud(tmp_path) as cloud:
        yield cloud


@pytest.fixture
def workspace(service, cloud):
    return Workspace(replace(service, google=lambda project: cloud.google, network=Network(allow_private=True)))


@pytest.fixture
def place(cloud):
    return {"project": cloud.google.project, "lineage_locations": [REGION]}


@pytest.fixture
def orders(cloud):
    cloud.create_dataset("shop")
    table_id = f"{cloud.google.project}.shop.orders"
    address = SchemaField("address", "RECORD", fields=[SchemaField("lines", "STRING", "REPEATED")])
    cloud.google.bigquery().create_table(Table(table_id, [SchemaField("id", "INTEGER"), address]))
    return table_id


def tell_google(cloud, *events):
    parent = f"projects/{cloud.google.project}/locations/{REGION}"
    for sent in events:
        cloud.google.data_lineage().process_open_lineage_run_event(parent=parent, open_lineage=sent)


def imported_bindings(workspace):
    providers = [p for p in workspace.read("providers")["providers"] if p["origin"] == "google"]
    return sorted([(b["binding_role"], b["connector_id"]) for b in p["bindings"]] for p in providers)


def test_bigquery_tables_and_columns_are_synced_and_kept_when_a_later_sync_fails(workspace, cloud, place, orders):
    connector = workspace.connector("bigquery", "warehouse", **place)
    assert workspace.sync(connector)["tables"] == 1
    cloud.faults.fail("bigquery.*", 403, times=None, message="Access Denied")
    assert "Access Denied" in workspace.sync(connector)["error"]

    (table,) = workspace.read("datasets")["datasets"]
    columns = {column["name"]: column["type"] for column in table["columns"]}
    assert (table["uri"], columns) == (orders, {"id": "INTEGER", "address": "RECORD", "address.lines": "ARRAY<STRING>"})
    workspace.provider(connector)
    workspace.send(event("read", [f"{orders}$20260301", f"{orders}_old"]))
    assert workspace.unresolved() == {f"{orders}_old": "no_match"}


def test_the_pipelines_links_are_imported_without_its_staging_and_bound_from_raw_to_processed(workspace, cloud, place):
    staging = "gs://acme-etl-state/staging/1"
    tell_google(
        cloud, event("load", [FILE], [OUTPUT]), event("in", [staging], [OUTPUT]), event("out", [OUTPUT], [staging])
    )
    raw = workspace.bucket("acme-raw-data", "input", **place)
    processed = workspace.bucket("acme-processed-data", "output", **place)

    assert imported_bindings(workspace) == [[("source", raw), ("destination", processed)]]
    assert workspace.graph(OUTPUT) == [("gs://acme-raw-data/input", OUTPUT)]
    assert workspace.graph(FILE) == [(FILE, OUTPUT)]
    assert workspace.unresolved() == {}


def test_a_load_that_comes_both_ways_is_one_edge_with_two_pieces_of_evidence(workspace, cloud, place, orders):
    load = event("load", [FILE], [orders])
    tell_google(cloud, load)
    raw, warehouse = workspace.bucket("acme-raw-data", "input", **place), workspace.connector("bigquery", "bq", **place)
    workspace.provider(raw, warehouse)
    workspace.send(load)
    for _ in range(2):
        assert workspace.sync(warehouse)["google_lineage"] == {"status": "available", "reason": None, "links": 1}

    for listing in (workspace.read("edges"), workspace.read("graph", dataset=FILE)):
        (edge,) = listing["edges"]
        assert (edge["input"], edge["output"]) == (FILE, orders)
        assert [source["origin"] for source in edge["evidence"]] == ["google", "openlineage"]
    evidence = workspace.read("evidence", input=FILE, output=orders)["evidence"]
    assert sorted((seen["origin"], seen["job"]["name"]) for seen in evidence) == [
        ("google", "jobs:load"),
        ("openlineage", "load"),
    ]
    assert len(workspace.runs()) == 1


def test_a_link_found_from_both_of_its_ends_is_one_piece_of_evidence(workspace, cloud, place):
    tell_google(cloud, event("copy", ["gs://a.example/x/y"], ["gs://b/z"]))
    workspace.bucket("a.example", "x/y", **place)
    workspace.bucket("b", "z", **place)
    assert len(workspace.read("evidence", input="gs://a.example/x/y", output="gs://b/z")["evidence"]) == 1


def test_more_links_than_fit_a_page_are_all_imported(workspace, cloud, place):
    files = [f"gs://acme-raw-data/input/{n}.json" for n in range(105)]
    tell_google(cloud, event("first", files[:100], [OUTPUT]), event("second", files[100:], [OUTPUT]))
    workspace.bucket("acme-processed-data", "output", **place)
    assert sorted(edge["input"] for edge in workspace.read("edges", page_size=200)["edges"]) == sorted(files)


def test_a_later_sync_binds_the_one_iceberg_connector_that_matches(workspace, cloud, place, orders):
    tell_google(cloud, event("spark", [orders], ["gs://lake/wh/sales.db/orders"]))
    warehouse = workspace.connector("bigquery", "warehouse", **place)
    workspace.sync(warehouse)
    assert imported_bindings(workspace) == [[("any", warehouse)]]
    assert workspace.unresolved() == {"gs://lake/wh/sales.db/orders": "no_match"}

    catalog, unrelated = (
        SmallCatalog({"sales.orders": "gs://lake/wh/sales.db/orders"}),
        SmallCatalog({"a.b": "gs://x/y"}),
    )
    with serving(catalog.app) as uri, serving(unrelated.app) as unrelated_uri:
        workspace.sync(workspace.connector("iceberg_rest", "unrelated", uri=unrelated_uri))
        lake = workspace.sync(workspace.connector("iceberg_rest", "lake", uri=uri))["connector_id"]
        assert imported_bindings(workspace) == [[("source", warehouse), ("destination", lake)]]
        assert [node["name"] for node in workspace.read("graph", dataset=orders)["nodes"]] == ["sales.orders", orders]
        assert workspace.unresolved() == {}

        workspace.sync(workspace.connector("iceberg_rest", "twin", uri=uri))
    assert imported_bindings(workspace) == [[("any", warehouse)]]
    assert "(lake, twin)" in workspace.read("providers")["providers"][0]["health"]["problems"][0]


@pytest.mark.parametrize(
    ("fault", "remedy"),
    [("disable_data_lineage", "gcloud services enable datalineage"), ("deny_data_lineage", "roles/datalineage.viewer")],
)
def test_unavailable_lineage_is_reported_with_its_remedy_and_spoils_nothing(
    workspace, cloud, place, orders, fault, remedy
):
    tell_google(cloud, event("load", [FILE], [orders]))
    connector = workspace.connector("bigquery", "warehouse", **place)
    workspace.sync(connector)
    getattr(cloud.faults, fault)()
    synced = workspace.sync(connector)

    assert (synced["status"], synced["tables"], synced["google_lineage"]["status"]) == ("synced", 1, "unavailable")
    assert remedy in synced["google_lineage"]["reason"]
    assert workspace.read("providers")["providers"][0]["health"]["status"] == "unavailable"
    assert workspace.graph(orders) == [(FILE, orders)]


def test_links_between_two_iceberg_tables_are_imported_and_go_with_their_connector(workspace, cloud, place):
    tables = {"sales.orders": "gs://lake/wh/sales.db/orders", "sales.daily": "gs://lake/wh/daily", "a.b": "hdfs://x/y"}
    source, target, _ = tables.values()
    tell_google(cloud, event("spark", [source], [target]))
    with serving(SmallCatalog(tables).app) as uri:
        lake = workspace.sync(workspace.connector("iceberg_rest", "lake", uri=uri, **place))["connector_id"]
    assert (workspace.graph(target), workspace.unresolved()) == ([(source, target)], {})

    assert workspace.call("DELETE", f"/v1/connectors/{lake}").status_code == 200
    assert workspace.read("edges")["edges"] == workspace.read("providers")["providers"] == []


def test_passing_failures_cost_nothing_and_what_is_denied_is_skipped_and_reported(workspace, cloud, place, orders):
    other = f"{cloud.google.project}.shop.other"
    cloud.google.bigquery().create_table(Table(other))
    tell_google(cloud, event("load", [FILE], [orders]), event("more", [FILE], [other]))
    connector = workspace.connector("bigquery", "warehouse", **place)
    cloud.faults.fail("bigquery.tables.list", 429)
    cloud.faults.fail("datalineage.batchSearchLinkProcesses", 503)
    # The first search is for the first table in its own location, where it has no links.
    cloud.faults.fail("datalineage.searchLinks", 403)
    synced = workspace.sync(connector)
    imported = synced["google_lineage"]
    assert (synced["tables"], imported["status"], imported["links"]) == (2, "available", 2)
    assert f"such as bigquery:{orders}" in imported["reason"]

    cloud.faults.fail("bigquery.tables.get", 403)
    synced = workspace.sync(connector)
    assert (synced["status"], synced["tables"], synced["skipped"]["count"]) == ("synced", 1, 1)


def test_nobody_can_pass_events_off_as_googles(workspace, cloud, place):
    tell_google(cloud, event("load", [FILE], [OUTPUT]))
    workspace.bucket("acme-processed-data", "output", **place)
    key = workspace.read("providers")["providers"][0]["provider_key"]
    assert workspace.post(key=key, json=event("forged", [OUTPUT], ["gs://x/y"])).status_code == 400


@pytest.mark.parametrize(
    ("qualified", "namespace", "name"),
    [
        ("gcs:raw.`in/a``b.json`", "gs://raw", "in/a`b.json"),
        ("gcs:`raw.example.com`.in/sub", "gs://raw.example.com", "in/sub"),
        ("gcs:raw", "gs://raw", "/"),
        ("bigquery:`example.com:p`.d.t", "bigquery", "example.com:p.d.t"),
        ("filesystem:localhost.`tmp/a.txt`", "file", "/tmp/a.txt"),
        ("pubsub:topic:p.t", "pubsub", "topic:p.t"),
    ],
)
def test_googles_names_become_openlineages(qualified, namespace, name):
    assert openlineage_name(qualified) == {"namespace": namespace, "name": name}


def test_a_nested_folder_is_searched_under_both_spellings():
    assert qualified_names("gs://raw/in/sub") == ["gcs:raw.`in/sub`", "gcs:raw.in/sub"]
