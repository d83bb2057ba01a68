"""`lakedrop query`, and the preview that `run` shows."""

import shutil
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from etl_cli.options import AsJson, Dir, Source, UsageError, choose_stage
from etl_cli.output.terminal import cell, console, print_json, say, table
from etl_cli.targets.saved_settings import chosen_settings
from etl_core.config.feed import Feed
from etl_core.config.stage import Stage
from etl_core.destinations.locations import table_location

_PREVIEW_ROWS = 5
_PREVIEW_CELL = 32
_COLUMN_GAP = 3
_PARTITION = ("year", "month", "day")


def query(
    sql: Annotated[
        str, typer.Argument(help="DuckDB SQL. Each feed is a table; the default one is etl_output.", metavar="SQL")
    ],
    source: Source = None,
    folder: Dir = None,
    as_json: AsJson = False,
) -> None:
    """Query the local stage's output with DuckDB."""
    import duckdb

    from etl_local.stage.deployment import local_stage
    from etl_local.stage.query import connect

    choice = choose_stage(folder, source=source)
    saved = chosen_settings(choice, loading=False)
    stage = local_stage("query", saved.settings, saved.feed_file)
    with connect(choice.folder, stage) as database:
        try:
            result = database.execute(sql)
            headings = _distinct([column[0] for column in result.description]) if result else []
            rows = result.fetchall() if result else []
        except duckdb.CatalogException as error:
            tables = [name for (name,) in database.execute("SHOW TABLES").fetchall()]
            raise UsageError(f"{error}\nThe tables that have rows are {', '.join(tables)}.") from error
        except duckdb.Error as error:
            raise UsageError(str(error)) from error
    if as_json:
        print_json([dict(zip(headings, row, strict=True)) for row in rows])
    else:
        console().print(table(headings, ([cell(value) for value in row] for row in rows)))


def print_preview(folder: Path, stage: Stage, feed: Feed, load_id: str | None) -> None:
    """The first rows of one load, read back from the output, in as many of its own columns as fit the screen."""
    from etl_local.stage.query import connect
    from etl_local.stage.tables import is_elsewhere

    location = table_location(stage, feed.destination, feed.name)
    if is_elsewhere(location):
        return
    with connect(folder, stage) as database:
        result = database.execute(f'SELECT * FROM "{feed.name}" WHERE _load_id = ? LIMIT {_PREVIEW_ROWS}', [load_id])
        headings, rows = [column[0] for column in result.description], result.fetchall()
    columns = {heading: [row[i] for row in rows] for i, heading in enumerate(headings)}
    filled = [heading for heading, values in columns.items() if any(value is not None for value in values)]
    room = shutil.get_terminal_size((110, 24)).columns
    shown: dict[str, list[Text]] = {}
    for heading in sorted(filled, key=lambda heading: heading.startswith("_") or heading in _PARTITION):
        cells = [cell(value) for value in columns[heading]]
        for text in cells:
            text.truncate(_PREVIEW_CELL, overflow="ellipsis")
        room -= max(len(heading), *(text.cell_len for text in cells)) + _COLUMN_GAP
        if room < 0 and shown:
            break
        shown[heading] = cells
    say(f"\nFirst rows, read back from {location.title} ({len(shown)} of {len(headings)} columns):")
    console().print(table(shown, zip(*shown.values(), strict=True)))


def _distinct(headings: list[str]) -> list[str]:
    """The column names, made unique, since a JSON row cannot have the same key twice."""
    distinct: list[str] = []
    for heading in headings:
        while heading in distinct:
            heading += "_"
        distinct.append(heading)
    return distinct
