"""The key, order and delete mark of a keyed feed, and the checks that each record has them."""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Any

from etl_core.config.feed import SNAPSHOT, Feed
from etl_core.config.paths import parse_path
from etl_loader.errors import BadFileError, BadRecordError
from etl_loader.schema.columns import Columns, Stream, live
from etl_loader.schema.paths import spell
from etl_loader.schema.types import as_time, scalar_text
from etl_loader.schema.values import Repeats, json_text, typed
from etl_loader.streams.events import CHANGED_AT, DELETE, OP, POSITION, TRUNCATE, UNCHANGED, sortable

# The keys that lead to a value in a record.
FieldPath = tuple[str, ...]

# In deleted_when, any value but null.
PRESENT = {"present": True}

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


@dataclass(frozen=True)
class KeyFields:
    """The fields that decide which of a feed's rows are current."""

    key: tuple[FieldPath, ...] = ()
    order: tuple[FieldPath, ...] = ()
    # A record is a delete when it has all the values of any one of these.
    deletes: tuple[dict[FieldPath, Any], ...] = ()
    # The service whose change events the records are, in which these are the fields of the row.
    unwrap: str | None = None
    snapshot: bool = False

    @property
    def paths(self) -> tuple[FieldPath, ...]:
        return (*self.key, *self.order, *(path for values in self.deletes for path in values))

    @classmethod
    def of(cls, feed: Feed, stream: Stream | None) -> "KeyFields":
        """`stream` has the key that the feed's events name."""
        key = tuple(map(_path, feed.key)) or tuple((name,) for name in (stream.key if stream and feed.unwrap else ()))
        if not key:
            return cls(unwrap=feed.unwrap, snapshot=feed.snapshot)
        order, deletes = feed.order_by, [feed.deleted_when] if feed.deleted_when else []
        if feed.unwrap:
            order, deletes = order or (POSITION,), [*deletes, {OP: DELETE}]
        marks = tuple({_path(name): value for name, value in values.items()} for values in deletes)
        return cls(key, tuple(map(_path, order)), marks, feed.unwrap, feed.snapshot)


def _path(text: str) -> FieldPath:
    return tuple(key for key, _ in parse_path(text))


def sort_key_of(path: FieldPath) -> FieldPath:
    """The field that stands for an order_by that holds an array, since SQL does not sort arrays."""
    return (f"_order_{'_'.join(path)}",)


def with_sort_keys(record: Any, fields: KeyFields, declared: Container[FieldPath]) -> Any:
    """The record with an order that SQL can follow: a text for each array, and a timestamp for a time such as
    `Sun, 1 Mar 2026 12:00 +0900`. The view itself reads times in ISO 8601.
    """
    for path in fields.order:
        is_text = type(text := _at(record, path)) is str and ":" in text and not _ISO_DATE.match(text)
        if is_text and path != (POSITION,) and path not in declared and as_time(text, None):
            _at(record, path[:-1])[path[-1]] = typed(text, "timestamp")
    if added := [
        (sort_key_of(path)[0], sortable(items)) for path in fields.order if (items := _array_at(record, path))
    ]:
        pairs = [*record.items(), *added]
        return plain if len(plain := dict(pairs)) == len(pairs) else Repeats(pairs)
    return record


def retirement(before: dict[str, Any], row: dict[str, Any], fields: KeyFields) -> dict[str, Any] | None:
    """The fields of a delete for the old key, if an update has changed the key."""
    old, new = ([_at(image, path) for path in fields.key] for image in (before, row))
    if None in old or list(map(_text, old)) == list(map(_text, new)):
        return None
    # It is ordered as the update is.
    return {
        path[0]: image[path[0]]
        for image, paths in ((row, fields.order), (before, fields.key))
        for path in paths
        if path[0] in image
    }


def _text(value: Any) -> str:
    return scalar_text(value) or json_text(value)


def is_delete(record: Any, fields: KeyFields) -> bool:
    return _is_truncate(record, fields) or bool(_delete_marks(record, fields))


def require_fields(record: Any, fields: KeyFields) -> None:
    """Raises BadRecordError unless the record has a value for each field of the feed's key and order."""
    for role, path in _needed(record, fields):
        value = _at(record, path)
        if value is None and path == (POSITION,):
            raise BadRecordError("The event's source has no known log position. Give the feed an order_by.")
        if value is None and fields.unwrap and record[OP] == DELETE:
            raise BadRecordError(
                f"The {role} field {spell(path)} is missing or null in a delete. Have the database log whole rows, "
                f"as PostgreSQL's REPLICA IDENTITY FULL does, or correct the feed's {role}."
            )
        if value is None or isinstance(value, dict) or (isinstance(value, list) and (role == "key" or not value)):
            fault = "is missing or null" if value is None else "is an object or an array, not a single value"
            remedy = _respelling(record, path) or f"Correct the record, or the feed's {role}."
            raise BadRecordError(f"The {role} field {spell(path)} {fault}. {remedy}")


def _respelling(record: Any, path: FieldPath) -> str | None:
    """A hint, if the record has the field with other capitals, spaces or underscores."""

    def plain(key: str) -> str:
        return re.sub(r"[\W_]", "", key).casefold()

    found: FieldPath = ()
    for wanted in path:
        keys = [key for key in parent if isinstance(key, str)] if isinstance(parent := _at(record, found), dict) else []
        key = wanted if wanted in keys else next((key for key in keys if plain(key) == plain(wanted)), None)
        if key is None:
            return None
        found += (key,)
    return None if found == path else f"The record has {spell(found)}. Did you mean that in lakedrop.toml?"


def require_columns(transformed: Columns, given: Columns, fields: KeyFields) -> None:
    """Raises BadFileError if a transform has taken away a column that the view reads."""
    paths = [*fields.paths, *map(sort_key_of, fields.order), *[(SNAPSHOT,)] * fields.snapshot]
    if fields.unwrap and fields.key:
        unchanged = live(given).get(UNCHANGED)
        paths += [(CHANGED_AT,), *((UNCHANGED, flag.key or "") for flag in (unchanged.fields if unchanged else ()))]
    for path in paths:
        if (names := _column_names(given, path)) and not _column_names(transformed, names):
            raise BadFileError(
                f"The transform dropped or renamed {'.'.join(names)}, which is needed to find the feed's current rows. "
                "Keep that column, deploy, and replay the file."
            )


class ColumnCheck:
    """Finds the rows whose key, order or delete mark did not fit its column."""

    def __init__(self, fields: KeyFields, columns: Columns) -> None:
        self._fields = fields
        paths = (*fields.paths, *map(sort_key_of, fields.order), (CHANGED_AT,))
        self._names = {path: _column_names(columns, path) for path in paths}

    def misfit(self, record: Any, row: dict[str, Any]) -> str | None:
        marks = (("deleted_when", path) for path in _delete_marks(record, self._fields))
        for role, path in (*_needed(record, self._fields), *marks):
            is_array = role == "order_by" and _array_at(record, path)
            if not (names := self._names[sort_key_of(path) if is_array else path]) or _at(row, names) is None:
                return (
                    f"The {role} field {spell(path)} does not fit its column. Correct the record, or declare a type "
                    "that holds it in the feed's columns."
                )
        return None


def _is_truncate(record: Any, fields: KeyFields) -> bool:
    return bool(fields.unwrap) and record.get(OP) == TRUNCATE


def _needed(record: Any, fields: KeyFields) -> Iterator[tuple[str, FieldPath]]:
    if _is_truncate(record, fields):
        yield "order_by", (POSITION,) if fields.order == ((POSITION,),) else (CHANGED_AT,)
        return
    yield from (("key", path) for path in fields.key)
    yield from (("order_by", path) for path in fields.order)


def _delete_marks(record: Any, fields: KeyFields) -> list[FieldPath]:
    """The fields that make the record a delete, if it is one."""
    for values in fields.deletes:
        if all(_same(_at(record, path), value) for path, value in values.items()):
            return list(values)
    return []


def _same(found: Any, wanted: Any) -> bool:
    if wanted == PRESENT:
        return found is not None
    # In Python, True is also 1.
    return bool(found == wanted) and isinstance(found, bool) == isinstance(wanted, bool)


def _at(value: Any, path: FieldPath) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _array_at(record: Any, path: FieldPath) -> list[Any]:
    return value if isinstance(value := _at(record, path), list) else []


def _column_names(columns: Columns, path: FieldPath) -> FieldPath | None:
    """The column names along the path, or None unless it leads to a column of single values."""
    names = []
    for key in path:
        if (column := live(columns).get(key)) is None or column.repeated:
            return None
        names.append(column.name)
        columns = column.fields
    return None if columns else tuple(names)
