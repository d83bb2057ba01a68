"""The key, order and delete mark of a keyed feed, and the checks that each record has them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from etl_core.config.feed import Feed
from etl_core.config.paths import parse_path
from etl_loader.errors import BadFileError, BadRecordError
from etl_loader.keys import debezium
from etl_loader.keys.debezium import POSITION
from etl_loader.schema.columns import Columns, live
from etl_loader.schema.paths import spell

# The keys that lead to a value in a record.
FieldPath = tuple[str, ...]


@dataclass(frozen=True)
class KeyFields:
    """The fields that decide which of a feed's rows are current."""

    key: tuple[FieldPath, ...] = ()
    order: tuple[FieldPath, ...] = ()
    # A record is a delete when it has all the values of any one of these.
    deletes: tuple[dict[FieldPath, Any], ...] = ()
    # Whether each record is a change event of Debezium, in which these are the fields of the row.
    unwrap: bool = False

    @property
    def paths(self) -> tuple[FieldPath, ...]:
        return (*self.key, *self.order, *(path for values in self.deletes for path in values))

    @classmethod
    def of(cls, feed: Feed) -> "KeyFields":
        if not feed.key:
            return cls(unwrap=bool(feed.unwrap))
        order, deletes = feed.order_by, [feed.deleted_when] if feed.deleted_when else []
        if feed.unwrap:
            order, deletes = order or (debezium.POSITION,), [*deletes, {debezium.OP: debezium.DELETE}]
        return cls(
            tuple(map(_path, feed.key)),
            tuple(map(_path, order)),
            tuple({_path(name): value for name, value in values.items()} for values in deletes),
            bool(feed.unwrap),
        )


def _path(text: str) -> FieldPath:
    return tuple(key for key, _ in parse_path(text))


def is_delete(record: Any, fields: KeyFields) -> bool:
    return bool(_delete_marks(record, fields))


def require_fields(record: Any, fields: KeyFields) -> None:
    """Raises BadRecordError unless the record has one value for each field of the feed's key and order."""
    for role, path in _needed(fields):
        value = _at(record, path)
        if value is None and path == (POSITION,):
            raise BadRecordError("The event's source has no known log position. Give the feed an order_by.")
        if value is None or isinstance(value, dict | list):
            fault = "is missing or null" if value is None else "is an object or an array, not a single value"
            raise BadRecordError(f"The {role} field {spell(path)} {fault}. Correct the record, or the feed's {role}.")


def require_columns(transformed: Columns, given: Columns, fields: KeyFields) -> None:
    """Raises BadFileError if a transform has taken away a column that the view reads."""
    for path in fields.paths:
        if (names := _column_names(given, path)) and not _column_names(transformed, names):
            raise BadFileError(
                f"The transform dropped or renamed {'.'.join(names)}, which tells the feed's current rows. "
                "Keep that column, deploy, and replay the file."
            )


class ColumnCheck:
    """Finds the rows whose key, order or delete mark did not fit its column."""

    def __init__(self, fields: KeyFields, columns: Columns) -> None:
        self._fields = fields
        self._names = {path: _column_names(columns, path) for path in fields.paths}

    def misfit(self, record: Any, row: dict[str, Any]) -> str | None:
        marks = (("deleted_when", path) for path in _delete_marks(record, self._fields))
        for role, path in (*_needed(self._fields), *marks):
            if not (names := self._names[path]) or _at(row, names) is None:
                return (
                    f"The {role} field {spell(path)} does not fit its column. Correct the record, or declare a type "
                    "that holds it in the feed's columns."
                )
        return None


def _needed(fields: KeyFields) -> Iterator[tuple[str, FieldPath]]:
    yield from (("key", path) for path in fields.key)
    yield from (("order_by", path) for path in fields.order)


def _delete_marks(record: Any, fields: KeyFields) -> list[FieldPath]:
    """The fields that make the record a delete, if it is one."""
    for values in fields.deletes:
        if all(_same(_at(record, path), value) for path, value in values.items()):
            return list(values)
    return []


def _same(found: Any, wanted: Any) -> bool:
    # In Python, True is also 1.
    return bool(found == wanted) and isinstance(found, bool) == isinstance(wanted, bool)


def _at(value: Any, path: FieldPath) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _column_names(columns: Columns, path: FieldPath) -> FieldPath | None:
    """The column names along the path, or None unless it leads to a column of single values."""
    names = []
    for key in path:
        if (column := live(columns).get(key)) is None or column.repeated:
            return None
        names.append(column.name)
        columns = column.fields
    return None if columns else tuple(names)
