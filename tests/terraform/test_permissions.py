"""The pipeline runs on the grants of Terraform's mocked plan, and needs each of them that has no reason given here."""

import io
from fnmatch import fnmatchcase

import pytest

from etl_cli.commands.repair.erased_values import erasure_of, given_values
from etl_cli.release.outdated_tables import require_rebuild
from etl_cli.targets.progress import request_task
from etl_cli.targets.target import Target
from etl_core.destinations.locations import iceberg_location
from etl_core.errors import LakedropError
from etl_core.state.activity import Activity
from etl_core.state.partitions import partitions_of
from etl_loader.destinations.registry import table_details
from tests.cli.release.conftest import checkout  # noqa: F401
from tests.express.service import express_for
from tests.permissions import ROLES, allows, enforcing
from tests.repair.conftest import open_stage  # noqa: F401
from tests.stages import json_lines, wait_until
from tests.terraform.grants import grants
from tests.terraform.test_access import STAGE

CALLERS = ("trigger", "spark", "express", "operators", "erasers", "deploy")
FEEDS = """
[feeds.orders]
files = "orders/*"
destination = "bigquery"
engine = "{engine}"
key = "id"
refresh_every = "1d"
columns.email = {{ hash = true }}
[feeds.clicks]
files = "clicks/*"
destination = "iceberg"
engine = "{engine}"
[feeds.stock]
files = "stock/*"
engine = "{engine}"
"""
# The grants that no local call needs, and what does.
REASONS = {
    "spark dataproc.worker *": "Dataproc runs no batch without it.",
    "spark storage.objectUser acme-spark-staging": "Dataproc writes the driver's output as this account.",
    "spark dataplex.* acme-curated": "A transform may read and write the lake's tables.",
    "trigger run.invoker *": "Cloud Run checks it, in front of the express service.",
    "operators storage.objectViewer acme-spark-staging": "For the output of a batch, which `status` prints.",
    "* storage.objectViewer acme-terraform": "Terraform reads the stage's outputs for the command.",
    "deploy artifactregistry.writer *": "Docker pushes the images.",
    "operators storage.objectUser acme-raw-data*": "Both cover input/, so that operator_folders never withdraws it.",
    "operators storage.objectViewer acme-raw-data": "Needed once operator_folders narrows what they may write.",
    "operators storage.objectViewer acme-iceberg": "Operators may query the tables with an engine of their own.",
}


@pytest.fixture(scope="module")
def planned(terraform):
    return terraform.apply("modules/stage", STAGE | {"lineage": "managed", "biglake_catalog": {}})[0]


def test_the_table_of_roles_has_the_custom_roles_as_terraform_makes_them(planned):
    for role in planned.all("google_project_iam_custom_role"):
        assert set(ROLES[role["role_id"]].split()) == set(role["permissions"])


def work_on(stage, engine):
    """Takes over the other engine's BigQuery job, and then does each kind of work on this engine."""
    stage.change(FEEDS.format(engine="spark" if engine == "auto" else "auto"), retry_backoff_seconds=900)
    stage.cloud.faults.fail("bigquery.jobs.insert", 403, after=True)
    name = f"orders/taken-by-{engine}"
    stage.land(name, json_lines({"id": 0}))
    stage.run_until(lambda: any(entry.cause == "refused" for entry in stage.ledger.history(name).entries))
    stage.change(FEEDS.format(engine=engine), engine=engine, retry_backoff_seconds=0)
    stage.drain()

    operator, feeds = Target(stage.stage, stage.cloud.google_as("operators")), stage.stage.feeds
    for value in (2, 2.5):
        text = json_lines(*({"id": id, "email": f"{id}@example.com", engine: value} for id in (1, 2))) + "{broken\n"
        for folder in ("orders", "clicks", "stock", "input"):
            stage.land(f"{folder}/{engine}-{value}.json", text + json_lines({"id": 3}) * 30)
        stage.drain()
    # An eraser is an operator too, whose storage client stays.
    operator.google = stage.cloud.google_as("erasers")
    erasures = {name: erasure_of(operator, feeds[name], given_values(["id=1"], None), lifts=False) for name in feeds}
    tasks = [("erase", name, {"erasure": erasure}) for name, erasure in erasures.items()]
    for kind, name, details in [("rebuild", "orders", {}), ("refresh", "orders", {}), *tasks]:
        outcome = stage.finish(request_task(operator, kind, feed=feeds[name], **details))
        assert outcome.state == "done", outcome.message


def operate(stage):
    """Makes each kind of call that an operator's commands make to a stage in use."""
    operator = Target(stage.stage, stage.cloud.google_as("operators"))
    operator.storage.bucket(stage.stage.raw_bucket).blob("stock/more").upload_from_file(io.BytesIO(b"{}"))
    assert any(operator.lines(stage.stage.processed_bucket, "rejects/"))
    assert table_details(operator.google, iceberg_location(stage.stage, "clicks"))["metadata_location"]


def deploy_over_rows(checkout, stage):  # noqa: F811
    """Deploys to a new stage and examines it, and then asks what a change of rules costs on one with rows."""
    checkout.apply("dev", express_url=stage.stage.express_url)
    checkout.deploy("dev")
    with pytest.raises(LakedropError, match="newest are"):
        checkout.deploy("dev", "--version", "0123456789ab")
    checkout.lakedrop("doctor", "--stage", "dev")
    ledger = Target(stage.stage, stage.cloud.google_as("deploy")).ledger
    assert Activity(ledger).refresh()
    assert partitions_of(ledger.history("stock/auto-2.json").entries[0].load, ledger.state).days
    require_rebuild(ledger, stage.stage.feeds["stock"])


@pytest.mark.interop
def test_the_grants_are_enough_and_each_is_needed(planned, cloud, open_stage, checkout, monkeypatch):  # noqa: F811
    granted = grants(planned)
    with enforcing(cloud, granted) as running, enforcing(checkout.cloud, granted) as deploying:
        # A refused call would be tried again until the wait runs out.
        monkeypatch.setattr(
            "tests.stages.wait_until", hurried := lambda until: wait_until(lambda: running.refused or until())
        )
        monkeypatch.setattr("tests.repair.stage.wait_until", hurried)
        stage = open_stage(feeds=FEEDS.format(engine="auto"), max_files_per_batch=9, bigquery_interval_seconds=0)
        with express_for(stage) as service:
            change = stage.change
            stage.change = lambda *feeds, **settings: (change(*feeds, **settings), service.deploy(stage.stage.release))
            for engine in ("spark", "auto"):
                work_on(stage, engine)
            operate(stage)
            deploy_over_rows(checkout, stage)

    assert stage.query("SELECT id, count(*) FROM orders WHERE id < 3 GROUP BY 1 ORDER BY 1") == [(0, 2), (2, 4)]
    allowing = [{grant for grant in granted if allows(grant, need)} for need in running.used | deploying.used]
    needed = {grant for some in allowing if len(some) == 1 for grant in some}
    others = {grant for grant in granted - needed if grant.startswith(CALLERS)}
    assert sorted(grant for grant in others if not any(fnmatchcase(grant, known) for known in REASONS)) == []
    assert [known for known in REASONS if not any(fnmatchcase(grant, known) for grant in others)] == []
