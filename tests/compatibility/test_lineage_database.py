"""Lineage databases that earlier releases wrote, on SQLite and PostgreSQL, open whole."""

import json
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from etl_lineage.bootstrap import Service
from etl_lineage.db.tables import metadata
from tests.compatibility.old_release import COMMITS, MissingCommitError, OldRelease
from tests.lineage.conftest import new_database, postgres  # noqa: F401
from tests.lineage.events import action, application, dataset, event, load, run_id
from tests.lineage.workspace import Workspace

FILE, INPUT, OUTPUT, REPORT = "gs://lake/input/é.json", "gs://lake/input", "gs://lake/output", "gs://other/report"
EVENTS = [
    load("first", FILE, OUTPUT, rows=3),
    load("again", FILE, OUTPUT, rows=4, replaces=["first"], second=1),
    application("app", "START", parent="task", second=2),
    action(
        "app", "w", [OUTPUT], [dataset(REPORT, columns={"sum": [(OUTPUT, "n")]})], state="FAIL", error="a\0b", second=3
    ),
    {key: value for key, value in event("view", [REPORT], ["p.d.view"]).items() if key not in ("run", "eventType")},
]
READS = {
    "/v1/connectors": {},
    **{f"/v1/lineage/{what}": {} for what in ("providers", "runs", "edges", "datasets", "coverage")},
    "/v1/lineage/graph": {"dataset": OUTPUT},
    "/v1/lineage/evidence": {"input": OUTPUT, "output": REPORT},
}
IMPORTS = {
    "0.1.0": "from etl_lineage._database import Database; from etl_lineage._tokens import create_token",
    "0.2.0": "from etl_lineage.db.database import Database; from etl_lineage.security.tokens import create_token",
}
# Sets a workspace up and sends events. Prints a write token, a token for producers, and the answers to the reads.
OLD_PROGRAM = """
import json, os, sys
from etl_lineage import main

assert os.path.samefile(main.__file__, "services/etl_lineage/main.py")
url, producer_scope, events, reads = json.loads(sys.argv[1])
os.environ["DATABASE_URL"] = url
client, own = main.create_app().test_client(), {"workspace_id": "w"}
tokens = [create_token(Database(url), "w", scope) for scope in ("write", producer_scope)]
client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {tokens[0]}"
lake = own | {"kind": "gcs", "name": "lake", "config": {"bucket": "lake", "datasets": ["input", "output"]}}
bound = {"connector_id": client.post("/v1/connectors", json=lake).json["connector_id"], "role": "any"}
client.post(f"/v1/connectors/{bound['connector_id']}/sync")
client.post("/v1/lineage/providers", json=own | {"provider_key": "spark", "bindings": [bound]})
for event in events:
    assert client.post("/api/v1/lineage?workspace_id=w&provider_key=spark", json=event).json == {"status": "stored"}
print(json.dumps([*tokens, {path: client.get(path, query_string=own | query).json for path, query in reads.items()}]))
"""


@pytest.fixture(scope="module")
def write_with(tmp_path_factory):
    folders = {version: tmp_path_factory.mktemp("old") for version in COMMITS}
    try:
        releases = {version: OldRelease(folder, version) for version, folder in folders.items()}
    except MissingCommitError as error:
        pytest.skip(str(error))

    def write(version, url, events):
        given = json.dumps([url, "write" if version == "0.1.0" else "ingest", events, READS])
        return json.loads(releases[version].python(IMPORTS[version] + OLD_PROGRAM, given, cwd=folders[version]))

    return write


def holds(new, old):
    """Answers may gain fields. A remedy is not stored, and may be worded anew."""
    if isinstance(old, dict):
        return {key: value if key == "remedy" else holds(new[key], value) for key, value in old.items()}
    if isinstance(old, list) and len(new) == len(old):
        return list(map(holds, new, old))
    return new


def opened(service, token):
    workspace = Workspace(service)
    workspace.id, workspace.token = "w", token
    return workspace


def answers(workspace):
    return {path: workspace.call("GET", path, query=query).json for path, query in READS.items()}


@pytest.mark.interop
@pytest.mark.parametrize(
    "history",
    [{"0.1.0": EVENTS}, {"0.2.0": EVENTS}, {"0.1.0": EVENTS[:2], "0.2.0": EVENTS[2:]}],
    ids=" then ".join,
)
def test_it_opens_whole_and_its_old_runs_have_every_feature(write_with, new_database, history):  # noqa: F811
    url = new_database()
    for version, events in history.items():
        token, producer_token, before = write_with(version, url, events)
    assert len(before["/v1/lineage/graph"]["edges"]) == len(before["/v1/lineage/runs"]["runs"]) == 3

    service = Service.open(url)
    with closing(service.database):
        with service.database.reading() as connection:
            assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        workspace = opened(service, token)
        assert holds(answers(workspace), before) == before
        assert [run["run_id"] for run in workspace.runs(state="FAIL", job="app", dataset=REPORT)] == [run_id("app")]
        loads = workspace.runs(dataset=INPUT)
        assert [(run["outputs"][0]["rows"], run["replaced_by"]) for run in loads] == [(4, None), (3, run_id("again"))]
        assert workspace.read("files", dataset=INPUT)["files"] == [{"uri": FILE, "state": "loaded", "rows": 4}]
        assert opened(service, producer_token).send(EVENTS[0]) == ["duplicate"]
        assert workspace.call("DELETE", f"/v1/lineage/runs/{run_id('app')}").status_code == 200
        assert workspace.graph(OUTPUT) == [(INPUT, OUTPUT)]
