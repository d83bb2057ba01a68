"""What needs a person, the most urgent first, each with the command that mends it. Nothing here does I/O."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal

from etl_cli.console.files import reason_without_name
from etl_cli.console.snapshots import Snapshot
from etl_core.config.feed import FEED_FILE
from etl_core.model.loads import warnings_among
from etl_core.model.routing import removed_feed_reason

# The sweep runs each minute on a deployed stage, and every few seconds on a local one that is running.
_SILENT_DEPLOYED, _SILENT_LOCAL = timedelta(minutes=5), timedelta(seconds=30)
_MOST_PROBLEMS = 5


@dataclass(frozen=True)
class Item:
    tone: Literal["bad", "warn"]
    title: str
    detail: str
    # What to do, and the arguments of the `lakedrop` command that goes with it.
    remedy: str
    arguments: Sequence[str]
    # The page's address for the things concerned.
    place: Mapping[str, str] = field(default_factory=dict)
    # The object that `detail` is about.
    example: str | None = None


def command_line(arguments: Sequence[str], options: Sequence[str], name: str | None = None) -> str:
    """A `lakedrop` command, quoted so that it is safe to paste in a shell."""
    named = [] if name is None else ["--", name] if name.startswith("-") else [name]
    return shlex.join(["lakedrop", *arguments, *options, *named])


def of_stage(snapshot: Snapshot) -> Iterator[Item]:
    yield from _silent_sweep(snapshot)
    checking = ["status", "--summary"] if snapshot.is_local else ["doctor"]
    for problem in snapshot.problems[:_MOST_PROBLEMS]:
        yield Item("bad", "The stage reports a problem", problem, "Mend the cause, then check:", checking)
    for feed, count in Counter(entry.load.feed for entry in snapshot.files.waiting).items():
        if feed not in snapshot.feeds:
            title, place = f"{_files(count)} waiting for a removed feed", {"view": "files", "feed": feed}
            going_on = ["dev"] if snapshot.is_local else ["deploy"]
            yield Item("bad", title, removed_feed_reason(feed), "Declare it, then:", going_on, place)
    if ignored := [one for one in snapshot.ignored or () if not one.expected]:
        title = f"No feed takes {len(ignored):,} object{'s' * (len(ignored) > 1)}"
        remedy = f"In {FEED_FILE}, add a glob to ignore. Or declare a feed, and then:"
        yield Item("warn", title, ignored[0].reason, remedy, ["backfill"], {"view": "ignored"}, ignored[0].name)


def of_feed(snapshot: Snapshot, summary: Mapping[str, Any]) -> Iterator[Item]:
    name = summary["name"]
    files, feed, place = snapshot.files, snapshot.feeds[name], {"view": "feed", "feed": name}
    if failed := files.in_state(feed, "failed"):
        yield Item(
            "bad",
            f"{_files(summary['failed'])} failed in {name}",
            reason_without_name(failed[0]),
            "Upload a corrected file, or change the feed's rules and then:",
            ["replay", "--failed", "--feed", name],
            place | {"state": "failed"},
            failed[0].load.file.name,
        )
    task = next((task for task in snapshot.tasks if task.feed == name), None)
    if task and task.state == "failed":
        yield Item(
            "bad", f"{name} did not {task.kind}", task.message, "Mend the cause, then:", [task.kind, name], place
        )
    if reason := snapshot.outdated.get(name):
        yield Item("warn", f"{name} needs a rebuild", reason, "One rebuild mends it:", ["rebuild", name], place)
    if summary["late"]:
        yield Item(
            "warn",
            f"{name} is late",
            f"It expects a file every {summary['expect_every']}, and none has landed for longer than that.",
            "Check its producer. To queue files that were never recorded:",
            ["backfill", "--feed", name],
            place,
        )
    if held := [
        entry
        for entry in files.in_state(feed, "queued")
        if entry.cause not in (None, "needs_spark", "deferred", "task")
    ]:
        yield Item(
            "warn",
            f"{_files(len(held))} waiting for another attempt in {name}",
            reason_without_name(held[0]),
            "The sweep tries again by itself. To see each reason:",
            ["status", "--state", "queued", "--feed", name],
            place | {"state": "queued"},
            held[0].load.file.name,
        )
    if warned := [entry for entry in files.in_state(feed, "loaded") if entry.notes and warnings_among(entry.notes)]:
        yield Item(
            "warn",
            f"A column of {name} is mostly null in {_files(snapshot.count(feed, 'warned', warned))}",
            warnings_among(warned[0].notes)[0],
            "Declare the column. The table is rebuilt with the change:",
            ["dev"] if snapshot.is_local else ["deploy"],
            place,
            warned[0].load.file.name,
        )


def _silent_sweep(snapshot: Snapshot) -> Iterator[Item]:
    silence = snapshot.read_at - (snapshot.swept_at or snapshot.made_at)
    if not snapshot.is_local and silence > _SILENT_DEPLOYED:
        detail = "Until it runs again, no batch is settled, no failed attempt is repeated and no lost event is found."
        yield Item("bad", "The sweep has stopped", detail, "Find the cause:", ["doctor"])
    has_work = snapshot.files.waiting or any(not task.ended for task in snapshot.tasks)
    if snapshot.is_local and silence > _SILENT_LOCAL and has_work:
        detail = "Files load, and tables are rebuilt, only while a command runs the local stage."
        yield Item("warn", "Work is waiting on a stopped stage", detail, "Start it:", ["dev"])


def _files(count: int) -> str:
    return f"{count:,} file{'s' * (count != 1)}"
