"""`init --from` knows change events, and the docs' example mirrors a table."""

import re
from pathlib import Path

from etl_cli.project.feed_file import parse_project
from etl_cli.scaffold.feed_suggestions import suggest_project
from tests.keys.stages import FeedStage
from tests.programs import ROOT
from tests.streams.events import datastream, datastream_avro, debezium, decimal_type, jsonl, record, time_type


def test_both_services_are_recognised_beside_truncates_and_tombstones(tmp_path):
    types, row = {"price": decimal_type(2), "created_at": time_type("Timestamp")}, {"id": 1, "price": "1234"}
    row["created_at"] = 1772352930045
    samples = {
        "orders/1.json": jsonl(debezium("t", None, 1, types=types), debezium("c", row, 2, types=types)).encode(),
        "orders/2.json": jsonl({"schema": None, "payload": None}, None, debezium("d", row, 3, types=types)).encode(),
        "users/1.json": jsonl(debezium("c", '{"_id": {"$oid": "65f0"}}', None, ord=1)).encode(),
        "bins/1.json": jsonl(datastream("backfill", {"code": "a"}, 1, keys=["code"])).encode(),
        "sites/1.avro": datastream_avro(record("payload", id="long"), datastream("DELETE", {"id": 1}, 1)),
        "plain/1.json": jsonl({"id": 1, "op": "t"}).encode(),
    }
    for name, content in samples.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)

    text, skipped = suggest_project(tmp_path, {name: tmp_path / name for name in samples})

    feeds = parse_project(text, Path()).feed_file.feeds
    assert {feed.name: (feed.unwrap, feed.key, feed.columns) for feed in feeds} == {
        "orders": ("debezium", ("id",), {}),
        "users": ("debezium", ("_id",), {}),
        "bins": ("datastream", (), {}),
        "sites": ("datastream", (), {}),
        "plain": (None, (), {}),
    }
    assert skipped == []


def test_the_example_in_the_docs(cloud):
    page = (ROOT / "docs/loading/mirror.md").read_text()
    stage = FeedStage(cloud, re.findall(r"```toml\n(.*?)```", page, re.DOTALL)[0])
    for file in sorted((ROOT / "examples/shop/data/cdc/stock").iterdir(), reverse=True):
        stage.land(f"cdc/stock/{file.name}", file.read_bytes())
    stage.drain()

    assert stage.query(re.findall(r'lakedrop query "(.*?)"', page)[0]) == [("LAMP", 3), ("MUG", 9)]
