"""Stored data between release dea7f54 and this one, in both directions."""

import json
import tarfile
from contextlib import contextmanager

from typer.testing import CliRunner

from etl_cli.main import app
from etl_cli.targets.local_lineage import with_local_lineage
from etl_cli.targets.saved_settings import load_settings
from etl_core.config.settings import Settings
from etl_local.google.cloud import LocalCloud
from etl_local.stage.deployment import local_stage
from etl_local.stage.query import connect
from tests.compatibility.make_archives import ARCHIVES
from tests.stages import Stepped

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


@contextmanager
def opened(folder):
    """The stage with its saved settings, sending lineage to its own lineage service."""
    settings = load_settings(folder).settings
    with LocalCloud(folder) as cloud, with_local_lineage(cloud, local_stage("unused", settings)) as stage:
        chosen = ("lineage", "lineage_url", "lineage_token_secret", "use_catalog")
        yield Stepped(cloud, **{name: getattr(stage.settings, name) for name in chosen})


def finish_the_queue(folder):
    with opened(folder) as stage:
        stage.drain()
        assert stage.sweep()["problems"] == []


def test_a_stage_written_by_the_old_release_opens_finishes_its_queue_and_replays(tmp_path):
    with tarfile.open(ARCHIVES / "0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    a, b, c = [(1, "Åse", None), (2, None, "x")], [(3, "Bo", None)], [(4, "Cy", None)]

    assert states(command(tmp_path, "status")) == {
        ("input/a.json", "parquet"): "loaded",
        ("input/a.json", "bigquery"): "queued",
        ("input/b.json", "bigquery"): "loaded",
        ("input/c.json", "parquet"): "queued",
    }
    assert rows(tmp_path, "parquet") == a
    assert select(tmp_path, "bigquery", "SELECT id, Full_Name FROM etl_output") == [(3, "Bo")]
    assert edges(command(tmp_path, "lineage", "show")) == {("a.json", PARQUET), ("b.json", BIGQUERY)}
    assert edges_sent_directly(tmp_path) == 2

    finish_the_queue(tmp_path)
    expected = {"parquet": a + c, "bigquery": a + b}
    assert {destination: rows(tmp_path, destination) for destination in expected} == expected
    assert edges_sent_directly(tmp_path) == 4
    assert edges(command(tmp_path, "lineage", "show")) == {
        ("a.json", PARQUET),
        ("a.json", BIGQUERY),
        ("b.json", BIGQUERY),
        ("c.json", PARQUET),
    }

    for destination in expected:
        before = load_ids(tmp_path, destination)
        command(tmp_path, "replay", "--all", "--set", f"use_catalog={destination == 'bigquery'}")
        finish_the_queue(tmp_path)
        assert rows(tmp_path, destination) == expected[destination]
        assert load_ids(tmp_path, destination).isdisjoint(before)
