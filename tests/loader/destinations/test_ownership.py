"""Lakedrop changes only the tables, views and files that it made."""

import pyarrow as pa
import pytest
from google.cloud.bigquery import SchemaField, Table
from pyiceberg.catalog.rest import RestCatalog

from etl_core.destinations.locations import table_location
from etl_core.gcp.iceberg import catalog_url
from etl_core.gcp.storage import GcsBucket
from etl_loader.destinations.iceberg.catalog import RestCatalog as OwnCatalog
from etl_loader.destinations.ownership import ForeignTableError
from etl_loader.destinations.registry import google_clients, open_table
from tests.repair.stage import RepairedStage, orders
from tests.stages import json_lines

MARK = {"lakedrop-stage": "local", "lakedrop-feed": "orders"}
KEYED = 'key = ["n"]'


class InBigQuery(RepairedStage):
    def __init__(self, cloud, more=""):
        super().__init__(cloud, feeds=orders("bigquery", more))
        self.client, self.table = cloud.google.bigquery(), f"{self.stage.project}.{self.stage.dataset}.orders"

    def labels(self, suffix=""):
        return self.client.get_table(self.table + suffix).labels

    def relabel(self, labels, suffix=""):
        table = self.client.get_table(self.table + suffix)
        table.labels = dict.fromkeys(MARK) | labels
        self.client.update_table(table, ["labels"])

    def create_theirs(self, *columns):
        self.client.create_table(Table(self.table, [SchemaField(name, "STRING") for name in ("theirs", *columns)]))

    def create_view(self, query):
        view = Table(f"{self.table}_current")
        view.view_query = query
        self.client.create_table(view)

    def version(self, suffix=""):
        return self.client.get_table(self.table + suffix).etag

    def drop_theirs(self, suffix=""):
        self.client.delete_table(self.table + suffix)


class InIceberg(RepairedStage):
    def __init__(self, cloud):
        super().__init__(cloud, feeds=orders("iceberg"))
        location = table_location(self.stage, "iceberg", "orders")
        self.catalog, self.table = OwnCatalog(cloud.google, location), location.address()
        self.theirs = RestCatalog("theirs", uri=catalog_url(cloud.google, location), warehouse=location.warehouse)

    def labels(self):
        return {key: value for key, value in self.catalog.load().properties.items() if key in MARK}

    def relabel(self, labels):
        unmark = {"action": "remove-properties", "removals": [*MARK]}
        assert self.catalog.commit([], [unmark, {"action": "set-properties", "updates": labels}])

    def create_theirs(self, *columns):
        self.theirs.create_namespace_if_not_exists(self.stage.dataset)
        self.theirs.create_table(self.table, pa.schema((name, pa.string()) for name in ("theirs", *columns)))

    def version(self):
        return self.catalog.load().metadata_location

    def drop_theirs(self):
        self.catalog.drop()


@pytest.fixture(params=[InBigQuery, InIceberg])
def stage(request, cloud):
    return request.param(cloud)


def destination(stage):
    processed = GcsBucket(stage.storage, stage.stage.processed_bucket)
    clients = google_clients(stage.cloud.google, stage.ledger.state, processed, stage.stage.labels)
    return open_table(stage.stage, clients, stage.stage.feeds["orders"])


def refused_load(stage, name, n):
    """Lands a file whose job must stop, and returns the reason that `status` gives."""
    stage.deliver(stage.upload(f"orders/{name}", json_lines({"n": n})))
    batch_id = stage.ledger.history(f"orders/{name}").entries[-1].batch_id
    with pytest.raises(ForeignTableError):
        stage.run_job(batch_id)
    stage.cloud.batches.end(batch_id)
    return stage.ledger.history(f"orders/{name}").entries[-1].reason


def retry(stage, name):
    destination(stage).add([stage.ledger.manifest(stage.ledger.history(f"orders/{name}").entries[-1].load)])


@pytest.mark.parametrize("columns", [(), ("_load_id", "_source_uri")])
def test_someone_elses_table_is_left_alone_and_the_file_loads_once_it_has_moved(stage, columns):
    stage.create_theirs(*columns)
    before = stage.version()

    task = stage.rebuild()
    assert "someone else's" in stage.finish(task).message
    assert f"{stage.table} is someone else's" in refused_load(stage, "1", 1)
    with pytest.raises(ForeignTableError):
        destination(stage).swap(task.id, [], [])
    destination(stage).drop()
    assert stage.version() == before

    stage.drop_theirs()
    retry(stage, "1")
    assert (stage.values("n"), stage.labels()) == ([1], MARK)


@pytest.mark.parametrize("other", [{"lakedrop-stage": "prod"}, {"lakedrop-feed": "sales"}])
def test_the_table_of_another_stage_or_feed_is_left_alone(stage, other):
    stage.load("1", {"n": 1})
    stage.relabel(MARK | other)
    before = stage.version()

    assert "it is marked for the feed" in refused_load(stage, "2", 2)
    with pytest.raises(ForeignTableError):
        destination(stage).remove([stage.ledger.history("orders/1").entries[-1].load])
    destination(stage).drop()
    assert (stage.version(), stage.values("n")) == (before, [1])


@pytest.mark.parametrize("labels", [{}, {"lakedrop-stage": "local"}], ids=["0.1.0", "0.2.0"])
def test_a_table_of_an_earlier_release_is_recognised_and_marked(stage, labels):
    stage.load("1", {"n": 1})
    stage.relabel(labels)

    stage.load("2", {"n": 2})

    assert (stage.values("n"), stage.labels()) == ([1, 2], MARK)


def test_an_unmarked_table_whose_loads_are_not_in_this_ledger_is_left_alone(stage):
    generation = stage.load("1", {"n": 1})
    stage.relabel({})
    stage.delete_raw("1", generation)
    state = stage.ledger.state
    state.each(state.delete, [*state.names("queue/"), *state.names("ledger/"), *state.names("iceberg/")])

    assert "someone else's" in refused_load(stage, "2", 2)
    assert stage.values("n") == [1]


@pytest.mark.interop
def test_a_rebuilt_table_keeps_its_mark_and_dropping_it_leaves_no_file(stage):
    stage.load("1", {"n": 1})
    assert stage.finish(stage.rebuild()).state == "done"
    assert stage.labels() == MARK

    destination(stage).drop()

    assert list(stage.storage.list_blobs(f"{stage.stage.prefix}-iceberg")) == []
    assert list(stage.cloud.google.bigquery().list_tables(stage.stage.dataset)) == []


def test_someone_elses_view_of_the_feeds_table_is_left_alone(cloud):
    stage = InBigQuery(cloud)
    stage.load("1", {"n": 1})
    stage.create_view(f"SELECT n FROM `{stage.table}`")
    before = stage.version("_current")
    stage.change(orders("bigquery", KEYED))

    assert "someone else's" in stage.finish(stage.rebuild()).message
    assert f"The view {stage.table}_current is someone else's" in refused_load(stage, "2", 2)
    assert (stage.version("_current"), stage.values("n")) == (before, [1])

    stage.drop_theirs("_current")
    retry(stage, "2")
    assert (stage.values("n", "orders_current"), stage.labels("_current")) == ([1, 2], MARK)


def test_the_view_of_an_earlier_release_is_recognised_and_marked(cloud):
    stage = InBigQuery(cloud, KEYED)
    stage.load("1", {"n": 1})
    stage.relabel({}, "_current")

    stage.load("2", {"n": 2, "new": 3})

    assert (stage.values("new", "orders_current"), stage.labels("_current")) == ([3, None], MARK)
    destination(stage).drop()
    assert list(stage.client.list_tables(stage.stage.dataset)) == []


def test_someone_elses_files_in_a_parquet_folder_stay(cloud):
    stage = RepairedStage(cloud, feeds=orders())
    bucket = stage.storage.bucket(stage.stage.processed_bucket)
    theirs = ["tables/orders/README", "tables/orders/year=2026/month=13/day=1/part-00000.parquet"]
    stage.load("1", {"n": 1})
    for name in theirs:
        bucket.blob(name).upload_from_string("theirs")

    assert stage.finish(stage.rebuild()).state == "done"
    destination(stage).drop()

    assert [blob.name for blob in bucket.list_blobs(prefix="tables/")] == theirs
