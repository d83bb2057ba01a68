"""DuckDB, shut off from the network and from all but the given folder."""

import glob
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def open_duckdb(folder: Path) -> "DuckDBPyConnection":
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
    # DuckDB checks a path both as it is given, escaped, and as it is found.
    allowed = ", ".join(literal(path) for path in (str(folder), glob.escape(str(folder))))
    connection.execute(
        f"SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET allowed_directories = [{allowed}]; "
        "SET enable_external_access = false; SET lock_configuration = true"
    )
    return connection


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def file_list(paths: Iterable[Path]) -> str:
    """The paths as a DuckDB list, escaped because DuckDB treats every path as a glob."""
    return "[" + ", ".join(literal(glob.escape(str(path))) for path in paths) + "]"
