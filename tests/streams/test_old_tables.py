"""A Debezium feed that release 0.2.0 began goes on with new events."""

from datetime import date

import pytest

from etl_cli.targets.progress import request_task
from etl_core.config.feed import DESTINATION_NAMES
from etl_local.google.cloud import LocalCloud
from tests.compatibility.old_release import OldRelease
from tests.keys.stages import FeedStage
from tests.repair.stage import RepairedStage
from tests.streams.events import PLACEHOLDER, START, debezium, decimal_type, jsonl, time_type
from tests.streams.landing import current_rows

pytestmark = [pytest.mark.interop, pytest.mark.timeout(400)]

FEED = '[feeds.{0}]\nfiles = "{0}/*"\ndestination = "{0}"\nunwrap = "debezium"\nkey = "id"\n'
FEEDS = "".join(map(FEED.format, DESTINATION_NAMES))
OLD_LOAD = f"""
from pathlib import Path
from etl_local.google.cloud import LocalCloud
from tests.keys.stages import FeedStage

with LocalCloud(Path("stage").resolve()) as cloud:
    stage = FeedStage(cloud, {FEEDS!r})
    for feed in {DESTINATION_NAMES!r}:
        stage.land(feed + "/old", Path("old.jsonl").read_text())
    stage.drain()
"""


class _Stage(FeedStage, RepairedStage):
    pass


def event(op, key, body, lsn, **source):
    types = {"id": decimal_type(0), "due": time_type("Date")}
    return debezium(op, key and {"id": key, "due": 20521, "body": body}, lsn, types=types, **source)


def test_old_rows_take_their_place_among_new_ones(tmp_path):
    old = [event("c", key, "old", lsn) for lsn, key in enumerate(["AQ==", "Ag==", "Aw==", "BA==", "BQ=="], 9)]
    old += [event("u", "Ag==", PLACEHOLDER, 20), event("u", "Aw==", "newest", 90)]
    old += [event("r", "BQ==", "repaired", None, ts_ms=START + 50)]
    new = [event("t", None, None, 9), event("u", "Ag==", PLACEHOLDER, 30), event("u", "Aw==", "late", 31)]
    new += [event("d", "BA==", None, 32), event("u", "BQ==", "stale", 33)]
    (tmp_path / "old.jsonl").write_text(jsonl(*old))
    OldRelease(tmp_path / "source", "0.2.0").python(OLD_LOAD, cwd=tmp_path)

    with LocalCloud(tmp_path / "stage") as cloud:
        stage = _Stage(cloud, FEEDS)
        for feed in DESTINATION_NAMES:
            stage.land(f"{feed}/new", jsonl(*new))
        stage.drain()

        for feed in DESTINATION_NAMES:
            rows = [("Ag==", 20521, "old"), ("Aw==", 20521, "newest"), ("BQ==", 20521, "repaired")]
            assert current_rows(stage, feed, "id", "due", "body") == rows

        # A rebuild decodes them, those whose raw file is gone too.
        stage.storage.bucket(stage.stage.raw_bucket).delete_blob(
            "parquet/old", generation=stage.reports("parquet/old")[0].generation
        )
        for feed in ("parquet", "bigquery"):
            assert stage.finish(request_task(stage.target, "rebuild", feed=stage.stage.feeds[feed])).state == "done"
            due = date(2026, 3, 9)
            rows = [(2, due, "old"), (3, due, "newest"), (5, due, "repaired")]
            assert current_rows(stage, feed, "id", "due", "body") == rows
