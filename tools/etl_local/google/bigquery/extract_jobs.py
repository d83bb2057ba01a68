"""Extract jobs, which write a table to Cloud Storage as Parquet."""

import uuid
from dataclasses import replace
from pathlib import Path

from etl_local.google.bigquery.queries import select_rows
from etl_local.google.bigquery.tables import Tables, table_id
from etl_local.google.storage.objects import Objects
from etl_local.server.duckdb_sandbox import literal, open_duckdb
from etl_local.server.json_api import ApiError, Json


def extract(config: Json, tables: Tables, objects: Objects, folder: Path) -> Json:
    """Writes an object for each of the table's files, or one without rows, and returns the job's statistics."""
    table, uris = tables.get(table_id(config.get("sourceTable", {}))), config.get("destinationUris", [])
    if "view" in table.resource:
        raise ApiError(400, f"{table.resource['id']} is not allowed for this operation because it is a VIEW.")
    if config.get("destinationFormat") != "PARQUET" or len(uris) != 1 or uris[0].count("*") != 1:
        raise ApiError(400, "The local stage extracts only PARQUET, to one URI with one wildcard.")
    bucket, _, pattern = uris[0].removeprefix("gs://").partition("/")
    shards = [{name: rows} for name, rows in table.files.items()] or [{}]
    with open_duckdb(folder) as connection:
        for number, files in enumerate(shards):
            path, draft = folder / f"{uuid.uuid4().hex}.parquet", objects.draft()
            try:
                connection.execute(f"COPY ({select_rows(replace(table, files=files), folder)}) TO {literal(str(path))}")
                draft.append_file(path)
                properties = {"contentType": "application/octet-stream"} | draft.checksums({})
                objects.put(bucket, pattern.replace("*", f"{number:012d}"), draft, properties)
            finally:
                path.unlink(missing_ok=True)
                draft.discard()
    return {"extract": {"destinationUriFileCounts": [str(len(shards))]}}
