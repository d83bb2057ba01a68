"""Several feeds on one stage, through the real trigger, job and commands."""

import gzip
import json
from contextlib import nullcontext

import pytest
from typer.testing import CliRunner

from etl_cli.main import app
from etl_cli.output.reports import UnknownFileError
from etl_cli.targets.ignored_objects import IgnoredWatch
from etl_cli.targets.local import LocalTarget
from etl_cli.targets.progress import wait_for
from tests.keys.stages import FeedStage
from tests.stages import json_lines

ORDERS = '[feeds.orders]\nfiles = "orders/*"\nrecords_path = "data"\n'
CLICKS = '[feeds.clicks]\nfiles = ["clicks/*.gz", "input/click*"]\nmax_rejected_fraction = 0.5\n'
ROW = json_lines({"id": 1})


def target_of(stage):
    return LocalTarget(stage.stage, stage.cloud.google, stage.cloud.folder)


@pytest.fixture
def ask(monkeypatch):
    """Runs a command in this process, on a stage that the test steps."""

    def ask(stage, *words):
        module = "status" if words[0] == "status" else "requeue"
        monkeypatch.setattr(f"etl_cli.commands.{module}.open_target", lambda *_: nullcontext(target_of(stage)))
        done = CliRunner().invoke(app, [*words, "--stage", "any"], catch_exceptions=False)
        return json.loads(done.stdout) if "--json" in words else " ".join(done.stdout.split())

    return ask


def test_each_feed_has_its_own_rules_schema_table_and_rejects(cloud):
    stage = FeedStage(cloud, ORDERS + CLICKS, max_rejected_fraction=0.0)
    stage.land("orders/a", json.dumps({"data": [{"id": "A-1"}]}))
    stage.land("clicks/a.gz", gzip.compress(f"{ROW}{{broken\n{ROW}".encode()))
    stage.land("input/a.json", json_lines({"id": True}))
    stage.drain()

    tables = {feed: stage.query(f"SELECT id FROM {feed}") for feed in stage.stage.feeds}
    assert tables == {"orders": [("A-1",)], "clicks": [(1,), (1,)], "etl_output": [(True,)]}
    (rejects,) = stage.names(stage.stage.processed_bucket, "rejects/")
    assert "/clicks/" in rejects


def test_files_of_a_removed_feed_wait_with_that_reason_and_load_when_it_is_back(cloud, ask):
    stage = FeedStage(cloud, CLICKS)
    event = stage.upload("input/clicks.json", ROW)
    stage.ledger.record(list(target_of(stage).bucket(stage.stage.raw_bucket).files("")), stage.stage.feeds["clicks"])
    stage.change(feeds=ORDERS)
    assert stage.deliver(event).json["status"] == "repeated"

    assert "A deploy removed the feed clicks" in " ".join(stage.sweep()["problems"])
    (file,) = ask(stage, "status", "--feed", "clicks", "--json")["files"]
    assert (file["state"], stage.alive()) == ("queued", [])
    assert "A deploy removed the feed clicks" in file["error"]
    owner = target_of(stage)
    owner.stops_with_command = True
    assert wait_for(owner, [], quiet=True) == [], "run must not wait for it"

    stage.change(feeds=CLICKS)
    stage.drain()
    assert [(report.feed, report.rows) for report in stage.reports()] == [("clicks", 1)]


def test_backfill_gives_a_new_feed_the_objects_that_no_feed_has_rows_of(cloud, ask):
    stage = FeedStage(cloud, "")
    for name in ("input/clicks.json", "input/clicks.jsonl", "clicks/a.gz", "clicks/.b.gz", "orders/a"):
        stage.land(name, ROW)
    stage.drain()
    stage.change(feeds=ORDERS + CLICKS)

    def queued(*options):
        return sorted(file["name"] for file in ask(stage, "backfill", "--json", *options)["files"])

    assert queued("--dry-run", "--prefix", "orders/") == ["orders/a"]
    assert queued("--feed", "clicks") == ["clicks/a.gz", "input/clicks.jsonl"]
    stage.drain()
    assert stage.query("SELECT (SELECT count(*) FROM clicks), (SELECT count(*) FROM etl_output)") == [(2, 1)]
    assert queued("--feed", "clicks") == []


def test_what_no_feed_takes_is_logged_for_the_metric_and_listed_by_status(cloud, ask, capfd):
    stage = FeedStage(cloud, 'ignore = "theirs/**"\n' + ORDERS)
    listed = ["input/_temporary/0/a.json", "input/a.jsonl.gz"]
    for name in (*listed, "orders/_SUCCESS", "theirs/a.json"):
        assert stage.land(name, ROW).json["status"] == "ignored"

    lines = [json.loads(line) for line in "".join(capfd.readouterr()).splitlines() if line.startswith("{")]
    assert [line["file"] for line in lines if line["event"] == "object_ignored"] == listed
    assert [ignored["name"] for ignored in ask(stage, "status", "--json")["ignored"]] == listed
    assert 'files = "input/*.jsonl.gz" would take it' in ask(stage, "status")
    assert ask(stage, "status", "--since", "2999-01-01", "--json")["ignored"] == []
    with pytest.raises(UnknownFileError, match="is in the bucket, and is ignored"):
        ask(stage, "status", "a.jsonl.gz")


def test_many_ignored_objects_of_one_kind_do_not_hide_another(cloud, ask):
    stage = FeedStage(cloud, ORDERS)
    for name in (*(f"logs/{number}.txt" for number in range(25)), "returns/a.json"):
        stage.upload(name, ROW)

    answer = ask(stage, "status", "--json")

    assert (len(answer["ignored"]), answer["ignored_count"]) == (21, 26)
    assert answer["ignored"][-1]["name"] == "returns/a.json"
    assert "and 5 more" in ask(stage, "status")


def test_dev_tells_of_an_ignored_object_once_and_nobody_calls_a_loaded_one_ignored(cloud, ask):
    stage = FeedStage(cloud, CLICKS)
    stage.load("clicks/a.gz", ROW)
    stage.change(feeds=ORDERS)
    watch = IgnoredWatch(target_of(stage))
    assert list(watch.new()) == ask(stage, "status", "--json")["ignored"] == []

    stage.upload("clicks/a.gz", ROW * 2)

    assert [ignored.name for ignored in watch.new()] == ["clicks/a.gz"]
    assert list(watch.new()) == []
