"""`lakedrop schema`."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import pairwise
from typing import Annotated, Any

import typer

from etl_cli.options import AsJson, Dir, Source, StageName, choose_stage, find_feed
from etl_cli.output.terminal import console, plain, print_json, say, table
from etl_cli.targets.chosen_stage import open_target
from etl_cli.targets.saved_settings import stage_exists

_HEADINGS = ("column", "type", "key", "added (UTC)", "version")


def schema(
    feed_name: Annotated[str | None, typer.Argument(metavar="[FEED]", help="Only this feed's.")] = None,
    source: Source = None,
    folder: Dir = None,
    stage: StageName = None,
    as_json: AsJson = False,
) -> None:
    """Show each table's columns, the keys that fill them, and when each was added or widened."""
    from etl_loader.schema.store import feed_columns

    choice = choose_stage(folder, stage, source=source)
    found: list[dict[str, Any]] = []
    if choice.deployed or stage_exists(choice.folder):
        with open_target(choice, "read") as target:
            feeds = target.stage.feeds
            for feed in [find_feed(feeds, feed_name)] if feed_name else feeds.values():
                columns = [asdict(column) for column in feed_columns(target.ledger.state, feed)]
                found.append({"name": feed.name, "columns": columns})
    else:
        say(f"There is no local stage in {choice.folder} yet. `lakedrop run FILE` makes one.", errors=as_json)
    if as_json:
        print_json({"feeds": found})
        return
    for index, described in enumerate(found):
        say("\n" * bool(index) + described["name"], "bold")
        if described["columns"]:
            console().print(table(_HEADINGS, map(_row, described["columns"]), numbers=["version"]))
            for line in _widenings(described["columns"]):
                say(line)
        else:
            say("No columns yet.", "dim")


def _widenings(columns: list[dict[str, Any]]) -> Iterator[str]:
    for column in columns:
        for was, becomes in pairwise([*column["earlier_types"], column]):
            when = f"{was['widened_at']:%Y-%m-%d %H:%M}, version {was['version']}"
            yield f"{column['name']} was widened from {was['type']} to {becomes['type']} ({when})."


def _row(column: dict[str, Any]) -> list[Any]:
    key = "(no longer filled)" if column["retired"] else column["key"] or "(from the transform)"
    cells = column["name"], column["type"], key, f"{column['added_at']:%Y-%m-%d %H:%M}", column["version"]
    return [plain(cell, "dim" * column["retired"]) for cell in cells]
