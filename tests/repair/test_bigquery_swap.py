import pytest
from google.api_core.exceptions import BadRequest
from google.cloud.bigquery import CopyJobConfig, SchemaField, Table, TimePartitioning

from etl_loader.destinations.bigquery.table import BigQueryTable
from etl_loader.destinations.registry import google_clients, open_table
from tests.repair.stage import orders

BY_DAY = 'partition_by = "at"\ncolumns.at = "timestamp"'
READER = {"role": "roles/bigquery.dataViewer", "members": {"user:reader@example.com"}}


@pytest.fixture
def stage(open_stage):
    stage = open_stage(feeds=orders("bigquery"))
    stage.load("1", {"n": 1, "at": "2020-05-06T07:00:00Z"})
    stage.client, stage.table = stage.cloud.google.bigquery(), f"{stage.stage.project}.{stage.stage.dataset}.orders"
    return stage


def grant(stage, *bindings):
    policy = stage.client.get_iam_policy(stage.table)
    policy.bindings = list(bindings)
    stage.client.set_iam_policy(stage.table, policy)


def annotate(stage, **properties):
    table = stage.client.get_table(stage.table)
    table.schema = [SchemaField.from_api_repr(table.schema[0].to_api_repr() | properties), *table.schema[1:]]
    stage.client.update_table(table, ["schema"])


@pytest.mark.interop
def test_grants_and_descriptions_stay_and_new_partitioning_waits_until_there_is_no_grant_to_lose(stage):
    grant(stage, READER)
    annotate(stage, description="How many")
    assert stage.finish(stage.rebuild()).state == "done"
    assert stage.client.get_iam_policy(stage.table).bindings == [READER]

    stage.change(orders("bigquery", BY_DAY))
    assert "would lose its own grants" in stage.finish(stage.rebuild()).message
    grant(stage)
    assert stage.finish(stage.rebuild()).state == "done"

    table = stage.client.get_table(stage.table)
    assert (table.time_partitioning.field, table.schema[0].description) == ("at", "How many")
    stage.load("2", {"n": 2, "at": "2020-05-07T07:00:00Z"})
    stage.finish(stage.unload("1"))
    assert stage.values("n") == [2]


def test_policy_tags_and_row_access_policies_stop_it_before_any_file_is_read(stage):
    annotate(stage, policyTags={"names": ["projects/p/locations/us/taxonomies/1/policyTags/2"]})
    assert "policy tags on n" in stage.finish(stage.rebuild()).message

    annotate(stage, policyTags={"names": []})
    path = f"{stage.client.get_table(stage.table).path}/rowAccessPolicies"
    stage.client._connection.api_request("POST", path, data={"filterPredicate": "n > 0"})
    assert "row access policies" in stage.finish(stage.rebuild()).message
    assert stage.values("n") == [1]


def test_a_copy_that_keeps_failing_is_given_up_and_the_feed_goes_on(stage, monkeypatch):
    # As if somebody deleted the new table just after the swap was decided.
    monkeypatch.setattr(BigQueryTable, "take_descriptions", lambda table, _: table.discard())

    outcome = stage.finish(stage.rebuild())
    stage.load("2", {"n": 2})

    assert (outcome.state, stage.values("n")) == ("failed", [1, 2])
    assert "the table is as it was. BigQuery job swap_" in outcome.message


def test_a_load_that_wakes_after_a_swap_brings_back_no_column_and_no_table(stage):
    def manifest():
        return stage.ledger.manifest(stage.ledger.history("orders/1").entries[-1].load)

    old = manifest()
    stage.change(orders("bigquery", "columns.n = { drop = true }"))
    stage.finish(task := stage.rebuild())
    state, feed = stage.ledger.state, stage.stage.feeds["orders"]
    table = open_table(stage.stage, google_clients(stage.cloud.google, state, state, stage.stage.labels), feed)

    table.add([old])
    table.rebuilt(task.id).add([manifest()])

    assert list(stage.columns()) == ["at"]
    assert [table.table_id for table in stage.client.list_tables(stage.stage.dataset)] == ["orders"]


def test_the_local_stage_refuses_a_copy_across_partitionings(stage):
    other = Table(f"{stage.table}_other", [SchemaField("at", "TIMESTAMP")])
    other.time_partitioning = TimePartitioning("DAY", "at")
    stage.client.create_table(other)

    with pytest.raises(BadRequest, match="Incompatible table partitioning"):
        stage.client.copy_table(
            other, stage.table, job_config=CopyJobConfig(write_disposition="WRITE_TRUNCATE")
        ).result()
