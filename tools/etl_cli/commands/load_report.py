"""The report on files that `run`, `status`, `replay` and `dev` print, as text or JSON."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from datetime import timedelta
from typing import Any

import typer
from rich.text import Text

from etl_cli.commands.query import print_preview
from etl_cli.output.reports import STATES, FileReport, summary
from etl_cli.output.terminal import console, plain, print_json, say, table
from etl_cli.targets.ignored_objects import IgnoredSample
from etl_cli.targets.target import Target
from etl_core.config.feed import DEFAULT_FEED
from etl_core.model.engines import ENGINE_IS_SPARK
from etl_core.model.loads import warnings_among
from etl_core.model.routing import Ignored

_STYLES = {"queued": "yellow", "running": "cyan", "loaded": "green", "failed": "bold red"}
MOST_FILES = 100
_MOST_REMARKS = 40
_MOST_WARNINGS = 5


def files_json(target: Target | None, reports: Sequence[FileReport], ignored: Sequence[Ignored] = ()) -> dict[str, Any]:
    tables = outputs(target, {report.feed for report in reports}) if target else {}
    return {
        "output": next(iter(tables.values())) if len(tables) == 1 else target and target.output,
        "outputs": tables,
        "files": [asdict(report) for report in reports],
        **IgnoredSample.of(ignored).json(),
        "summary": summary(reports, target.stage.feeds if target else {}),
    }


def outputs(target: Target, feed_names: Collection[str]) -> dict[str, str]:
    """Where these feeds' rows go. A feed that has been removed is left out."""
    return {name: target.output_of(feed) for name, feed in target.stage.feeds.items() if name in feed_names}


def report(target: Target, reports: Sequence[FileReport], ignored: Sequence[Ignored] = (), *, as_json: bool) -> None:
    if as_json:
        print_json(files_json(target, reports, ignored))
    else:
        if reports:
            _describe(target, reports)
        IgnoredSample.of(ignored).show()
    if any(report.state == "failed" for report in reports):
        raise typer.Exit(1)


def _describe(target: Target, reports: Sequence[FileReport]) -> None:
    say()
    # Those that need a look come first, if not all can be shown.
    needy = sorted(reports, key=lambda one: (one.state != "failed", not (one.rejected or warnings_among(one.notes))))
    print_files(reports if len(reports) <= MOST_FILES else needy[:MOST_FILES])
    if len(reports) > MOST_FILES:
        say(f"\n{len(reports) - MOST_FILES:,} more files are not listed; --json lists all.", "dim")
        say(summary_line(summary(reports, target.stage.feeds)))
    if any(report.duplicate_of for report in reports):
        say("\nA duplicate adds no rows. To load it again with new settings: lakedrop replay NAME --wait", "dim")
    tables = outputs(target, {report.feed for report in reports})
    first = next((report for report in reports if report.state == "loaded" and report.rows), None)
    if target.folder and first and list(tables) == [first.feed]:
        print_preview(target.folder, target.stage, target.stage.feeds[first.feed], first.duplicate_of or first.load_id)
    say()
    for name, address in tables.items():
        say(f"Output:     {address}" + f" ({name})" * (len(tables) > 1))
    # A failed file's log is the one most likely to be wanted.
    ran = sorted((report for report in reports if report.batch_id), key=lambda report: report.state != "failed")
    if ran and ran[0].batch_id:
        say(f"Driver log: {target.driver_log(ran[0].batch_id)}")


def print_warnings(reports: Sequence[FileReport], total: int | None = None) -> None:
    """Prints the warnings of the newest files whose rows are still in their tables. `total` counts all files'."""
    warnings = [
        f"{report.name}: {warning}"
        for report in reversed(reports)
        if not report.superseded_by
        for warning in warnings_among(report.notes)
    ]
    for warning in warnings[:_MOST_WARNINGS]:
        say(warning, "bold yellow")
    if more := (total or len(warnings)) - len(warnings[:_MOST_WARNINGS]):
        say(f"... and {more:,} more. `lakedrop status NAME` shows one file's.", "yellow")
    if warnings:
        say()


def print_files(reports: Sequence[FileReport], *, with_times: bool = False) -> None:
    print_warnings(reports)
    counts = ["records", "rows", "rejected", "rescued"]
    counts += (count for count in ("erased", "expired") if any(getattr(report, count) for report in reports))
    # When a name has several lines, these tell them apart.
    extra = ["landed_at", "destination"] if len({report.name for report in reports}) < len(reports) else []
    if any(report.feed != DEFAULT_FEED for report in reports):
        extra.insert(0, "feed")
    if any(report.engine_reason not in (None, ENGINE_IS_SPARK) for report in reports):
        extra.append("engine")
    rows = (
        [
            plain(report.name),
            *(plain(getattr(report, key) or "") for key in extra),
            _state(report),
            *(Text(f"{getattr(report, count):,}" if report.ended else "") for count in counts),
            *(_times(report) if with_times else ()),
        ]
        for report in reports
    )
    times = ["finished (UTC)", "took"] if with_times else []
    console().print(table(["file", *extra, "state", *counts, *times], rows, numbers=(*counts, "took")))
    errors = [(report, report.error, "red" if report.ended else "yellow") for report in reports if report.error]
    remarks = errors + [
        (report, note, "dim") for report in reports for note in report.notes if not warnings_among([note])
    ]
    on_spark = (report for report in reports if report.engine == "spark" and report.engine_reason != ENGINE_IS_SPARK)
    remarks += [(report, f"Read by Spark. {report.engine_reason}", "dim") for report in on_spark]
    if remarks:
        say()
    for report, remark, style in remarks[:_MOST_REMARKS]:
        say(remark if report.name in remark else f"{report.name}: {remark}", style)
    if len(remarks) > _MOST_REMARKS:
        say(f"... and {len(remarks) - _MOST_REMARKS:,} more. `lakedrop status NAME` shows one file's.", "dim")


def summary_line(totals: Mapping[str, int]) -> str:
    files = ", ".join(f"{totals[state]:,} {state}" for state in STATES if totals[state]) or "none"
    return (
        f"Files: {files}. Rows: {totals['rows']:,}, rejected: {totals['rejected']:,}, rescued: {totals['rescued']:,}."
    )


def _times(report: FileReport) -> list[Text]:
    finished, seconds = (report.finished_at or "")[: len("2026-03-01T12:00:00")], report.duration_seconds
    if seconds is None:
        return [Text(finished), Text()]
    return [Text(finished), Text(f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds))))]


def _state(report: FileReport) -> Text:
    if report.unloaded_at:
        return Text("unloaded", "dim")
    if report.is_expired:
        return Text("expired", "dim")
    remark = " (duplicate)" if report.duplicate_of else " (replaced)" if report.superseded_by else ""
    remark = remark or " (grown)" * bool(report.already_loaded)
    return Text(report.state + remark, _STYLES[report.state])
