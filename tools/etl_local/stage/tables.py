"""Each destination's table as a DuckDB query over the stage's folder."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import assert_never

from etl_core.destinations.locations import BigQueryLocation, IcebergLocation, Location, ParquetLocation
from etl_local.google.biglake import catalog
from etl_local.google.biglake.files import current_files
from etl_local.google.bigquery.queries import select_rows
from etl_local.google.bigquery.tables import TABLE_KIND, Table
from etl_local.server.duckdb_sandbox import file_list, identifier
from etl_local.server.folder import bucket_folder, cloud_folder
from etl_local.server.json_api import Json


def rows_query(folder: Path, location: Location) -> str | None:
    """SQL that selects the table's rows, or None if the table is missing or has no files."""
    match location:
        case ParquetLocation():
            return _parquet_rows(folder, location)
        case BigQueryLocation():
            return _bigquery_rows(folder, location)
        case IcebergLocation():
            return _iceberg_rows(folder, location)
    assert_never(location)


def is_elsewhere(location: Location) -> bool:
    """Whether the table is in another catalog than the stage's own, and so not in its folder."""
    return isinstance(location, IcebergLocation) and not location.is_googles


def _parquet_rows(folder: Path, location: ParquetLocation) -> str | None:
    files = sorted((bucket_folder(folder, location.bucket) / location.folder).rglob("*.parquet"))
    if not files:
        return None
    # DuckDB makes a column of every key=value in a path, those above the stage's folder too.
    strays = {identifier(part.partition("=")[0]) for part in folder.parts if re.fullmatch("[^=?]+=[^=?]*", part)}
    columns = f"* EXCLUDE ({', '.join(strays)})" if strays else "*"
    return f"SELECT {columns} FROM read_parquet({file_list(files)}, hive_partitioning = true, union_by_name = true)"


def _bigquery_rows(folder: Path, location: BigQueryLocation) -> str | None:
    found = _record(folder, TABLE_KIND, location.address())
    return (
        select_rows(Table(**found), cloud_folder(folder, "tables"))
        if found and "view" not in found["resource"]
        else None
    )


def _iceberg_rows(folder: Path, location: IcebergLocation) -> str | None:
    if is_elsewhere(location) or (found := _record(folder, catalog.TABLE_KIND, location.address())) is None:
        return None
    files = current_files(folder, found["metadata"])
    options = "hive_partitioning = false, union_by_name = true"
    return f"SELECT * FROM read_parquet({file_list(files)}, {options})" if files else None


def _record(folder: Path, kind: str, name: str) -> Json | None:
    records = cloud_folder(folder, "records.sqlite")
    if not records.exists():
        return None
    with closing(sqlite3.connect(f"{records.as_uri()}?mode=ro", uri=True)) as database:
        statement = "SELECT body FROM records WHERE kind = ? AND name = ?"
        found = database.execute(statement, (kind, name)).fetchone()
    return json.loads(found[0]) if found else None
