"""Load and copy jobs. A table is a list of Parquet files that never change, so both jobs only add to a list."""

import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from etl_local.google.bigquery.schema import Fields, accepting, checked, from_arrow, is_list, walk
from etl_local.google.bigquery.tables import Table, Tables, table_id
from etl_local.google.storage.content import link_or_copy
from etl_local.google.storage.objects import Objects
from etl_local.server.json_api import ApiError, Json

_MOST_URIS = 10_000


def load(config: Json, tables: Tables, objects: Objects, folder: Path) -> tuple[Table, Json]:
    """Returns the table with the files added, not yet saved, and the job's statistics."""
    import pyarrow

    if config.get("sourceFormat") != "PARQUET":
        raise ApiError(400, "The local stage loads only sourceFormat PARQUET.")
    declared = checked(config.get("schema", {}).get("fields", []))
    table = _target(config, tables)
    fields, scales, files = table.fields or declared, dict(table.scales), {}
    for uri, path in _fetch(config.get("sourceUris", []), objects, folder):
        try:
            found, files[path.name] = _inspect(path, config, declared)
        except (pyarrow.ArrowException, OSError) as error:
            raise ApiError(400, f"Error while reading data: {uri} is not a valid Parquet file: {error}") from None
        for column, field in walk(found):
            if "fileScale" in field:
                scales[column] = max(field.pop("fileScale"), scales.get(column, 0))
        fields = accepting(fields or found, declared or found, config.get("schemaUpdateOptions", []))
    if not table.fields:
        layout = {key: config[key] for key in ("timePartitioning", "clustering") if key in config}
        table = tables.new(table.resource | layout | {"schema": {"fields": fields}})
    loaded = Table(table.resource | {"schema": {"fields": checked(fields)}}, table.files | files, scales)
    return loaded, {"load": {"inputFiles": str(len(files)), "outputRows": str(sum(files.values()))}}


def partitions_changed(before: Table | None, after: Table, folder: Path) -> int:
    """How many days of a partitioned table a load job has written to."""
    from pyarrow.parquet import ParquetFile

    column, days = after.resource.get("timePartitioning", {}).get("field"), set[int | None]()
    for name in after.files.keys() - (before.files.keys() if before else ()) if column else ():
        with ParquetFile(folder / name) as file:
            values = file.read([column]).columns
        # As numbers, since not every day fits a Python date.
        days.update(values[0].cast("date32", safe=False).cast("int32").unique().to_pylist() if values else [None])
    return len(days)


def _target(config: Json, tables: Tables) -> Table:
    reference = config.get("destinationTable", {})
    if config.get("createDisposition") != "CREATE_NEVER" and not tables.find(table_id(reference)):
        return tables.new({"tableReference": reference})
    table = tables.get(table_id(reference))
    for key in ("timePartitioning", "clustering"):
        if key in config and config[key] != table.resource.get(key):
            raise ApiError(400, f"Incompatible table partitioning specification: {key} differs from the table's.")
    disposition = config.get("writeDisposition")
    if disposition == "WRITE_EMPTY" and any(table.files.values()):
        raise ApiError(409, f"Already Exists: Table {table.resource['id']}")
    if disposition == "WRITE_TRUNCATE":
        return replace(table, resource=table.resource | {"schema": {}}, files={}, scales={})
    return table


def _fetch(uris: list[str], objects: Objects, folder: Path) -> Iterator[tuple[str, Path]]:
    if not 0 < len(uris) <= _MOST_URIS:
        raise ApiError(400, f"A load needs 1 to {_MOST_URIS} source URIs.")
    for uri in uris:
        if not uri.startswith("gs://") or uri.count("*") > 1:
            raise ApiError(400, f"Invalid source URI {uri!r}.")
        bucket, _, name = uri.removeprefix("gs://").partition("/")
        prefix, wildcard, suffix = name.partition("*")
        with objects.unchanging():
            if wildcard:
                versions = [one for one in objects.scan(bucket, prefix, ("", 0)) if one.name.endswith(suffix)]
            else:
                versions = list(filter(None, [objects.find(bucket, name)]))
            if not versions:
                raise ApiError(404, f"Not found: URI {uri}")
            paths = {f"gs://{bucket}/{one.name}": folder / f"{uuid.uuid4().hex}.parquet" for one in versions}
            for version, path in zip(versions, paths.values(), strict=True):
                link_or_copy(objects.content(version), path)
        yield from paths.items()


def _inspect(path: Path, config: Json, declared: Fields) -> tuple[Fields, int]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        found = checked(from_arrow(file.schema_arrow, config.get("decimalTargetTypes") or ["NUMERIC"]))
        lists = [column for column, field in walk(found) if field["mode"] == "REPEATED"]
        if lists and not config.get("parquetOptions", {}).get("enableListInference"):
            raise ApiError(400, f"Field {lists[0]} is a Parquet list, which needs parquetOptions.enableListInference.")
        if declared:
            _adopt_decimal_types(found, declared)
            accepting(declared, found, ["ALLOW_FIELD_RELAXATION"])
        required = {column for column, field in walk(declared) if field["mode"] == "REQUIRED"}
        numeric = {column for column, field in walk(found) if field["type"] == "NUMERIC"}
        roots = {column.partition(".")[0] for column in (*lists, *required, *numeric)}
        names = [name for name in file.schema_arrow.names if name.lower() in roots]
        for batch in file.iter_batches(columns=names) if names else ():
            for name in names:
                _check_values(name.lower(), batch[name], required, numeric)
        return found, file.metadata.num_rows


def _adopt_decimal_types(found: Fields, declared: Fields) -> None:
    decimals = {column: field["type"] for column, field in walk(declared) if field["type"].endswith("NUMERIC")}
    for column, field in walk(found):
        if "fileScale" in field:
            field["type"] = decimals.get(column, field["type"])


def _check_values(column: str, values: Any, required: set[str], numeric: set[str]) -> None:
    import pyarrow

    if column in required and values.null_count:
        raise ApiError(400, f"Error while reading data: required field {column} cannot be null.")
    if is_list(values.type):
        values = values.flatten()
        if values.null_count:
            raise ApiError(400, f"Error while reading data: array {column} cannot have a null element.")
    if pyarrow.types.is_struct(values.type):
        present = values.drop_null() if values.null_count and required else values
        for field, child in zip(values.type, present.flatten(), strict=True):
            _check_values(f"{column}.{field.name.lower()}", child, required, numeric)
    elif column in numeric:
        try:
            values.cast(pyarrow.decimal128(38, 9))
        except pyarrow.ArrowInvalid:
            raise ApiError(400, f"Error while reading data: a value of {column} does not fit NUMERIC.") from None


_LAYOUT = ("timePartitioning", "clustering")
_INHERITED = (*_LAYOUT, "schema", "description", "labels")


def copy(config: Json, tables: Tables) -> tuple[Table, Json]:
    """Returns the target with the source's rows and columns, not yet saved, and the job's statistics."""
    sources = config.get("sourceTables") or [config.get("sourceTable", {})]
    if len(sources) != 1 or config.get("writeDisposition") != "WRITE_TRUNCATE":
        raise ApiError(400, "The local stage copies only one table at a time, with WRITE_TRUNCATE.")
    source, reference = tables.get(table_id(sources[0])), config.get("destinationTable", {})
    if target := tables.find(table_id(reference)):
        for key in _LAYOUT:
            if source.resource.get(key) != target.resource.get(key):
                raise ApiError(400, f"Incompatible table partitioning specification: {key} differs from the target's.")
    else:
        kept = {key: value for key, value in source.resource.items() if key in _INHERITED}
        target = tables.new(kept | {"tableReference": reference})
    copied = Table(target.resource | {"schema": source.resource["schema"]}, source.files, source.scales)
    return copied, {"copy": {"copiedRows": str(sum(source.files.values()))}}
