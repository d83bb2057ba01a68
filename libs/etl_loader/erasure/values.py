"""Tells whether a record, a row or a reject has an erased value, by comparing keyed hashes of text."""

import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, NamedTuple

from etl_core.model.erasures import ErasedValues, hasher
from etl_loader.reading.csv.names import folded
from etl_loader.schema.columns import Columns, column_name
from etl_loader.schema.paths import Earlier
from etl_loader.schema.redaction import Redactor
from etl_loader.schema.stored_rows import read_path, rescued_values
from etl_loader.schema.types import as_number
from etl_loader.schema.values import scan

Keys = tuple[str, ...]

_LABELLED_NUMBER = re.compile(r'"([^"\\]*)"\s*:\s*-?[\d.]+')
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
# Broken text is cut in each of these ways: at quotes and CSV's delimiters, and then also at JSON's marks and spaces.
_SEPARATORS = re.compile(r'"'), re.compile(r'[",;|\t\r\n]'), re.compile(r"""[\s"',;|:=\[\]{}<>]""")
# Longer numbers are compared as they are written.
_MOST_DIGITS = 100


def hashes_of(given: str, key: bytes) -> set[str]:
    """The list's hashes for a value as a user writes it: one for each text that a table may hold it as."""
    texts = {given, _text(as_number(given) if not re.match(r"-?0\d", given) else None) or given}
    with suppress(ValueError):
        texts |= {_text(datetime.fromisoformat(given)) or given} if ":" in given else set()
    return set(map(hasher(key), {*texts, *map(Redactor((), key).digest, texts)}))


def _text(value: Any) -> str | None:
    """One text for a single value, whichever type its column has. None for a null."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int):
        return str(value)
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC).isoformat()
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, bytes):
        return b64encode(value).decode()
    number = value if isinstance(value, Decimal) else as_number(value)
    if number is None or abs(number.adjusted()) > _MOST_DIGITS:
        return None
    whole, _, fraction = f"{number:f}".partition(".")
    return f"{whole}.{fraction.rstrip('0')}".rstrip(".")


def _parsed(text: str) -> Any:
    """The text's value, or None unless all of it is JSON."""
    with suppress(ValueError, RecursionError):
        value, end = scan(text)
        return value if end == len(text) else None
    return None


def _values_at(value: Any, keys: Keys) -> Iterator[Any]:
    """The single values at or below these keys, through lists and JSON text."""
    if isinstance(value, list):
        for item in value:
            yield from _values_at(item, keys)
    elif isinstance(value, dict):
        for key, item in value.items():
            if not keys or key == keys[0]:
                yield from _values_at(item, keys[1:])
    elif value is not None:
        if not keys:
            yield value
        if isinstance(value, str) and value.startswith(("{", "[", '"')):
            yield from _values_at(_parsed(value), keys)


class Place(NamedTuple):
    """Where a table has a field."""

    # The names of the columns that lead to it, followed by the keys inside the last of them, if that holds JSON.
    steps: Keys
    # The same path, as the keys in a file.
    keys: Keys
    type: str


def places(columns: Columns, path: Keys) -> Iterator[Place]:
    """The columns at a path, each step of which is a key or a column's name."""
    for column in columns:
        if path[0] in (column.key, column.name):
            inner: Iterable[Place] = [Place(path[1:], path[1:], column.type)]
            if path[1:] and column.type not in ("json", "string"):
                inner = places(column.fields, path[1:])
            yield from (
                Place((column.name, *one.steps), (column.key or column.name, *one.keys), one.type) for one in inner
            )


def _folded(key: str) -> str:
    """As in a CSV header, but that `_id` is not `id`."""
    return "_" * key.startswith("_") + (folded(key) or key)


def respelled(columns: Columns, path: Keys, *, top: bool = True) -> Keys:
    """The path as these columns spell it, where they lack its own spelling.

    A new table spells a CSV header as its first file does, and a transform's result has only the columns' names.
    """
    if not path:
        return path
    key, name = path[0], column_name(path[0], top=top)
    same = [one for one in columns if key in (one.key, one.name)]
    found = same or [one for one in columns if one.name == name or _folded(one.key or "") == _folded(key)]
    return (found[0].key or key, *respelled(found[0].fields, path[1:], top=False)) if found else path


@dataclass(frozen=True)
class ErasedField:
    """The erased values of one field, with the key that hashes others for comparison."""

    path: Keys
    hashes: frozenset[str] = field(repr=False)
    key: bytes = field(repr=False)

    def finder(self, steps: Keys) -> Callable[[Any], bool]:
        """A function that tells whether a value has an erased one at those steps inside it."""
        hash_of, hashes = hasher(self.key), self.hashes
        return lambda value: any(
            (text := _text(one)) is not None and hash_of(text) in hashes for one in _values_at(value, steps)
        )

    def is_in_rescued(self, text: str | None) -> bool:
        for spelled, value in rescued_values(text).items():
            keys = tuple(step for step in read_path(spelled) if not isinstance(step, int | Earlier))
            if keys[: len(self.path)] == self.path[: len(keys)] and self.finder(self.path[len(keys) :])(value):
                return True
        return False

    def is_in_reject(self, text: str) -> bool:
        """Where a reject's text does not show which field a value is in, any field counts."""
        if isinstance(record := _parsed(text.strip()), dict) and any(_values_at(record, self.path)):
            return self.finder(self.path)(record)
        # Or customer 7 would take along everyone's `"quantity": 7`.
        text = _LABELLED_NUMBER.sub(lambda found: found[0] if found[1] == self.path[-1] else "", text)
        pieces = {piece.strip() for separator in _SEPARATORS for piece in separator.split(text)}
        return self.finder(())([*pieces, *_STRING.findall(text)])


def with_keys(listed: Iterable[ErasedValues], read_key: Callable[[str], bytes]) -> tuple[ErasedField, ...]:
    """`read_key` fetches the key in a secret version."""
    listed = list(listed)
    keys = {secret: read_key(secret) for secret in {one.secret for one in listed}}
    return tuple(ErasedField(one.path, one.hashes, keys[one.secret]) for one in listed)
