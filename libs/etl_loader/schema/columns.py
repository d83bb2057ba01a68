"""The stored schema."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from etl_loader.schema.paths import Key

# BigQuery allows 15 levels and 10,000 columns, nested ones included.
MAX_DEPTH = 15
MAX_COLUMNS = 9000

_BIGQUERY_TYPES = {"object": "RECORD", "json": "STRING"}


@dataclass(frozen=True)
class Column:
    key: Key
    name: str
    # boolean, integer, float, string, json, timestamp, date, decimal(P,S) or object; from a transform, bytes too.
    type: str
    repeated: bool = False
    fields: tuple["Column", ...] = ()
    # Its key now fills another column. It stays, so that old and new files agree.
    retired: bool = False


Columns = tuple[Column, ...]


@dataclass(frozen=True)
class Partitioning:
    """A feed's partition_by, and the table's column for it. Both are None for the landing day."""

    partition_by: str | None = None
    column: str | None = None


@dataclass(frozen=True)
class Schema:
    version: int = 0
    # What the keys of files are read into, and what a transform is given.
    input: tuple[Column, ...] = ()
    # The table. Each key here is the name of a column of `input`, or of a transform's result.
    output: tuple[Column, ...] = ()
    # The paths that the latest load dropped or hashed, kept to tell when one is added.
    redacted: tuple[str, ...] = ()
    # Fixed by a named feed's first rows.
    partitioning: Partitioning | None = None


SOURCE_COLUMNS = (
    Column(None, "_source_uri", "string"),
    Column(None, "_source_generation", "integer"),
    Column(None, "_source_record", "integer"),
    Column(None, "_landed_at", "timestamp"),
    Column(None, "_load_id", "string"),
    Column(None, "_rescued", "string"),
)
PARTITION_COLUMNS = tuple(Column(None, name, "integer") for name in ("year", "month", "day"))


def live(columns: Columns) -> dict[Key, Column]:
    return {column.key: column for column in columns if not column.retired}


def descendants(columns: Columns, parents: Columns = ()) -> Iterator[Columns]:
    """Every column at every depth, each after the columns that enclose it."""
    for column in columns:
        yield (*parents, column)
        yield from descendants(column.fields, (*parents, column))


def width(columns: Iterable[Column]) -> int:
    """How many they are, with those inside them."""
    return sum(1 + width(column.fields) if column.fields else 1 for column in columns)


def dotted_name(chain: Columns) -> str:
    """Of the last of these nested columns."""
    return ".".join(column.name for column in chain)


def decimal_digits(kind: str) -> tuple[int, int] | None:
    """The precision and the scale, if the type is a decimal."""
    match = re.fullmatch(r"decimal\((\d{1,2}), ?(\d{1,2})\)", kind)
    return (int(match[1]), int(match[2])) if match else None


def is_numeric(precision: int, scale: int) -> bool:
    """Whether BigQuery's NUMERIC holds every such decimal."""
    return scale <= 9 and precision - scale <= 29


def bigquery_fields(columns: Columns) -> tuple[dict[str, Any], ...]:
    return tuple(map(_bigquery_field, columns))


def _bigquery_field(column: Column) -> dict[str, Any]:
    kind = _BIGQUERY_TYPES.get(column.type, column.type.upper())
    if digits := decimal_digits(column.type):
        kind = "NUMERIC" if is_numeric(*digits) else "BIGNUMERIC"
    field = {"name": column.name, "type": kind, "mode": "REPEATED" if column.repeated else "NULLABLE"}
    return field | {"fields": list(bigquery_fields(column.fields))} if column.fields else field
