"""Starting the service, and its commands."""

import gzip
import json
import os
import subprocess
import sys
from contextlib import closing

import psycopg
import pytest
import requests
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from typer.testing import CliRunner

from etl_cli.commands.lineage import app as command
from etl_core.errors import FormatError
from etl_lineage.bootstrap import Service
from etl_lineage.db.database import Database
from etl_lineage.db.tables import metadata
from tests.lineage.events import event
from tests.lineage.processes import free_port, listens, running, wait_until
from tests.lineage.workspace import Workspace, pairs

# Forked after the slow imports, so that the instances really do migrate at once.
FOUR_INSTANCES = """
import multiprocessing, alembic.command, psycopg, etl_lineage.main

def start():
    together.wait()
    assert etl_lineage.main.create_app().test_client().get("/health").status_code == 200

forking = multiprocessing.get_context("fork")
together = forking.Barrier(4)
instances = [forking.Process(target=start) for _ in range(4)]
for instance in instances:
    instance.start()
print([instance.join() or instance.exitcode for instance in instances])
"""


def lineage(database_url, *arguments):
    return CliRunner().invoke(command, [*arguments, "--database-url", database_url])


def test_a_new_database_has_the_tables_that_the_code_expects(service):
    with service.database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_several_instances_can_start_at_once_on_an_empty_database(new_database):
    environment = os.environ | {"DATABASE_URL": new_database()}
    assert subprocess.check_output([sys.executable, "-c", FOUR_INSTANCES], env=environment) == b"[0, 0, 0, 0]\n"


def test_a_database_from_a_newer_release_is_left_alone(new_database):
    url = new_database()
    with closing(Database(url)) as database, database.writing() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = 'future'")
    with pytest.raises(FormatError, match="newer release"):
        Database(url)


def test_a_lost_connection_asks_for_a_retry_which_then_works(postgres):
    url = postgres.new_database()
    service = Service.open(url)
    with closing(service.database), psycopg.connect(url, autocommit=True) as other:
        workspace = Workspace(service)
        workspace.provider()
        other.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
        # Spark's listener tries only once more.
        assert [workspace.post(json=event("copy")).status_code for _ in range(2)] == [503, 200]


def test_serve_needs_no_set_up_and_takes_events_with_a_token_from_the_image_command(tmp_path):
    port, log = free_port(), tmp_path / "log"
    environment = {name: value for name, value in os.environ.items() if name != "DATABASE_URL"}
    serve = [
        sys.executable,
        "-c",
        "from etl_cli.commands.lineage import app; app()",
        "serve",
        "--port",
        str(port),
    ]
    create = [sys.executable, "-m", "etl_lineage", "token", "create", "--workspace", "w", "--scope", "write"]
    with running(serve, log, cwd=tmp_path, env=environment) as process, requests.Session() as session:
        database = {"DATABASE_URL": f"sqlite:///{tmp_path}/.lakedrop/lineage.db"}
        token = subprocess.check_output(create, env=environment | database, text=True).removesuffix("\n")
        wait_until(lambda: listens(port), process, log)
        session.headers["Authorization"], url = f"Bearer {token}", f"http://127.0.0.1:{port}/v1"
        connector = {"workspace_id": "w", "kind": "gcs", "name": "lake", "config": {"bucket": "lake", "datasets": []}}
        bound = {
            "connector_id": session.post(f"{url}/connectors", json=connector).json()["connector_id"],
            "role": "any",
        }
        provider = {"workspace_id": "w", "provider_key": "spark", "bindings": [bound]}
        receiver = session.post(f"{url}/lineage/providers", json=provider).json()["receiver_url"]
        body = gzip.compress(json.dumps(event("copy", ["gs://lake/a"], ["gs://lake/b"])).encode())
        session.post(receiver, data=iter([body[:9], body[9:]]), headers={"Content-Encoding": "gzip"})
        assert pairs(session.get(f"{url}/lineage/runs?workspace_id=w").json()["runs"][0]) == [("a", "b")]


def test_tokens_are_listed_without_their_secret_and_revoked_by_id(tmp_path):
    url = f"sqlite:///{tmp_path}/lineage.db"
    token = lineage(url, "token", "create", "--workspace", "w", "--scope", "read", "--name", "ci").stdout.strip()
    listed = lineage(url, "token", "list").stdout
    assert listed.split("\t")[1:4] == ["w", "read", "active"]
    assert token[-64:] not in listed
    assert lineage(url, "token", "revoke", listed.split()[0]).exit_code == 0
    assert json.loads(lineage(url, "token", "list", "--json").stdout)[0]["revoked_at"]
    assert lineage(url, "token", "revoke", "unknown").exit_code == 1
    assert lineage(url, "token", "create", "--workspace", "w", "--scope", "admin").exit_code == 2


def test_sync_carries_on_past_a_failing_connector_and_exits_with_1(tmp_path, monkeypatch, closed_port):
    monkeypatch.delenv("ICEBERG_REST_ALLOW_PRIVATE_NETWORK", raising=False)
    url = f"sqlite:///{tmp_path}/lineage.db"
    workspace = Workspace(Service.open(url))
    workspace.connector("iceberg_rest", "first", uri=f"http://127.0.0.1:{closed_port}")
    workspace.connector("gcs", "second", bucket="lake", datasets=["a", "b"])
    result = lineage(url, "sync")
    first, second = result.stdout.splitlines()
    assert (result.exit_code, "not public" in first, second) == (
        1,
        True,
        f"{workspace.id} 'second': synced. Tables: 2.",
    )


@pytest.mark.parametrize(("scheme", "status"), [("postgres", 1), ("mysql", 2)])
def test_a_database_that_cannot_be_used_is_explained_without_its_password(scheme, status, closed_port):
    result = lineage(f"{scheme}://me:hunter2@127.0.0.1:{closed_port}/lineage", "token", "list")
    assert (result.exit_code, result.stdout) == (status, "")
    assert "database" in result.stderr
    assert "hunter2" not in result.stderr
