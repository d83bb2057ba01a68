"""A dataset that also holds other people's tables."""

import pytest
from google.cloud.bigquery import SchemaField, Table

from etl_core.destinations.locations import BigQueryLocation
from etl_core.errors import UnavailableError
from etl_loader.destinations.bigquery.table import BigQueryTable

SCHEMA = [{"name": "_load_id", "type": "STRING"}, {"name": "_landed_at", "type": "TIMESTAMP"}]
ORDERS = "lakedrop-local.shared.orders"


@pytest.fixture
def client(cloud):
    cloud.create_dataset("shared")
    return cloud.google.bigquery()


@pytest.fixture
def orders(cloud):
    return BigQueryTable(cloud.google, BigQueryLocation(*ORDERS.split(".")), {"team": "data"})


def test_a_new_table_has_the_stages_labels(client, orders):
    orders.grow(SCHEMA)

    assert client.get_table(ORDERS).labels == {"team": "data"}


def test_someone_elses_table_is_left_alone(client, orders):
    client.create_table(Table(ORDERS, [SchemaField("total", "INTEGER")]))

    with pytest.raises(UnavailableError, match="someone else's table"):
        orders.grow(SCHEMA)

    assert [field.name for field in client.get_table(ORDERS).schema] == ["total"]


def test_someone_elses_view_is_left_alone(client, orders):
    orders.grow(SCHEMA)
    view = Table(f"{ORDERS}_current")
    view.view_query = "SELECT 1 AS total"
    client.create_table(view)

    with pytest.raises(UnavailableError, match="someone else's view"):
        orders.keep_view("orders_current", lambda fields: f"SELECT * FROM `{ORDERS}`")

    assert client.get_table(view).view_query == "SELECT 1 AS total"
