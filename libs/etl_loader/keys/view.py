"""The SQL of `<feed>_current`, which says in GoogleSQL or for DuckDB what `current.py` defines."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from etl_loader.keys.current import TIME_SPELLINGS, ChangeLog, Current, Order, Unchanged, Value, compared_with
from etl_loader.keys.fields import PRESENT
from etl_loader.schema.values import json_text
from etl_loader.streams.events import CREATE, DELETE, TRUNCATE
from etl_loader.streams.unwrapper import PLACEHOLDER


@dataclass(frozen=True)
class Dialect:
    quote: str
    string: Callable[[str], str]
    # Text as a time, or null.
    as_time: str
    # Follows `*` to leave columns out.
    without: str


# GoogleSQL has all of JSON's escapes.
GOOGLE_SQL = Dialect("`", json_text, "SAFE_CAST({} AS TIMESTAMP)", "EXCEPT")
DUCKDB = Dialect('"', lambda text: "'" + text.replace("'", "''") + "'", "TRY_CAST({} AS TIMESTAMPTZ)", "EXCLUDE")


def view_name(feed: str) -> str:
    return f"{feed}_current"


def current_rows(table: str, current: Current, dialect: Dialect) -> str:
    """The view's query."""
    query = _Query(table, current, dialect)
    if current.is_empty:
        return f"SELECT * FROM {query.table} AS t WHERE FALSE"
    return "\n".join(query.of_changes(current.changes) if current.changes else query.of_records())


def needed_rows(table: str, current: Current, dialect: Dialect) -> str:
    """A query for the rows on which the current ones can still depend, whatever else arrives.

    For change events that holds only while positions order them, and while there are no `moved_rows`.
    """
    if current.changes and not current.is_empty:
        return _Query(table, current, dialect).needed(current.changes)
    return current_rows(table, replace(current, deletes=()), dialect)


def moved_rows(table: str, current: Current, dialect: Dialect) -> str | None:
    """A query for the inserts that lack values, being changes of key. None if no row can lack any."""
    query, log = _Query(table, current, dialect), current.changes
    return f"SELECT 1 AS found FROM {query.table} AS t WHERE {query.is_move(log)}" if log and log.unchanged else None


class _Query:
    """Every step calls the rows that it reads `t`. Columns of its own start with `_lakedrop_`."""

    def __init__(self, table: str, current: Current, dialect: Dialect) -> None:
        self._current = current
        self._dialect = dialect
        self.table = self._quoted(table)
        self._keys = [self._key(values) for values in current.key]
        self._order = [self._term(order) for order in current.order]
        # Only rows from before the feed had its key, and truncates, can lack one.
        self._has_key = " AND ".join(f"{key} IS NOT NULL" for key in self._keys)

    def of_records(self) -> list[str]:
        rows, tests = f"SELECT * FROM {self.table} AS t", [self._has_key] if self._keys else []
        if self._current.snapshot:
            delivery = self._sql(self._current.snapshot)
            tests.append(f"{delivery} = (SELECT MAX({delivery}) FROM {self.table} AS t)")
        return [rows, f"WHERE {' AND '.join(tests)}", *(self._greatest(self._keys, self._order) if self._keys else ())]

    def of_changes(self, log: ChangeLog) -> list[str]:
        keys = [f"_lakedrop_key{index}" for index in range(len(self._keys))]
        own, order = dict(zip(keys, self._keys, strict=True)), self._order
        op, time = self._sql(log.op), self._sql(log.changed_at)
        position = self._sql(log.position) if log.position else "''"
        is_truncated = f"{time} < cut._time OR ({time} = cut._time AND {position} <= cut._place)"
        if log.orders:
            is_truncated = f"IF({position} = '', {time} <= cut._time, {position} <= cut._place)"
            # The greatest time so far in the log, since a database's clock may step back.
            window = f"PARTITION BY {', '.join(self._keys)} ORDER BY {position}"
            latest = f"MAX(IF({position} = '', NULL, {time})) OVER ({window})"
            own["_lakedrop_time"] = f"IF({position} = '', {time}, {latest})"
            order = ["t._lakedrop_time", *order]
        lines = [
            f"WITH {'RECURSIVE ' * bool(log.unchanged)}_history AS (",
            f"  SELECT t.*, {', '.join(f'{sql} AS {name}' for name, sql in own.items())}",
            f"  FROM {self.table} AS t CROSS JOIN (",
            f"    SELECT MAX({position}) AS _place, MAX({time}) AS _time",
            f"    FROM {self.table} AS t WHERE {op} = '{TRUNCATE}'",
            "  ) AS cut",
            f"  WHERE {self._has_key} AND ({is_truncated}) IS NOT TRUE",
            ")",
        ]
        hidden, partition = list(own), [f"t.{key}" for key in keys]
        if not log.unchanged:
            lines += [f"SELECT t.* {self._dialect.without} ({', '.join(hidden)})", "FROM _history AS t WHERE TRUE"]
            return lines + self._greatest(partition, order)
        lines += self._with_earlier_keys(log, keys, order, position)
        hidden, order = [*hidden, "_lakedrop_inserted", "_lakedrop_own"], ["t._lakedrop_own", *order]
        # A step of their own, since GoogleSQL takes no window function inside REPLACE.
        values = {f"_lakedrop_value{index}": each for index, each in enumerate(log.unchanged)}
        filled = [
            f"  FIRST_VALUE(t.{self._quoted(each.name)}) OVER (PARTITION BY {', '.join(partition)}, "
            f"t._lakedrop_inserted ORDER BY ({op} = '{DELETE}' OR {self._is_unchanged(each)}) IS TRUE, "
            f"{_descending(order)}) AS {name}"
            for name, each in values.items()
        ]
        replaced = ", ".join(f"t.{name} AS {self._quoted(each.name)}" for name, each in values.items())
        lines += [", _filled AS (SELECT t.*,", ",\n".join(filled), "FROM _versions AS t)"]
        lines += [f"SELECT t.* {self._dialect.without} ({', '.join([*hidden, *values])}) REPLACE ({replaced})"]
        return [*lines, "FROM _filled AS t WHERE TRUE", *self._greatest(partition, order)]

    def needed(self, log: ChangeLog) -> str:
        assert log.position
        op, time, is_read = self._sql(log.op), self._sql(log.changed_at), f"{self._sql(log.position)} = ''"
        order = [f"IF({is_read}, {time}, NULL)", *self._order]
        real = (f"({op} = '{DELETE}' OR {self._is_unchanged(each)}) IS NOT TRUE" for each in log.unchanged)
        firsts = (
            f"ROW_NUMBER() OVER (PARTITION BY {', '.join(self._keys)}, {is_read} ORDER BY {_descending(terms)}) = 1"
            for terms in (order, [time, *order], *([test, *order] for test in real))
        )
        tests = [f"{op} = '{TRUNCATE}'", *([self.is_move(log)] if log.unchanged else ()), *firsts]
        return f"SELECT * FROM {self.table} AS t WHERE TRUE\nQUALIFY " + "\n  OR ".join(tests)

    def is_move(self, log: ChangeLog) -> str:
        return f"{self._sql(log.op)} = '{CREATE}' AND ({' OR '.join(map(self._is_unchanged, log.unchanged))})"

    def _with_earlier_keys(self, log: ChangeLog, keys: list[str], order: list[str], position: str) -> list[str]:
        """Steps that end in `_versions`: each row, and its copy for each key that it went on to have.

        A key and the position of its insert identify one life of a row.
        """
        op, life = self._sql(log.op), [*keys, "_lakedrop_inserted"]
        rising = ", ".join(f"{term} NULLS FIRST" for term in order)
        new, old = (", ".join(pattern.format(name) for name in life) for pattern in ("a.{0}", "t.{0} AS {0}_old"))
        follows = " AND ".join(f"t.{name} = a.{name}_old" for name in life)
        return [
            ", _lives AS (",
            f"  SELECT t.*, COALESCE(MAX(IF({op} = '{CREATE}', {position}, NULL)) OVER (",
            f"    PARTITION BY {', '.join(keys)} ORDER BY {rising} ROWS UNBOUNDED PRECEDING",
            "  ), '') AS _lakedrop_inserted FROM _history AS t",
            "), _moves AS (",
            f"  SELECT DISTINCT {new}, {old}",
            f"  FROM (SELECT * FROM _lives AS t WHERE {self.is_move(log)}) AS a",
            f"  JOIN _lives AS t ON {position} = a._lakedrop_inserted",
            f"  WHERE {op} = '{DELETE}' AND t._lakedrop_inserted < a._lakedrop_inserted",
            "), _ancestors AS (",
            f"  SELECT * FROM _moves UNION ALL SELECT {new}, {', '.join(f't.{name}_old' for name in life)}",
            f"  FROM _ancestors AS a JOIN _moves AS t ON {follows}",
            "), _versions AS (",
            "  SELECT t.*, TRUE AS _lakedrop_own FROM _lives AS t UNION ALL",
            f"  SELECT t.* REPLACE ({', '.join(f'a.{name} AS {name}' for name in life)}), FALSE",
            f"  FROM _ancestors AS a JOIN _lives AS t ON {follows}",
            ")",
        ]

    def _greatest(self, keys: list[str], order: list[str]) -> list[str]:
        deleted = " OR ".join(
            " AND ".join(self._has(values, wanted) for values, wanted in marks) for marks in self._current.deletes
        )
        return [
            "QUALIFY ROW_NUMBER() OVER (",
            f"  PARTITION BY {', '.join(keys)}",
            f"  ORDER BY {_descending(order)}",
            f") = 1 AND ({deleted}) IS NOT TRUE" if deleted else ") = 1",
        ]

    def _is_unchanged(self, column: Unchanged) -> str:
        flagged, value = f"{self._sql(column.flag)} IS NOT NULL", f"t.{self._quoted(column.name)}"
        if not column.may_hold_placeholder:
            return flagged
        text = f"ARRAY_TO_STRING({value}, ',')" if column.repeated else value
        return f"{flagged} OR {text} = '{PLACEHOLDER}'"

    def _key(self, values: tuple[Value, ...]) -> str:
        """A float is cast, as PARTITION BY refuses it."""
        if len(values) == 1 and values[0].type != "float":
            return self._sql(values[0])
        texts = ", ".join(f"CAST({self._sql(value)} AS STRING)" for value in values)
        return f"COALESCE({texts})" if len(values) > 1 else texts

    def _term(self, order: Order) -> str:
        text = value = self._sql(order.value)
        if not order.as_time:
            return value
        for pattern, replacement in TIME_SPELLINGS:
            text = f"REGEXP_REPLACE({text}, {self._dialect.string(pattern)}, {self._dialect.string(replacement)})"
        return f"IF({value} LIKE '____-__-__%', {self._dialect.as_time.format(text)}, NULL)"

    def _has(self, values: tuple[Value, ...], wanted: Any) -> str:
        tests = []
        for value in values:
            if wanted == PRESENT:
                tests.append(f"{self._sql(value)} IS NOT NULL")
            elif isinstance(operand := compared_with(value, wanted), str):
                tests.append(f"CAST({self._sql(value)} AS STRING) = {self._dialect.string(operand)}")
            else:
                tests.append(f"{self._sql(value)} = {json.dumps(operand)}")
        return f"({' OR '.join(tests) or 'FALSE'})"

    def _sql(self, value: Value) -> str:
        return f"t.{self._quoted(*value.names)}"

    def _quoted(self, *names: str) -> str:
        return ".".join(f"{self._dialect.quote}{name}{self._dialect.quote}" for name in names)


def _descending(terms: list[str]) -> str:
    return ", ".join(f"{term} DESC NULLS LAST" for term in terms)
