"""The real command in its own process, as a user runs it."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import duckdb
import pytest

from tests.stages import COMMAND, json_lines, lakedrop, wait_until

MARKUP = "[bold]a b;$(x).ndjson"


def count(folder):
    return lakedrop("query", "SELECT count(*) AS n FROM etl_output", "--json", cwd=folder)[0]["n"]


def start(*arguments, cwd):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    marked = os.environ | {"STARTED_IN": str(cwd)}
    return subprocess.Popen([COMMAND, *arguments], cwd=cwd, env=marked, start_new_session=True, **pipes)


def processes_of(folder):
    """The ids of the command that `start` ran there and of all its descendants, which inherit the mark."""
    listing = subprocess.run(["ps", "axeww"], capture_output=True, check=True).stdout
    return [line.split()[0] for line in listing.splitlines() if f"STARTED_IN={folder}".encode() in line]


def first_run(folder):
    """Of a good file, one with a bad line, and one that is not JSON."""
    (folder / "good.json").write_text('[{"id": 1, "city": "[red]Oslo\\u001b[2J"}, {"id": 2, "price": 1.5}]')
    (folder / MARKUP).write_text(json_lines(*({"id": n} for n in range(10, 20))) + "{oops\n")
    (folder / "page.json").write_text("<html></html>")
    files = ["good.json", MARKUP, "page.json"]
    return lakedrop("run", *files, "--set", "max_files_per_batch=5", cwd=folder, status=1)


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    """For tests that change nothing."""
    folder = tmp_path_factory.mktemp("loaded")
    return folder, first_run(folder)


def test_run_says_what_landed_what_failed_and_shows_rows(loaded):
    _, said = loaded
    assert f"as input/{MARKUP}.json" in said
    assert "input/page.json" in said
    assert "HTML" in said
    assert "[red]Oslo\\x1b[2J" in said
    assert Path(said.rpartition("Driver log: ")[2].strip()).is_file()


def test_status_reports_each_file_and_filters(loaded):
    folder, _ = loaded
    answer = lakedrop("status", "--json", cwd=folder, status=1)
    counts = [(f["name"], f["state"], f["attempts"], f["records"], f["rows"], f["rejected"]) for f in answer["files"]]
    assert counts[:2] == [("input/good.json", "loaded", 1, 2, 2, 0), (f"input/{MARKUP}.json", "loaded", 1, 11, 10, 1)]
    assert answer["summary"].items() >= {("loaded", 2), ("failed", 1), ("rows", 12)}
    assert duckdb.execute("SELECT count(*) FROM read_parquet(?)", [f"{answer['output']}/**/*"]).fetchall()[0] == (12,)

    filtered = lakedrop("status", "--state", "loaded", "--prefix", "g", "--since", "2020-01-01", "--json", cwd=folder)
    assert [file["name"] for file in filtered["files"]] == ["input/good.json"]


def test_status_of_one_file_has_its_history_rejects_and_log(loaded):
    answer = lakedrop("status", f"{MARKUP}.json", "--log", "--json", cwd=loaded[0])
    assert [step["state"] for step in answer["history"]] == ["running", "loaded"]
    assert "{oops" in str(answer["rejects"])
    assert "is published" in answer["log"]
    assert "{oops" in lakedrop("status", MARKUP, cwd=loaded[0])
    assert "No file named input/typo.json" in lakedrop("status", "typo.json", cwd=loaded[0], status=1)


def test_query_prints_rows_as_strict_json(loaded):
    sql = "SELECT id, price, 'nan'::double AS x, 1.10 AS x, DATE '2026-03-01' AS d FROM etl_output WHERE id = 2"
    assert lakedrop("query", sql, "--json", cwd=loaded[0]) == [
        {"id": 2, "price": 1.5, "x": "NaN", "x_": "1.10", "d": "2026-03-01"}
    ]
    assert "nonsense" in lakedrop("query", "SELECT nonsense FROM etl_output", cwd=loaded[0], status=2)


def test_schema_lists_columns_with_their_keys_and_when_they_were_added(loaded):
    (feed,) = lakedrop("schema", "etl_output", "--json", cwd=loaded[0])["feeds"]
    printed = lakedrop("schema", cwd=loaded[0])
    columns = {column["name"]: column for column in feed["columns"]}
    assert {name: column["type"] for name, column in columns.items()} == {
        "id": "integer",
        "city": "string",
        "price": "float",
    }
    assert f"price float price {columns['price']['added_at'][:16].replace('T', ' ')}" in " ".join(printed.split())
    assert "There is no feed 'absent'" in lakedrop("schema", "absent", cwd=loaded[0], status=2)


def test_a_moved_stage_still_knows_its_files_so_the_same_one_adds_no_rows(loaded, tmp_path):
    shutil.copytree(loaded[0], tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("page.json"))
    (file,) = lakedrop("run", "good.json", "--json", cwd=tmp_path)["files"]
    assert (file["state"], file["rows"], bool(file["duplicate_of"])) == ("loaded", 2, True)
    assert count(tmp_path) == 12


def test_a_dry_run_lists_files_and_changes_nothing(loaded):
    folder, _ = loaded
    before = lakedrop("status", "--json", cwd=folder, status=1)
    failed = lakedrop("replay", "--failed", "--dry-run", "--json", cwd=folder)
    moved = lakedrop("backfill", "--set", "use_catalog=true", "--prefix", "input/go", "--dry-run", "--json", cwd=folder)
    assert [file["name"] for file in failed["files"] + moved["files"]] == ["input/page.json", "input/good.json"]
    assert lakedrop("status", "--json", cwd=folder, status=1) == before


@pytest.mark.interop
@pytest.mark.usefixtures("without_jvm")
def test_backfill_fills_the_other_destination_and_replay_replaces_its_rows(tmp_path):
    first_run(tmp_path)
    queued = lakedrop("backfill", "--set", "use_catalog=true", "--set", "max_files_per_batch=1", "--json", cwd=tmp_path)
    assert len(queued["files"]) == 3
    assert lakedrop("backfill", "--json", cwd=tmp_path)["files"] == []

    dev = start("dev", cwd=tmp_path)
    try:
        wait_until(lambda: "Copy .json files to" in dev.stdout.readline())
        wait_until(lambda: "failed" in dev.stdout.readline())
        (file,) = lakedrop("replay", "good.json", "--wait", "--json", cwd=tmp_path)["files"]
        assert "other settings" in lakedrop("run", "good.json", "--set", "use_catalog=false", cwd=tmp_path, status=2)
        (tmp_path / ".lakedrop/buckets/local-raw-data/input/copied.json").write_text('{"id": 3}')
        wait_until(lambda: "input/copied.json   loaded" in dev.stdout.readline())
        assert len(processes_of(tmp_path)) > 1
        rows = lakedrop("query", "SELECT id, _load_id FROM etl_output WHERE id < 4 ORDER BY id", "--json", cwd=tmp_path)
    finally:
        dev.send_signal(signal.SIGINT)
        dev.communicate(timeout=30)

    assert [(row["id"], row["_load_id"] == file["load_id"]) for row in rows] == [(1, True), (2, True), (3, False)]
    assert (dev.returncode, processes_of(tmp_path)) == (0, [])
    status = lakedrop("status", "--json", cwd=tmp_path, status=1)
    files = status["files"]
    assert status["summary"]["rows"] == count(tmp_path) == 13
    backfilled = [f for f in files if f["load_id"] in {queued_file["load_id"] for queued_file in queued["files"]}]
    assert (len(backfilled), len({f["batch_id"] for f in backfilled})) == (2, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.json"], "There is no file absent.json"),
        (["run", __file__, "--set", "use_catalog"], "NAME=VALUE"),
        (["run", __file__, "--set", "spark_executors=1"], "spark_executors"),
        (["run", __file__, "--set", "use_catalog=true", "--stage", "dev"], "only on a local stage"),
        (["status", "--since", "yesterday"], "--since takes"),
        (["replay"], "Say what to replay"),
    ],
)
def test_wrong_usage_exits_with_2_and_creates_nothing(tmp_path, arguments, message):
    assert message in lakedrop(*arguments, cwd=tmp_path, status=2)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.interop
@pytest.mark.parametrize("use_catalog", ["false", "true"])
def test_a_run_killed_at_any_moment_is_finished_by_the_same_command(tmp_path, use_catalog):
    names = [f"{name}.json" for name in "abcd"]
    for name in names:
        (tmp_path / name).write_text(json_lines(*({"file": name, "n": n} for n in range(50))))
    arguments = ["run", *names, "--set", f"use_catalog={use_catalog}", "--json"]
    for seconds in (0.4, 0.8, 1.3, 2, 3, 5, 7, 9, 11):
        run = start(*arguments, cwd=tmp_path)
        time.sleep(seconds)
        os.killpg(run.pid, signal.SIGKILL)
        run.communicate()
        wait_until(lambda: not processes_of(tmp_path), 10)

    assert [file["rows"] for file in lakedrop(*arguments, cwd=tmp_path)["files"]] == [50] * 4
    sql = "SELECT count(*) AS n, count(DISTINCT (file, n)) AS different FROM etl_output"
    assert lakedrop("query", sql, "--json", cwd=tmp_path) == [{"n": 200, "different": 200}]
    assert {file["state"] for file in lakedrop("status", "--json", cwd=tmp_path)["files"]} == {"loaded"}
