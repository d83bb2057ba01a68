"""The statements that the receiver runs for every event. Each is built once, since that costs more than running it."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from pydantic_core import to_json
from sqlalchemy import CTE, Column, ColumnElement, Connection, Executable, Row, Table, bindparam, delete, select, text
from sqlalchemy.dialects import postgresql, sqlite

# Well under both databases' limits on the parameters of one statement.
_MAX_PARAMETERS = 5000

# A table, and whether a row takes the place of one with the same id.
_Target = tuple[Table, bool]


class PendingRows:
    """Rows waiting to be written, so that PostgreSQL gets them all in one statement."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._rows: dict[_Target, dict[str, Mapping[str, Any]]] = {}

    def put(self, table: Table, rows: Iterable[Mapping[str, Any]], *, replace: bool = True) -> None:
        for row in rows:
            self._rows.setdefault((table, replace), {})[row["id"]] = row

    def write(self) -> None:
        targets, values = self._take()
        if targets:
            self.connection.execute(_combined(targets, None), values)

    def write_with(self, table: Table, row: Mapping[str, Any]) -> bool:
        """Writes the pending rows and inserts this one. Returns whether it was new."""
        targets, values = self._take()
        if not targets:
            return add_new(self.connection, table, row)
        return _inserted(self.connection, _combined(targets, table), {**row, **values})

    def _take(self) -> tuple[tuple[_Target, ...], dict[str, str]]:
        """Empties the buffer into statement parameters. On SQLite, which has no round trips, it writes the rows now."""
        taken, self._rows = self._rows, {}
        if self.connection.dialect.name == "postgresql":
            return tuple(taken), {table.name: to_json([*rows.values()]).decode() for (table, _), rows in taken.items()}
        for (table, replace), rows in taken.items():
            self.connection.execute(_insert("sqlite", table, replace), list(rows.values()))
        return (), {}


def add_new(connection: Connection, table: Table, row: Mapping[str, Any]) -> bool:
    """Inserts the row unless it is there already, and tells whether it was new."""
    return _inserted(connection, _insert(connection.dialect.name, table, False), row)


def rows_where(connection: Connection, column: Column[Any], values: Iterable[str]) -> Iterator[Row[Any]]:
    """The rows that hold any of the values in the column."""
    for some in in_parts(values):
        yield from connection.execute(_select(column), {"values": some}).all()


def delete_where(
    connection: Connection, column: Column[Any], values: Iterable[str], *also: ColumnElement[bool]
) -> None:
    for some in in_parts(values):
        connection.execute(delete(column.table).where(column.in_(some), *also))


def in_parts(values: Iterable[str]) -> list[list[str]]:
    """The values in lists that each fit one statement's parameters."""
    wanted = list(values)
    return [wanted[start : start + _MAX_PARAMETERS] for start in range(0, len(wanted), _MAX_PARAMETERS)]


def _inserted(connection: Connection, statement: Executable, values: Mapping[str, Any]) -> bool:
    return bool(connection.execute(statement, values, execution_options={"preserve_rowcount": True}).rowcount)


@cache
def _insert(dialect: str, table: Table, replace: bool) -> sqlite.Insert | postgresql.Insert:
    statement = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    if not replace:
        return statement.on_conflict_do_nothing()
    values = {column.name: column for column in statement.excluded if column.name != "id"}
    return statement.on_conflict_do_update(index_elements=["id"], set_=values)


@cache
def _combined(targets: tuple[_Target, ...], last: Table | None) -> Executable:
    """One statement that writes to several tables. Each table's rows are a JSON array in a parameter of its name."""

    def part(table: Table, replace: bool) -> CTE:
        rows = text(f"json_populate_recordset(CAST(NULL AS {table.name}), CAST(:{table.name} AS json))")
        source = select(text(", ".join(f'"{column.name}"' for column in table.c))).select_from(rows)
        return _insert("postgresql", table, replace).from_select(list(table.c), source).cte()

    statement = select(1) if last is None else _insert("postgresql", last, False)
    return statement.add_cte(*(part(*target) for target in targets))


@cache
def _select(column: Column[Any]) -> Executable:
    return select(column.table).where(column.in_(bindparam("values", expanding=True)))
