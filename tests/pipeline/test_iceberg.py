"""From landed files to an Iceberg table in the local stage's catalog."""

import json
import subprocess
import sys

import pytest
from werkzeug import Request, Response

from etl_cli.commands.dev import attaching
from etl_core.config.settings import Settings
from etl_core.destinations.locations import iceberg_location
from etl_core.errors import UnavailableError
from etl_core.gcp.iceberg import catalog_url
from etl_core.state.documents import highest_format
from etl_loader.destinations.iceberg import destination
from etl_loader.destinations.iceberg.catalog import RestCatalog, stored_size
from etl_loader.destinations.iceberg.schemas import walk
from etl_local.stage.deployment import local_stage
from etl_local.stage.query import connect
from tests.lineage.processes import serving
from tests.pipeline import iceberg_values as values
from tests.stages import Stepped, json_lines

SECRET = "projects/lakedrop-local/secrets/catalog/versions/latest"


def load(stage, **files):
    for name, text in files.items():
        stage.land(f"events/{name}", text)
    stage.drain()


def table(stage, name="events"):
    return RestCatalog(stage.cloud.google, iceberg_location(stage.stage, name)).load()


def queried(stage):
    with connect(stage.cloud.folder, stage.stage) as database:
        columns = ", ".join(f'"{column}"' for column in values.COLUMNS)
        found = database.execute(f"SELECT {columns} FROM events ORDER BY id").fetchall()
    return [dict(zip(values.COLUMNS, row, strict=True)) for row in found]


def in_pyiceberg(stage, name, expression):
    """In another process, since Arrow's storage client holds the lock that this one's servers need."""
    location = iceberg_location(stage.stage, name)
    lines = attaching(catalog_url(stage.cloud.google, location), location)
    (advised,) = (line.partition(":")[2] for line in lines if "pyiceberg:" in line)
    code = f"table = {advised.removesuffix('.scan().to_arrow()')}; rows = {advised}; print(json.dumps({expression}))"
    imports = "import json; from pyiceberg.catalog.rest import RestCatalog"
    return json.loads(subprocess.check_output([sys.executable, "-c", f"{imports}; {code}"], timeout=120))


@pytest.fixture(scope="module")
def loaded(shared_cloud):
    stage = Stepped(shared_cloud, feeds=values.FEEDS, max_files_per_batch=10)
    load(stage, a=values.FIRST)
    load(stage, b=values.GROWN, c=values.TO_BE_REPLACED, bad=json_lines({"id": 0, "only_here": 1}) + "not JSON")
    load(stage, c=values.REPLACEMENT)
    return stage


def test_every_value_is_kept_through_growth_and_replacement_and_a_failed_file_adds_no_column(loaded):
    assert queried(loaded) == values.rows(1, 2, 3, 4, 5, 6, 8)
    paths = {".".join(path) for path, _, _ in walk(table(loaded).schema["fields"])}
    assert paths >= {"ratio", "who.age", "items.element.n"}
    assert "only_here" not in paths


def test_pyiceberg_attaches_as_dev_says_and_finds_the_rows_by_their_day(loaded):
    conditions = ["at < '1970-01-01T00:00:00+00:00'", "at IS NULL", "id > 5"]
    planned = f"[sum(task.file.record_count for task in table.scan(one).plan_files()) for one in {conditions}]"

    rows, counts = in_pyiceberg(loaded, "events", f"[rows.select(['id']).to_pydict(), {planned}]")

    assert sorted(rows["id"]) == [1, 2, 3, 4, 5, 6, 8]
    assert counts == [1, 1, 3]


def test_a_stage_with_an_iceberg_table_cannot_be_rolled_back_to_a_release_without(cloud):
    stage = Stepped(cloud, destination="iceberg")
    stage.land("input/a.json", json_lines({"id": 1}))
    stage.drain()

    assert stage.query("SELECT id FROM etl_output") == [(1,)]
    assert highest_format(stage.ledger.state) == 3


def test_a_schema_too_large_for_biglake_fails_its_file_and_the_largest_can_go_on_growing(cloud):
    stage = Stepped(cloud, feeds=values.FEEDS)

    def record(count):
        return json_lines({f"k{number}_{'x' * 250}": 1 for number in range(count)} | {"at": "2026-03-01T00:00:00Z"})

    for count in (1200, 1201, 1202, 1400):
        load(stage, **{str(count): record(count)})

    reports = {report.name: report for report in stage.reports()}
    assert "stays under BigLake's limit of 1 MB" in reports["events/1400"].error
    assert stage.query("SELECT count(*) FROM events") == [(3,)]
    assert 700_000 < stored_size(table(stage).json) < 1_000_000


def test_two_batches_that_add_different_columns_at_once_keep_their_values_apart(cloud, monkeypatch):
    stage = Stepped(cloud, destination="iceberg")
    stage.land("input/first.json", json_lines({"id": 0}))
    stage.drain()
    before = table(stage, "etl_output")
    stage.land("input/a.json", json_lines({"id": 1, "a": {"n": 1}}))
    stage.drain()

    # As a batch would number its columns that began before the other one committed.
    numbered = destination.table_field_ids(before)
    monkeypatch.setattr(destination, "table_field_ids", lambda _: numbered)
    stage.land("input/b.json", json_lines({"id": 2, "b": "two"}))
    stage.drain()

    rows = in_pyiceberg(stage, "etl_output", "rows.select(['id', 'a', 'b']).sort_by('id').to_pylist()")
    assert [(row["a"], row["b"]) for row in rows] == [(None, None), ({"n": 1}, None), (None, "two")]


@pytest.fixture
def other_catalog():
    """Has no table. Yields its URI, and the Authorization headers that it has got."""
    seen = []

    @Request.application
    def app(request):
        seen.append(request.headers.get("Authorization"))
        return Response(json.dumps({}), 200 if request.path == "/v1/config" else 404)

    with serving(app) as uri:
        yield uri, seen


@pytest.mark.parametrize(("secret", "header"), [(SECRET, "Bearer t0ken"), (None, None)])
def test_another_catalog_gets_the_token_from_the_secret_or_no_credentials(cloud, other_catalog, secret, header):
    uri, seen = other_catalog
    cloud.add_secret(SECRET, "t0ken\n")
    stage = local_stage("r1", Settings(iceberg_catalog_uri=uri, iceberg_token_secret=secret))

    assert RestCatalog(cloud.google, iceberg_location(stage)).load() is None
    assert seen == [header, header]


def test_a_secret_that_is_no_token_is_not_sent_or_quoted(cloud, other_catalog):
    uri, seen = other_catalog
    cloud.add_secret(SECRET, "t0ken\nmore")
    stage = local_stage("r1", Settings(iceberg_catalog_uri=uri, iceberg_token_secret=SECRET))

    with pytest.raises(UnavailableError, match="token alone") as raised:
        RestCatalog(cloud.google, iceberg_location(stage)).load()

    assert "t0ken" not in str(raised.value)
    assert seen == []


def test_other_destinations_do_not_wait_for_pyiceberg_to_be_imported():
    code = "import sys, etl_transform, etl_loader.bootstrap, etl_cli.main; sys.exit('pyiceberg' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
