"""The commands that the console and `feeds` print, run as they are printed."""

import shlex
import signal
from contextlib import contextmanager

import pytest
import requests

from tests.cli.console.shop import orders
from tests.lineage.processes import running
from tests.stages import COMMAND, lakedrop, wait_until

pytestmark = pytest.mark.interop

FEED = '[feeds.{name}]\nfiles = "orders/{glob}"\n{more}\n'


class Dev:
    def __init__(self, folder, log):
        self.folder, self.log = folder, log
        line = wait_until(lambda: [line for line in log.read_text().splitlines() if "Console:" in line])[0]
        self.address, _, token = line.split()[1].partition("#token=")
        self.headers = {"Authorization": f"Bearer {token}"}

    def read(self, path):
        return requests.get(f"{self.address}api/{path}", headers=self.headers, timeout=60).json()

    def attention(self):
        return {item["title"]: item for item in self.read("stage") and self.read("overview").get("attention", ())}

    def item(self, title):
        return wait_until(lambda: self.attention().get(title), 60)

    def follow(self, remedy, *more):
        return lakedrop(*shlex.split(remedy["command"])[1:], *more, cwd=self.folder)

    def land(self, name, text):
        path = self.folder / ".lakedrop/buckets/local-raw-data/orders" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)

    def rows(self):
        return {feed["name"]: feed["rows"] for feed in self.read("stage") and self.read("overview")["feeds"]}


@contextmanager
def dev(folder):
    with running([COMMAND, "dev"], folder / "dev.log", cwd=folder, stop_with=signal.SIGINT) as process:
        yield Dev(folder, folder / "dev.log")
    assert process.returncode == 0


def test_remedies_work_while_one_dev_follows_the_project_with_one_console(tmp_path):
    def declare(name="orders", glob="*.json", more=""):
        (tmp_path / "lakedrop.toml").write_text(FEED.format(name=name, glob=glob, more=more))

    declare()
    with dev(tmp_path) as stage:
        stage.land("half.json", orders(2) + "broken\n")
        stage.land("junk.json", "junk")
        stage.land("b.ndjson", orders(3))
        replay, backfill = stage.item("2 files failed in orders"), stage.item("No feed takes 1 object")

        declare(more="fils = 1")
        wait_until(lambda: "there is no key fils" in stage.log.read_text(), 60)
        lenient = "max_rejected_fraction = 0.5"
        declare(glob="*json", more=lenient)
        # At once, so that it has to wait for `dev` to take up the change.
        stage.follow(replay)
        stage.follow(backfill)
        wait_until(lambda: stage.rows() == {"orders": 5}, 60)
        stage.follow(stage.item("1 file failed in orders")["dismissal"])
        wait_until(lambda: list(stage.attention()) == ["1 record rejected in orders"], 60)

        declare("sales", "*json", lenient)
        stage.follow(stage.item("2 files of orders not loaded yet in sales"))
        wait_until(lambda: stage.rows() == {"sales": 5}, 60)
        stage.follow(stage.item("The table of the removed feed orders is still there"), "--yes")
        wait_until(lambda: list(stage.attention()) == ["1 record rejected in sales"], 60)


def test_rows_are_printed_in_an_ascii_locale(tmp_path, monkeypatch):
    (tmp_path / "a.json").write_text('{"city": "Z\\u00fcrich"}')
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "Z\\xfcrich" in lakedrop("run", "a.json", "--set", "engine=auto", cwd=tmp_path)
