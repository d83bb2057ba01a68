"""SQL over what a local stage has loaded. It reads only the stage's folder, so the stage need not be running."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from etl_core.config.feed import DEFAULT_FEED, Feed
from etl_core.config.stage import Stage
from etl_core.destinations.locations import table_location
from etl_core.errors import LakedropError
from etl_core.model.tasks import TaskList
from etl_core.state.documents import decode
from etl_core.state.tasks import TASK_LIST
from etl_loader.keys.current import Current
from etl_loader.keys.view import DUCKDB, current_rows, view_name
from etl_loader.schema.columns import Schema
from etl_loader.schema.store import schema_folder
from etl_local.server.duckdb_sandbox import identifier, open_duckdb
from etl_local.server.folder import bucket_folder, check_format
from etl_local.stage.tables import is_elsewhere, rows_query

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


class NothingLoadedError(LakedropError):
    """No feed of the stage has a table or a file yet."""


def connect(folder: Path, stage: Stage) -> "DuckDBPyConnection":
    """A connection in which each feed that has loaded rows is a view of its own name, beside its current rows."""
    check_format(folder)
    place = folder.resolve()
    locations = {name: table_location(stage, feed.destination, name) for name, feed in stage.feeds.items()}
    queries = {name: rows for name, location in locations.items() if (rows := rows_query(place, location))}
    if not queries and any(map(is_elsewhere, locations.values())):
        raise NothingLoadedError(
            f"`lakedrop query` reads only the local stage's own catalog, and not {stage.settings.iceberg_catalog_uri}. "
            "Query that one with Spark or pyiceberg."
        )
    if not queries:
        tables = "any feed's table" if len(locations) > 1 else locations[DEFAULT_FEED].address()
        raise NothingLoadedError(
            f"No rows have been loaded into {tables} on the local stage in {folder}. "
            "Load a file with `lakedrop run FILE`."
        )
    connection = open_duckdb(place)
    for name, rows in queries.items():
        connection.execute(f"CREATE VIEW {identifier(name)} AS {rows}")
        feed, current = stage.feeds[name], view_name(name)
        if feed.refresh_every and (stored := rows_query(place, table_location(stage, feed.destination, current))):
            connection.execute(f"CREATE VIEW {identifier(current)} AS {stored}")
        elif feed.has_current:
            _create_current_view(connection, feed, bucket_folder(place, stage.state_bucket))
    return connection


def _create_current_view(connection: "DuckDBPyConnection", feed: Feed, state_folder: Path) -> None:
    """Adds the view `<feed>_current` to a connection that has the feed's table."""
    # Names count down, so the first is the newest.
    newest = min((state_folder / schema_folder(feed.name, _table_version(feed, state_folder))).glob("*-v*.json"))
    schema = decode(Schema, newest.read_text(encoding="utf-8"), str(newest))
    table = connection.sql(f"FROM {identifier(feed.name)}")
    present = set(_paths(zip(table.columns, table.types, strict=True)))
    query = current_rows(feed.name, Current.of(feed, schema, present), DUCKDB)
    connection.execute(f"CREATE VIEW {identifier(view_name(feed.name))} AS {query}")


def _table_version(feed: Feed, state_folder: Path) -> str:
    """The version of the feed's table. Each rebuild starts a new one, with its own schema."""
    path = state_folder / TASK_LIST
    tasks = decode(TaskList, path.read_text(encoding="utf-8"), str(path)) if path.exists() else TaskList()
    return tasks.versions.get(feed.table_id, "")


def _paths(columns: Iterable[tuple[str, Any]], prefix: str = "") -> Iterator[str]:
    for name, kind in columns:
        yield prefix + name
        if kind.id == "struct":
            yield from _paths(kind.children, f"{prefix}{name}.")
