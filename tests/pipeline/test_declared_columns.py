"""Declarations through a whole stage: from either place that holds them, into each destination."""

import hmac
import json
import re

import pytest

from etl_cli.project.feed_file import parse_project
from etl_core.config.feed import DESTINATION_NAMES
from etl_core.errors import SettingsError, UnavailableError
from etl_core.gcp.secrets import read_hash_key
from etl_local.google.data_lineage import DataLineage
from etl_local.google.storage.objects import Objects
from tests.loader.declarations.cases import CASES
from tests.loader.declarations.written import readable
from tests.stages import Stepped, json_lines

PRIVATE = """
[feeds.people]
files = "people/*"
destination = "{}"
max_rejected_fraction = 0.5
columns = {{ "c.ssn" = {{ drop = true }}, "c.email" = {{ hash = true }}, age = {{ min = 0 }} }}
"""
PERSON = {"age": 30, "c": {"ssn": "private-ssn", "email": "private-email", "city": "public-city"}}


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value)


def emails(stage):
    return [email for (email,) in stage.query("SELECT c.email FROM people WHERE age = 30")]


@pytest.mark.parametrize("destination", DESTINATION_NAMES)
@pytest.mark.parametrize("place", ["columns", "schema_file"])
def test_every_conversion_reaches_the_table(cloud, tmp_path, place, destination):
    fields = {f"v_{name}": declaration for name, (declaration, _) in CASES.items()}
    (tmp_path / "schema.json").write_text(json.dumps({"fields": fields}))
    declared = f"columns = {toml(fields)}" if place == "columns" else 'schema_file = "schema.json"'
    stage = Stepped(cloud, feeds=f'[feeds.t]\nfiles = "*"\ndestination = "{destination}"\n{declared}', source=tmp_path)
    values = [(f"v_{name}", text, value) for name, (_, cases) in CASES.items() for text, value in cases.items()]

    stage.land("a.json", "".join(f'{{"{key}":{text}}}\n' for key, text, _ in values))
    stage.drain()

    rows = stage.query(f"SELECT {', '.join(fields)}, _rescued FROM t ORDER BY _source_record")
    for (key, text, value), (*cells, rescued) in zip(values, rows, strict=True):
        cell = cells[list(fields).index(key)]
        assert cell == value or str(cell) == str(value) == "nan", text
        assert (rescued is None) == (value is not None), text


@pytest.fixture
def written(monkeypatch):
    """Each object outside the raw bucket, and each lineage event, by name. The stage itself keeps only some."""
    kept, put, record = [], Objects.put, DataLineage._record

    def put_and_keep(objects, bucket, name, *arguments, **options):
        stored = put(objects, bucket, name, *arguments, **options)
        if bucket != "local-raw-data":
            kept.append((name, objects.content(stored).read_bytes()))
        return stored

    def record_and_keep(lineage, parent, event):
        kept.append(("lineage", json.dumps(event).encode()))
        return record(lineage, parent, event)

    monkeypatch.setattr(Objects, "put", put_and_keep)
    monkeypatch.setattr(DataLineage, "_record", record_and_keep)
    return kept


@pytest.mark.parametrize("destination", DESTINATION_NAMES)
def test_no_byte_outside_the_raw_bucket_holds_a_dropped_or_hashed_value(cloud, written, capsys, destination):
    stage = Stepped(cloud, feeds=PRIVATE.format(destination))
    odd = [{"c": {"ssn": ["private-list"], "email": {"private-key": 1}}}, {"c": "private-parent"}, PERSON | {"age": -1}]
    odd += [{"c[ssn]": "private-flat", "c[0]": {"\ufeffssn ": "private-flat", "email[1]": "private-flat"}}]
    broken = '{"c": {"ssn": private-bare}}\n{"c": {"ssn": "private-cut\n'

    stage.land("people/a.json", json_lines(*[PERSON] * 5, *odd) + broken)
    stage.land("people/b.json", json_lines({"c": {"SSN": "private-case"}}))
    stage.land("people/d.json", json_lines({"c_ssn": "private-case"}))
    stage.land("people/c.json", '[{"c": {"ssn" "private-array"}}]')
    stage.drain()
    stage.sweep()

    assert sorted(stage.states()) == ["failed", "failed", "failed", "loaded"]
    key = read_hash_key(cloud.google, stage.stage)
    assert emails(stage) == [hmac.new(key, b"private-email", "sha256").hexdigest()] * 5
    assert {"staging", "rejects", "manifests", "outbox", "plans"} <= {name.split("/")[0] for name, _ in written}
    assert not any(key in content for _, content in written)
    raw = {blob.download_as_bytes() for blob in stage.storage.list_blobs(stage.stage.raw_bucket)}
    files = [
        content for path in cloud.folder.rglob("*") if path.is_file() and (content := path.read_bytes()) not in raw
    ]
    everything = (
        b"".join(map(readable, [*files, *(content for _, content in written)])) + capsys.readouterr().out.encode()
    )
    assert [mark for mark in (b"public-city", b"lakedrop_load", b"a.json is published") if mark not in everything] == []
    assert re.findall(rb"private-(?:ssn|email|list|key|parent|bare|cut|case|flat|array)", everything) == []


def test_a_local_stage_keeps_its_key_and_the_setting_pins_another(cloud):
    cloud.add_secret("ours", "a" * 32 + "\n")
    cloud.add_secret("ours", "b" * 32)
    stage = Stepped(cloud, feeds=PRIVATE.format("parquet"))
    own = read_hash_key(cloud.google, stage.stage)
    stage.change(max_attempts=2)
    assert read_hash_key(cloud.google, stage.stage) == own

    stage.change(hash_key_secret="projects/acme/secrets/ours/versions/1")
    stage.land("people/a.json", json_lines(PERSON))
    stage.drain()

    assert emails(stage) == [hmac.new(b"a" * 32, b"private-email", "sha256").hexdigest()]


def test_a_short_key_stops_the_batch_and_not_the_file(cloud):
    cloud.add_secret("local-hash-key", "short")
    stage = Stepped(cloud, feeds=PRIVATE.format("parquet"))
    stage.land("people/a.json", json_lines(PERSON))

    with pytest.raises(UnavailableError, match="must hold at least 32 ASCII characters"):
        stage.run_job(stage.await_batch())

    assert (stage.states(), emails(stage)) == (["queued"], [])


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ('{ n = { type = "integer", mni = 1 } }', "n has the unknown option 'mni'; the nearest is min"),
        ('{ ssn = "string" }', "ssn would undo its drop in schema.json"),
    ],
)
def test_wrong_columns_are_refused_when_the_project_is_read(tmp_path, columns, cause):
    (tmp_path / "schema.json").write_text('{"fields": {"ssn": {"drop": true}}}')

    with pytest.raises(SettingsError, match=f"feed t: columns cannot be used: {cause}"):
        parse_project(f'[feeds.t]\nfiles = "*"\nschema_file = "schema.json"\ncolumns = {columns}', tmp_path)
