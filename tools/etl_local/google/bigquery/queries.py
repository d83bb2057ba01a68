"""Query jobs: one DELETE, ALTER TABLE, DROP TABLE or SELECT, in the SQL that BigQuery and DuckDB have in common."""

import base64
import json
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from etl_local.google.bigquery.schema import Fields, altered, from_arrow, walk
from etl_local.google.bigquery.tables import Table, Tables, table_id
from etl_local.server.duckdb_sandbox import file_list, identifier, literal, open_duckdb
from etl_local.server.folder import is_no_room
from etl_local.server.json_api import ApiError, Json

_DELETE = re.compile(
    r"\s*DELETE\s+(?:FROM\s+)?`([^`]+)`\s+(AS\s+\w+\s+)?WHERE\s+(.+?)[\s;]*", re.IGNORECASE | re.DOTALL
)
_DROP = re.compile(r"\s*DROP\s+TABLE\s+IF\s+EXISTS\s+`([^`]+)`[\s;]*", re.IGNORECASE)
_SET_TYPE = r"ALTER\s+COLUMN\s+`(\w+)`\s+SET\s+DATA\s+TYPE\s+(\w+)"
_ALTER = re.compile(rf"\s*ALTER\s+TABLE\s+`([^`]+)`\s+({_SET_TYPE}(\s*,\s*{_SET_TYPE})*)[\s;]*", re.IGNORECASE)
_TOKEN = re.compile(
    r"""'(?P<single>[^'\\]*)'|(?P<double>"(?:[^"\\]|\\["\\bfnrt]|\\u[0-9a-f]{4})*")|`(?P<name>[^`]+)`"""
    r"|\bIN\s+UNNEST\s*\(\s*@(?P<array>\w+)\s*\)|@(?P<scalar>\w+)"
    r"|(?P<words>\bSAFE_CAST\(|\bAS TIMESTAMP\)|\* EXCEPT \()",
    re.IGNORECASE,
)
_IN_DUCKDB = {"SAFE_CAST(": "TRY_CAST(", "AS TIMESTAMP)": "AS TIMESTAMPTZ)", "* EXCEPT (": "* EXCLUDE ("}
# No column of a table can have this name.
_FILE_COLUMN = "_FILE_NAME"

_SCALAR_TYPES = {
    "STRING": "VARCHAR",
    "BYTES": "BLOB",
    "INTEGER": "BIGINT",
    "FLOAT": "DOUBLE",
    "BOOLEAN": "BOOLEAN",
    "TIMESTAMP": "TIMESTAMPTZ",
    "DATE": "DATE",
    "NUMERIC": "DECIMAL(38, 9)",
}
_PARAMETER_TYPES = _SCALAR_TYPES | {"INT64": "BIGINT", "FLOAT64": "DOUBLE", "BOOL": "BOOLEAN"}


@dataclass(frozen=True)
class Rows:
    fields: Fields
    rows: list[Json]


@dataclass(frozen=True)
class Dropped:
    table_id: str


def query(config: Json, tables: Tables, folder: Path) -> tuple[Table | Rows | Dropped, Json]:
    """The changed table, not saved yet, or the rows that were selected; and the query's statistics."""
    text = config.get("query", "")
    if config.get("useLegacySql", True):
        raise ApiError(400, "The local stage does not run legacy SQL.", reason="invalidQuery")
    if drop := _DROP.fullmatch(text):
        return Dropped(drop[1]), {"query": {"statementType": "DROP_TABLE"}}
    if alter := _ALTER.fullmatch(text):
        table = tables.get(alter[1])
        for name, kind in re.findall(_SET_TYPE, alter[2], re.IGNORECASE):
            table = replace(table, resource=table.resource | {"schema": {"fields": altered(table.fields, name, kind)}})
        return table, {"query": {"statementType": "ALTER_TABLE"}}
    parameters = {one.get("name", ""): one for one in config.get("queryParameters", [])}
    with _connection(folder) as connection:
        if delete := _DELETE.fullmatch(text):
            condition = _translate(delete[3], parameters, tables, folder)
            table, count = _delete(connection, tables.get(delete[1]), f"{delete[2] or ''}WHERE ({condition})", folder)
            return table, {"query": {"statementType": "DELETE", "numDmlAffectedRows": str(count)}}
        statements = connection.extract_statements(_translate(text, parameters, tables, folder))
        if [statement.type.name for statement in statements] != ["SELECT"]:
            raise ApiError(400, "The local stage runs one SELECT, or one DELETE with a WHERE.", reason="invalidQuery")
        if "destinationTable" in config:
            return _filled_table(connection, statements[0].query, config, tables, folder), {"query": {}}
        return _rows(connection, statements[0]), {"query": {"statementType": "SELECT"}}


def view_fields(text: str, tables: Tables, folder: Path) -> Fields:
    """The columns of a view with this query. An invalid query raises, as it does in BigQuery."""
    with _connection(folder) as connection:
        return _rows(connection, f"SELECT * FROM ({_translate(text, {}, tables, folder)}\n) LIMIT 0").fields


def table_rows(table: Table, folder: Path) -> Rows:
    with _connection(folder) as connection:
        return _rows(connection, select_rows(table, folder))


@contextmanager
def _connection(folder: Path) -> Iterator[Any]:
    import duckdb

    try:
        with open_duckdb(folder) as connection:
            yield connection
    except duckdb.Error as error:
        if is_no_room(error):
            raise
        raise ApiError(400, str(error), reason="invalidQuery") from None


def _translate(text: str, parameters: dict[str, Json], tables: Tables, folder: Path) -> str:
    def translated(token: re.Match[str]) -> str:
        kind = token.lastgroup or ""
        found = token[kind]
        if kind == "words":
            return _IN_DUCKDB[found.upper()]
        if kind == "name":
            return f"({_rows_of(tables.get(found), tables, folder)}\n)" if "." in found else identifier(found)
        if kind in ("single", "double"):
            return literal(json.loads(found, strict=False) if kind == "double" else found)
        if found not in parameters:
            raise ApiError(400, f"Query parameter {found!r} not found", reason="invalidQuery")
        value = _parameter(parameters[found]["parameterType"], parameters[found]["parameterValue"])
        return f"IN (SELECT unnest({value}))" if kind == "array" else value

    return _TOKEN.sub(translated, text)


def _rows_of(table: Table, tables: Tables, folder: Path) -> str:
    view = table.resource.get("view")
    return _translate(view["query"], {}, tables, folder) if view else select_rows(table, folder)


def _parameter(kind: Json, value: Json) -> str:
    scalar = _PARAMETER_TYPES.get(kind.get("arrayType", kind)["type"])
    if scalar is None:
        raise ApiError(400, f"The local stage takes no parameter of type {kind}.", reason="invalidQuery")
    if "arrayType" in kind:
        return f"[{', '.join(_parameter(kind['arrayType'], one) for one in value.get('arrayValues', []))}]::{scalar}[]"
    return f"{'NULL' if value.get('value') is None else literal(str(value['value']))}::{scalar}"


def _delete(connection: Any, table: Table, where: str, folder: Path) -> tuple[Table, int]:
    """Returns the table without the matching rows, and their count. `where` is all SQL after the table's name."""
    rows = select_rows(table, folder, with_file=True)
    hits = connection.execute(f"SELECT {_FILE_COLUMN}, count(*) FROM ({rows}) {where} GROUP BY 1").fetchall()
    files = dict(table.files)
    for path, count in hits:
        name = Path(path).name
        if left := files.pop(name) - count:
            kept = select_rows(replace(table, files={name: 0}), folder)
            rest = folder / f"{uuid.uuid4().hex}.parquet"
            connection.execute(f"COPY (FROM ({kept}) {where} IS NOT TRUE) TO {literal(str(rest))}")
            files[rest.name] = left
    return replace(table, files=files), sum(count for _, count in hits)


def _filled_table(connection: Any, select: str, config: Json, tables: Tables, folder: Path) -> Table:
    """The query's destination, with the selected rows and columns in place of its own."""
    from pyarrow.parquet import ParquetFile

    if (config.get("createDisposition"), config.get("writeDisposition")) != ("CREATE_NEVER", "WRITE_TRUNCATE"):
        raise ApiError(400, "The local stage writes a query's rows only with CREATE_NEVER and WRITE_TRUNCATE.")
    table, path = tables.get(table_id(config["destinationTable"])), folder / f"{uuid.uuid4().hex}.parquet"
    connection.execute(f"COPY ({select}\n) TO {literal(str(path))}")
    with ParquetFile(path) as file:
        fields, count = from_arrow(file.schema_arrow, ["NUMERIC", "BIGNUMERIC"]), file.metadata.num_rows
    scales = {column: field.pop("fileScale") for column, field in walk(fields) if "fileScale" in field}
    return Table(table.resource | {"schema": {"fields": fields}}, {path.name: count}, scales)


def _rows(connection: Any, statement: Any) -> Rows:
    import pyarrow

    result = pyarrow.table(connection.sql(statement))
    fields = from_arrow(result.schema, ["NUMERIC", "BIGNUMERIC"])
    return Rows(fields, [_record(fields, row) for row in result.to_pylist()])


def _record(fields: Fields, row: Json) -> Json:
    return {"f": [{"v": _cell(field, row[field["name"]])} for field in fields]}


def _cell(field: Json, value: Any) -> Any:
    if field["mode"] == "REPEATED":
        return [{"v": _cell(field | {"mode": "NULLABLE"}, item)} for item in value or []]
    if value is None:
        return None
    match field["type"]:
        case "RECORD":
            return _record(field["fields"], value)
        case "TIMESTAMP":
            return str((value.replace(tzinfo=UTC) - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1))
        case "BYTES":
            return base64.b64encode(value).decode()
        case "BOOLEAN":
            return str(value).lower()
    return str(value)


def select_rows(table: Table, folder: Path, *, with_file: bool = False) -> str:
    """A DuckDB query for the table's rows. Its files' columns are matched by name and cast to the table's types."""
    types = {identifier(field["name"]): _type(field, field["name"].lower(), table) for field in table.fields}
    rows = "SELECT " + ", ".join(f"NULL::{kind} AS {name}" for name, kind in types.items())
    rows += f", '' AS {_FILE_COLUMN} WHERE false"
    if table.files:
        files = file_list(folder / name for name in table.files)
        options = f"union_by_name = true, hive_partitioning = false, filename = {literal(_FILE_COLUMN)}"
        rows += f" UNION ALL BY NAME SELECT * FROM read_parquet({files}, {options})"
    typed = ", ".join(f"{name}::{kind} AS {name}" for name, kind in types.items())
    columns = [f"{_filled(field, name, 0)} AS {name}" for field, name in zip(table.fields, types, strict=True)]
    return (
        f"SELECT {', '.join(columns + [_FILE_COLUMN] * with_file)} FROM (SELECT {typed}, {_FILE_COLUMN} FROM ({rows}))"
    )


def _type(field: Json, path: str, table: Table) -> str:
    if field["type"] == "RECORD":
        members = (
            f"{identifier(one['name'])} {_type(one, path + '.' + one['name'].lower(), table)}"
            for one in field["fields"]
        )
        kind = f"STRUCT({', '.join(members)})"
    elif field["type"] == "BIGNUMERIC":
        kind = f"DECIMAL(38, {table.scales.get(path, 0)})"
    else:
        kind = _SCALAR_TYPES[field["type"]]
    return f"{kind}[]" if field["mode"] == "REPEATED" else kind


def _filled(field: Json, value: str, depth: int) -> str:
    """SQL that replaces null arrays in the value with empty ones, as BigQuery does."""
    holds_arrays = any(one["mode"] == "REPEATED" for _, one in walk(field.get("fields", [])))
    if field["mode"] == "REPEATED":
        if holds_arrays:
            item = f"_FILE_item{depth}"
            value = f"list_transform({value}, lambda {item}: {_filled(field | {'mode': 'NULLABLE'}, item, depth + 1)})"
        return f"coalesce({value}, [])"
    if not holds_arrays:
        return value
    members = (
        f"{identifier(one['name'])} := " + _filled(one, f"struct_extract({value}, {literal(one['name'])})", depth)
        for one in field["fields"]
    )
    return f"CASE WHEN {value} IS NOT NULL THEN struct_pack({', '.join(members)}) END"
