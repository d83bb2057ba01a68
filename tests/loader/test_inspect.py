import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from etl_cli.commands.inspect import inspect_file
from etl_core.config.feed import Feed
from etl_core.gcp.storage import GcsBucket
from etl_loader.schema.columns import Schema
from etl_loader.schema.store import SchemaStore
from tests.loader.table import lines

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def inspect(tmp_path, capsys):
    def run(content, state=None, as_json=True, **settings):
        (path := tmp_path / "a.json").write_bytes(content.encode() if isinstance(content, str) else content)
        would_load = inspect_file(path, Feed(**settings), state, as_json=as_json)
        printed = capsys.readouterr().out
        return would_load, json.loads(printed) if as_json else printed

    return run


@pytest.mark.parametrize(
    ("text", "layout"),
    [("", "empty"), ("[{}, {}]", "array"), ("{}\n", "object"), ("{}\n{}\n", "lines"), ("{}{}\n", "concatenated")],
)
def test_the_layout_and_the_encoding_are_named(inspect, text, layout):
    _, report = inspect(gzip.compress(text.encode("utf-16")))

    assert (report["layout"], report["encoding"], report["gzip"]) == (layout, "utf-16-le", True)


def test_a_pipe_is_not_taken_for_an_empty_file(tmp_path, capsys):
    os.mkfifo(pipe := tmp_path / "pipe")

    assert not inspect_file(pipe, Feed(), None, as_json=False)
    assert "This is a pipe" in capsys.readouterr().out


def test_the_file_is_held_against_the_current_table_which_stays_as_it_is(inspect, table, cloud):
    cloud.create_bucket("state")
    state = GcsBucket(cloud.google.storage(), "state")
    table.load(lines({"id": 1}))
    SchemaStore(state).save_successor(Schema(0, table.latest().input, table.latest().output))

    would_load, report = inspect(lines({"id": "x", "a b": [1]}) + "oops\n", state, max_rejected_fraction=0.5)

    assert would_load
    assert [report[name] for name in ("records", "rows", "rejected", "rescued_paths")] == [2, 1, 1, {"id": 1}]
    assert report["columns"] == [
        {"name": "id", "type": "integer", "key": "id", "renamed": False, "new": False},
        {"name": "a_b", "type": "integer[]", "key": '"a b"', "renamed": True, "new": True},
    ]
    assert report["rejects"][0].startswith("At line 2, byte 24")
    assert len(list(state.names("schema/"))) == 1


def test_a_file_that_would_fail_says_why(inspect):
    would_load, printed = inspect("id,name\n1,Ada\n", as_json=False)

    assert not would_load
    assert "Would fail" in printed
    assert "looks like CSV" in printed


def test_a_schema_file_that_cannot_be_read_would_fail(inspect, tmp_path):
    would_load, report = inspect("{}", schema_file=str(tmp_path / "absent.json"))

    assert not would_load
    assert "absent.json cannot be read" in report["error"]


def test_keys_are_shown_as_text(inspect):
    _, printed = inspect(lines({"[red]x\x9b": 1}), as_json=False)

    assert r'"[red]x\x9b"' in printed


@pytest.mark.parametrize("path", sorted((EXAMPLES / "data").iterdir()), ids=lambda path: path.name)
@pytest.mark.parametrize("schema_file", [None, str(EXAMPLES / "orders.schema.json")], ids=["plain", "declared"])
def test_the_example_files_load_cleanly(inspect, path, schema_file):
    would_load, report = inspect(path.read_bytes(), schema_file=schema_file)

    assert (would_load, report["rejected"], report["rescued"]) == (True, 0, 0)
    # Only the web shop has coupons.
    assert set(report["notes"]) <= {"The declaration of coupon matched no value in the file."}


def test_neither_spark_nor_google_s_clients_are_imported():
    script = (
        "import sys, etl_cli.commands.inspect; print(sorted({'pyspark', 'google.auth', 'pandas'} & set(sys.modules)))"
    )

    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"
