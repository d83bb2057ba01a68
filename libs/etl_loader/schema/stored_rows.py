"""Turns a table's rows back into the records that they came from, for a rebuild that has no raw file to read."""

import json
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from etl_core.config.paths import parse_path
from etl_loader.schema.columns import Column, Columns
from etl_loader.schema.declarations import Declaration
from etl_loader.schema.paths import ANY_KEY, Earlier, Key, Path
from etl_loader.schema.protected_keys import Match
from etl_loader.schema.redaction import Redactor
from etl_loader.schema.values import Fixed, Map, Repeats, scan, typed, typed_bytes

Record = dict[Any, Any]

_STEP = re.compile(r'(\$)|([\w-]+)|("(?:[^"\\]|\\.)*")|\[(\d+)\]|#(\d+)')
_DIGEST = re.compile("[0-9a-f]{64}")


def keyed_by_file(table: Columns, inputs: Columns) -> Columns:
    """The table's columns, each with the key of the input column of its name, or else with that name."""
    sources = {column.name: column for column in inputs}
    return tuple(
        replace(column, key=source.key, fields=keyed_by_file(column.fields, source.fields))
        if (source := sources.get(column.key or ""))
        else column
        for column in table
    )


def as_record(row: dict[str, Any], columns: Columns) -> Record:
    """The row's values under their keys. Where a key has two columns, a row has filled only one."""
    record: Record = {}
    for column in columns:
        if (value := row.get(column.name)) is not None and record.get(column.key) in (None, []):
            record[column.key] = [_value(one, column) for one in value] if column.repeated else _value(value, column)
    return record


def rescued_values(text: str | None) -> dict[str, Any]:
    """A row's `_rescued`, by path."""
    return scan(text)[0] if text else {}


def with_rescued(record: Record, rescued: dict[str, Any]) -> Record:
    """The record with its rescued values back in their places."""
    entries = [(read_path(spelled), spelled, value) for spelled, value in rescued.items()]
    # A repeated key makes its object anew, so those come last, from the inside out.
    entries.sort(key=lambda entry: (True, -len(entry[0])) if isinstance(entry[0][-1], Earlier) else (False, 0))
    for path, spelled, value in entries:
        try:
            record = _put(record, path, value)
        except LookupError:
            record = _put(record, (spelled,), value)  # Its parent has since been given another shape.
    return record


class StoredRedactor(Redactor):
    """Drops and hashes the values of stored rows, in which those under the paths `hashed` may be hashes already."""

    def __init__(self, declarations: Collection[Declaration], hash_key: bytes, hashed: Iterable[str]) -> None:
        super().__init__(declarations, hash_key)
        self._paths = [[key for key, _ in parse_path(path)] for path in hashed]
        self._keeps_hashes = False

    def redacted(self, record: Any) -> Any:
        if self.declarations and None in record:
            # A record that is no object may hold a protected value anywhere.
            record = {key: value for key, value in record.items() if key is not None}
        return super().redacted(record)

    def redacted_rescued(self, rescued: dict[str, Any]) -> dict[str, Any]:
        kept = {}
        for spelled, value in rescued.items():
            keys = tuple(step for step in read_path(spelled) if not isinstance(step, int | Earlier))
            value = self.redacted(_put(None, keys, value))
            for key in keys:
                value = value.get(key) if isinstance(value, dict) else value
            if value is not None:
                kept[spelled] = value
        return kept

    def digest(self, value: Any) -> str:
        is_hash = self._keeps_hashes and isinstance(value, str) and _DIGEST.fullmatch(value)
        return value if is_hash else super().digest(value)

    def _hashed(self, value: Any, match: Match) -> Any:
        keys = match.declaration.keys
        alike = (zip(path, keys, strict=True) for path in self._paths if len(path) == len(keys))
        self._keeps_hashes = any(all(old == new or ANY_KEY in (old, new) for old, new in pairs) for pairs in alike)
        return super()._hashed(value, match)


def _value(value: Any, column: Column) -> Any:
    if isinstance(value, dict):
        return as_record(value, column.fields)
    if column.type == "json" and isinstance(value, str):
        parsed = scan(value)[0]
        return Map(list(parsed.items())) if isinstance(parsed, dict) else parsed
    if isinstance(value, date):
        return typed(value.isoformat(), "timestamp" if isinstance(value, datetime) else "date")
    if isinstance(value, Decimal):
        # Each destination pads the fraction in its own way.
        whole, _, fraction = f"{value:f}".partition(".")
        return Fixed(f"{whole}.{fraction.rstrip('0')}".rstrip("."), column.type)
    return typed_bytes(value) if isinstance(value, bytes) else value


def read_path(spelled: str) -> Path:
    """The inverse of `spell`."""
    steps: list[Key | int | Earlier] = []
    for _, plain, quoted, index, earlier in _STEP.findall(spelled):
        if index or earlier:
            steps.append(int(index) if index else Earlier(int(earlier)))
        else:
            steps.append(json.loads(quoted) if quoted else plain or None)
    return tuple(steps)


def _put(parent: Any, path: Path, value: Any) -> Any:
    """The parent with the value at that path inside it. Raises LookupError if it has no such place."""
    if not path:
        return value
    step, rest = path[0], path[1:]
    if isinstance(step, int) and isinstance(parent, list):
        parent[step] = _put(parent[step], rest, value)
        return parent
    if isinstance(step, int) or not isinstance(parent := {} if parent is None else parent, dict):
        raise LookupError
    if rest and isinstance(rest[0], Earlier):
        pairs = list(parent.items()) + [(step, None)] * (step not in parent)
        pairs.insert(max(index for index, (key, _) in enumerate(pairs) if key == step), (step, value))
        return Repeats(pairs)
    inner = _put(parent.get(step), rest, value)
    if isinstance(parent, Repeats):
        return type(parent)([*(pair for pair in parent.items() if pair[0] != step), (step, inner)])  # type: ignore[list-item]
    parent[step] = inner
    return parent
