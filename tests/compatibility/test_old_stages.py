"""Stages that earlier releases wrote, with work left half done, open and go on loading.

Never change an archive to make a test pass. The scripts beside them say what is in each.
"""

import json
import tarfile
from contextlib import contextmanager
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from etl_cli.main import app
from etl_cli.targets.local_lineage import with_local_lineage
from etl_cli.targets.progress import request_task
from etl_cli.targets.saved_settings import load_settings
from etl_core.config.settings import Settings
from etl_core.model.requeue import replay_loads
from etl_core.state.documents import collecting_unreadable
from etl_core.state.queue import Ticket
from etl_core.state.sweep_record import last_sweep
from etl_local.google.cloud import LocalCloud
from etl_local.stage.deployment import local_stage
from etl_local.stage.query import connect
from tests.compatibility.make_archives import ARCHIVES
from tests.repair.stage import RepairedStage
from tests.stages import json_lines
from tests.subscriber import Subscriber

DESTINATIONS = ("parquet", "bigquery", "iceberg")
RAW = "gs://local-raw-data/input"
PARQUET = "gs://local-processed-data/output"
BIGQUERY = "lakedrop-local.local_processed.etl_output"


def command(folder, *arguments):
    result = CliRunner().invoke(app, [*arguments, "--json", "--dir", str(folder)], catch_exceptions=False)
    assert (result.exit_code, result.stderr) == (0, "")
    return json.loads(result.stdout)


def select(folder, destination, sql):
    with connect(folder, local_stage("unused", Settings(use_catalog=destination == "bigquery"))) as database:
        return database.execute(sql).fetchall()


def rows(folder, destination):
    return select(folder, destination, "SELECT id, Full_Name, tags[1] FROM etl_output ORDER BY id")


def load_ids(folder, destination):
    return {load_id for (load_id,) in select(folder, destination, "SELECT _load_id FROM etl_output")}


def states(report):
    return {(file["name"], file["destination"]): file["state"] for file in report["files"]}


def edges(report):
    return {(edge["input"].removeprefix(f"{RAW}/"), edge["output"]) for edge in report["edges"]}


def edges_sent_directly(folder):
    """Only the lineage database knows these. Google's links could be imported again if it were lost."""
    return CliRunner().invoke(app, ["lineage", "show", "--dir", str(folder)]).stdout.count("and OpenLineage")


@pytest.fixture(autouse=True)
def without_pauses(monkeypatch):
    for module in ("etl_core.state.tasks", "etl_trigger.scheduler.batch_runner", "etl_trigger.scheduler.outcomes"):
        monkeypatch.setattr(f"{module}.WRITE_INTERVAL", timedelta(0))
    monkeypatch.setattr("etl_trigger.scheduler.batch_runner._TIME_TO_APPEAR", timedelta(0))


def unpack(version, folder):
    with tarfile.open(ARCHIVES / f"{version}.tar.xz") as archive:
        archive.extractall(folder, filter="data")


def settle(stage):
    """Runs all that is queued. The old release's batches, whose jobs have died, are reported as failed."""

    def is_idle():
        for batch_id in stage.alive():
            if stage.stage.release not in stage.cloud.batches.find(batch_id)["pysparkBatch"]["mainPythonFileUri"]:
                stage.cloud.batches.end(batch_id, "FAILED", "The driver was lost.")
        return not stage.names(stage.stage.state_bucket, "queue/")

    is_idle()
    stage.run_until(is_idle)
    assert stage.sweep()["problems"] == []


@contextmanager
def opened(folder):
    """The stage with its saved settings, sending lineage to its own lineage service."""
    settings = load_settings(folder).settings
    with LocalCloud(folder) as cloud, with_local_lineage(cloud, local_stage("unused", settings)) as stage:
        chosen = ("lineage", "lineage_url", "lineage_token_secret", "use_catalog")
        yield RepairedStage(cloud, **{name: getattr(stage.settings, name) for name in chosen})


def finish_the_queue(folder):
    with opened(folder) as stage:
        settle(stage)


def test_a_stage_of_0_1_0_opens_finishes_its_queue_and_replays(tmp_path):
    unpack("0.1.0", tmp_path)
    a, b, c = [(1, "Åse", None), (2, None, "x")], [(3, "Bo", None)], [(4, "Cy", None)]
    d, e = [(5, "d", None)], [(6, "e", None)]

    assert states(command(tmp_path, "status")) == {
        ("input/a.json", "parquet"): "loaded",
        ("input/a.json", "bigquery"): "queued",
        ("input/b.json", "bigquery"): "loaded",
        ("input/c.json", "parquet"): "queued",
        ("input/d.json", "parquet"): "running",
        ("input/e.json", "bigquery"): "running",
    }
    assert rows(tmp_path, "parquet") == a
    assert select(tmp_path, "bigquery", "SELECT id, Full_Name FROM etl_output") == [(3, "Bo")]
    assert edges(command(tmp_path, "lineage", "show")) == {("a.json", PARQUET), ("b.json", BIGQUERY)}
    assert edges_sent_directly(tmp_path) == 2

    finish_the_queue(tmp_path)
    expected = {"parquet": a + c + d, "bigquery": a + b + e}
    assert {destination: rows(tmp_path, destination) for destination in expected} == expected
    assert edges_sent_directly(tmp_path) == 6
    assert edges(command(tmp_path, "lineage", "show")) == {
        ("a.json", PARQUET),
        ("a.json", BIGQUERY),
        ("b.json", BIGQUERY),
        ("c.json", PARQUET),
        ("d.json", PARQUET),
        ("e.json", BIGQUERY),
    }

    for destination in expected:
        before = load_ids(tmp_path, destination)
        command(tmp_path, "replay", "--all", "--set", f"use_catalog={destination == 'bigquery'}")
        finish_the_queue(tmp_path)
        assert rows(tmp_path, destination) == expected[destination]
        assert load_ids(tmp_path, destination).isdisjoint(before)


def test_a_stage_of_0_2_0_finishes_its_loads_and_tasks_and_goes_on(tmp_path, monkeypatch):
    unpack("0.2.0", tmp_path)
    a, b, started = [("a", 1), ("a", 2)], [("b", 2), ("b", 3)], [("started", 6)]
    expected = {
        "keyed": [*a, *b, ("committed", 4), ("published", 5), *started, ("queued", 7)],
        "filling": a + b,
        "swapping": a + b + started,
        "swapped": a + b + started,
        "unloading": b,
    }

    def rows_of(table):
        return stage.query(f"SELECT File_Name, id FROM {table} ORDER BY id, File_Name")

    def check_rows():
        wanted = {f"{kind}_{place}": found for kind, found in expected.items() for place in DESTINATIONS}
        tables = " UNION ALL ".join(f"SELECT '{feed}' AS feed, File_Name, id FROM {feed}" for feed in wanted)
        found = stage.query(f"SELECT * FROM ({tables}) ORDER BY id, File_Name")
        assert {feed: [row[1:] for row in found if row[0] == feed] for feed in wanted} == wanted

    with LocalCloud(tmp_path) as cloud, collecting_unreadable() as unreadable:
        feeds = (ARCHIVES / "lakedrop.toml").read_text()
        stage = RepairedStage(cloud, feeds=feeds, spark_max_concurrent_batches=40)
        tasks = stage.ledger.tasks.requests().tasks
        assert len(tasks) == 13

        settle(stage)
        check_rows()
        assert {stage.ledger.tasks.outcome(task_id).state for task_id in tasks} == {"done"}
        assert rows_of("keyed_bigquery_current") == [row for row in expected["keyed"] if row != ("a", 2)]
        stage.run_until(lambda: not stage.names(stage.stage.state_bucket, "outbox/"))
        told = {message.get("file") for message in Subscriber(stage).pull()}
        assert told >= {f"keyed_{place}/{file}" for place in DESTINATIONS for file in ("b", "committed", "published")}

        # A job of the old release might be alive, and would take a load without a manifest for uncommitted.
        assert last_sweep(stage.ledger.state).older_release_at
        monkeypatch.setattr("etl_trigger.sweep.steps._LONGEST_START", timedelta(days=100_000))
        kept = stage.names(stage.stage.state_bucket, "manifests/")
        stage.sweep()
        assert stage.names(stage.stage.state_bucket, "manifests/") == kept
        monkeypatch.setattr("etl_trigger.sweep.steps._LONGEST_START", timedelta(days=-100_000))
        # The old rows can still be found and replaced, when their manifests are gone.
        stage.run_until(lambda: not stage.names(stage.stage.state_bucket, "manifests/"))
        for place in DESTINATIONS:
            feed = stage.stage.feeds[f"keyed_{place}"]
            for load in replay_loads(stage.ledger.history(f"{feed.name}/a"), feed, failed_only=False):
                stage.ledger.queue.add(Ticket(load, stage.ledger.clock.now(), 100))
            stage.land(f"swapped_{place}/new", json_lines({"id": 8, "File Name": "new"}))
            request_task(stage.target, "rebuild", feed=stage.stage.feeds[f"unloading_{place}"])
        settle(stage)
        expected["swapped"].append(("new", 8))
        check_rows()
        assert not unreadable
