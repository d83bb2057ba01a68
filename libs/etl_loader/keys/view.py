"""The SQL of `<feed>_current`: for each key its greatest row, unless that one is a delete."""

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from etl_loader.keys.fields import FieldPath, KeyFields
from etl_loader.schema.columns import Columns, Schema
from etl_loader.schema.values import json_text

_TIE_BREAKERS = ("_landed_at", "_source_uri", "_source_generation", "_source_record")
_NUMBER_TYPES = ("integer", "float", "decimal")


@dataclass(frozen=True)
class Dialect:
    quote: str
    string: Callable[[str], str]


# GoogleSQL has all of JSON's escapes.
GOOGLE_SQL = Dialect("`", json_text)
DUCKDB = Dialect('"', lambda text: "'" + text.replace("'", "''") + "'")


class _Value(NamedTuple):
    sql: str
    type: str


def view_name(feed: str) -> str:
    return f"{feed}_current"


def current_rows(table: str, fields: KeyFields, schema: Schema, present: Collection[str], dialect: Dialect) -> str:
    """The view's query. It reads only the `present` columns (`a.b` if nested), as the table may lag the schema."""

    def quoted(*names: str) -> str:
        return ".".join(f"{dialect.quote}{name}{dialect.quote}" for name in names)

    def values(path: FieldPath) -> list[_Value]:
        found = _table_columns(schema.input, schema.output, path)
        return [_Value(f"t.{quoted(*names)}", kind) for names, kind in found if ".".join(names) in present]

    everything = f"SELECT * FROM {quoted(table)} AS t"
    keys = [_key(values(path)) for path in fields.key]
    if not all(keys):
        return f"{everything} WHERE FALSE"
    order = [*(value.sql for path in fields.order for value in values(path)), *(f"t.{name}" for name in _TIE_BREAKERS)]
    deleted = " OR ".join(
        " AND ".join(_equals(values(path), wanted, dialect) for path, wanted in marks.items())
        for marks in fields.deletes
    )
    lines = [
        everything,
        # Only rows from before the feed had its key can lack one.
        "WHERE " + " AND ".join(f"{key} IS NOT NULL" for key in keys),
        "QUALIFY ROW_NUMBER() OVER (",
        f"  PARTITION BY {', '.join(keys)}",
        f"  ORDER BY {', '.join(f'{value} DESC NULLS LAST' for value in order)}",
        f") = 1 AND ({deleted}) IS NOT TRUE" if deleted else ") = 1",
    ]
    return "\n".join(lines)


def _table_columns(inputs: Columns, outputs: Columns, path: FieldPath) -> Iterator[tuple[FieldPath, str]]:
    """The names and the type of each column that the field has filled: first today's, then those of earlier types."""
    for source in sorted((column for column in inputs if column.key == path[0]), key=lambda column: column.retired):
        for column in reversed(outputs):
            if column.key != source.name or column.repeated:
                continue
            if path[1:]:
                inner = _table_columns(source.fields, column.fields, path[1:])
                yield from (((column.name, *names), kind) for names, kind in inner)
            elif not column.fields:
                yield (column.name,), source.type if column.type == "string" and source.type == "json" else column.type


def _key(values: list[_Value]) -> str:
    """The SQL for one key field, or nothing if it has no column yet. A float is cast, as PARTITION BY refuses it."""
    if len(values) == 1 and values[0].type != "float":
        return values[0].sql
    texts = ", ".join(f"CAST({value.sql} AS STRING)" for value in values)
    return f"COALESCE({texts})" if len(values) > 1 else texts


def _equals(values: list[_Value], wanted: Any, dialect: Dialect) -> str:
    tests = []
    for value in values:
        is_number = value.type.startswith(_NUMBER_TYPES) and type(wanted) in (int, float)
        if is_number or (value.type == "boolean" and type(wanted) is bool):
            tests.append(f"{value.sql} = {json.dumps(wanted)}")
        else:
            text = wanted if isinstance(wanted, str) and value.type != "json" else json_text(wanted)
            tests.append(f"CAST({value.sql} AS STRING) = {dialect.string(text)}")
    return f"({' OR '.join(tests) or 'FALSE'})"
