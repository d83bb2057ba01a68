"""What a file shows about the keys that have no column yet."""

from dataclasses import dataclass, field
from typing import Any

from etl_loader.errors import BadFileError
from etl_loader.schema.columns import MAX_COLUMNS, MAX_DEPTH, Columns, live
from etl_loader.schema.declarations.declared import UNDECLARED, Declared
from etl_loader.schema.maps import (
    MAX_FIELDS,
    MAX_ID_FIELDS,
    MAX_KEY_LENGTH,
    InnerKeys,
    is_map,
    looks_like_id,
    map_entries,
)
from etl_loader.schema.paths import Key
from etl_loader.schema.values import Number, Repeats, Spelled

_MAX_PATHS = 200_000
# Twice what a table holds, so that only a file with large maps is ever checked.
_PATHS_BETWEEN_CHECKS = 2 * MAX_COLUMNS

_KINDS = {
    bool: "boolean",
    int: "number",
    float: "number",
    Spelled: "number",
    Number: "number",
    str: "string",
    dict: "object",
    Repeats: "object",
    list: "array",
}


@dataclass
class TypeCounts:
    """How many values were of each JSON kind."""

    kinds: dict[str, float] = field(default_factory=dict)
    has_fractions: bool = False
    # Numbers that neither an integer nor a float column holds.
    long_numbers: float = 0

    def add(self, kind: str, count: float) -> None:
        self.kinds[kind] = self.kinds.get(kind, 0) + count

    def merge(self, other: "TypeCounts") -> None:
        for kind, count in other.kinds.items():
            self.add(kind, count)
        self.has_fractions |= other.has_fractions
        self.long_numbers += other.long_numbers


@dataclass
class FieldStats:
    """Statistics about one key. Merging those of a file's ranges in order gives those of the file."""

    values: TypeCounts = field(default_factory=TypeCounts)
    elements: TypeCounts = field(default_factory=TypeCounts)
    # The keys of its objects, whether those stood alone or in an array.
    fields: dict[Key, "FieldStats"] = field(default_factory=dict)
    new_keys: int = 0
    new_ids: int = 0
    # It is a map, and had so many paths inside that its entries were forgotten.
    is_large_map: bool = False

    @property
    def inner_keys(self) -> InnerKeys:
        return {key: (None,) if node.is_large_map else node.fields for key, node in self.fields.items()}

    @property
    def is_surely_a_map(self) -> bool:
        """Whatever other keys its objects turn out to have."""
        return self.is_large_map or self.new_ids > MAX_ID_FIELDS or self.new_keys > MAX_FIELDS

    def merge(self, other: "FieldStats") -> None:
        self.values.merge(other.values)
        self.elements.merge(other.elements)
        self.new_keys = max(self.new_keys, other.new_keys)
        self.new_ids = max(self.new_ids, other.new_ids)
        self.is_large_map |= other.is_large_map
        for key, inner in other.fields.items():
            self.fields.setdefault(key, FieldStats()).merge(inner)


@dataclass(frozen=True)
class SettledKeys:
    """An object whose columns are settled in part. A key that maps to None needs no statistics at all."""

    fields: dict[Key, "SettledKeys | None"]
    repeated: bool | None = None


NOTHING_SETTLED = SettledKeys({})
# A declared key with no column yet. All that is needed of it is its place among the other keys.
_TYPE_KNOWN = SettledKeys({})


def known(columns: Columns, declared: Declared, repeated: bool | None = None) -> SettledKeys:
    existing = live(columns)
    fields: dict[Key, SettledKeys | None] = {}
    for key in (*existing, *declared.fields):
        column, wanted = existing.get(key), declared.fields.get(key, UNDECLARED)
        if wanted.type != "object":
            fields[key] = None if column else _TYPE_KNOWN
        elif column and column.fields and column.repeated >= wanted.repeated:
            fields[key] = known(column.fields, wanted, None if wanted.repeated else column.repeated)
        else:
            fields[key] = known((), wanted) if wanted.fields else None
    return SettledKeys(fields, repeated)


def too_many_columns() -> BadFileError:
    return BadFileError(
        f"The file would take the table past {MAX_COLUMNS:,} columns. If objects in it are keyed by ids, "
        "declare them as json, or load their entries as rows with a records_path that ends in *."
    )


class StatsCollector:
    """Gathers statistics from records, in bounded memory."""

    def __init__(self, columns: Columns, declared: Declared) -> None:
        self.stats = FieldStats()
        self.known = known(columns, declared)
        self._declared = declared
        self._paths = 0
        self._next_check = _PATHS_BETWEEN_CHECKS

    def add(self, record: Any, weight: float = 1) -> None:
        self._object(record if isinstance(record, dict) else {None: record}, self.stats, self.known, 1, weight)

    def unsettled(self, keys: tuple[str, ...]) -> FieldStats | None:
        """The statistics of this path, if its type is still to be inferred from them."""
        stats: FieldStats | None = self.stats
        settled: SettledKeys | None = self.known
        for key in keys:
            stats, settled = stats and stats.fields.get(key), settled and settled.fields.get(key, NOTHING_SETTLED)
        return stats if settled is NOTHING_SETTLED else None

    def _object(
        self, value: dict[Key, Any], stats: FieldStats, settled: SettledKeys, depth: int, weight: float
    ) -> None:
        for key, item in dict.items(value):
            if (inner := settled.fields.get(key, NOTHING_SETTLED)) is None:
                continue
            if stats.is_large_map and inner is NOTHING_SETTLED and isinstance(item, dict):
                continue
            node = stats.fields.get(key) or self._admit(key, stats, inner is NOTHING_SETTLED, depth)
            if node is None or item is None or inner is _TYPE_KNOWN:
                continue
            is_array = type(item) is list
            if inner.repeated not in (None, is_array):
                continue
            count_type(node.values, item, weight)
            for element in item if is_array else (item,) if isinstance(item, dict) else ():
                if is_array and element is not None:
                    count_type(node.elements, element, weight)
                if isinstance(element, dict) and depth < MAX_DEPTH:
                    self._object(element, node, inner, depth + 1, weight)

    def _admit(self, key: Key, parent: FieldStats, is_new: bool, depth: int) -> FieldStats | None:
        """One key past a limit is counted, which shows that the limit was passed. The others are not followed."""
        if is_new and key and len(key) > MAX_KEY_LENGTH:
            # Its start is enough to show that it is too long.
            key = key[: MAX_KEY_LENGTH + 1]
            if key in parent.fields:
                return parent.fields[key]
        if is_new and looks_like_id(key):
            if parent.new_ids > MAX_ID_FIELDS:
                return None
            parent.new_ids += 1
        elif is_new:
            if depth > 1 and parent.new_keys > MAX_FIELDS:
                return None
            parent.new_keys += 1
        self._paths += 1
        if self._paths >= self._next_check or parent.new_keys > MAX_COLUMNS:
            self._paths = _forget_map_entries(self.stats, self.known, self._declared, top=True)
            self._next_check = self._paths + _PATHS_BETWEEN_CHECKS
            if self._paths > _MAX_PATHS or parent.new_keys > MAX_COLUMNS:
                raise too_many_columns()
        return parent.fields.setdefault(key, FieldStats())


def _forget_map_entries(stats: FieldStats, settled: SettledKeys, declared: Declared, *, top: bool = False) -> int:
    """Drops the statistics of what will not become columns, and says how many paths are left."""
    if top or settled is not NOTHING_SETTLED:
        entries = undeclared_entries(stats.inner_keys, declared)
    else:
        entries = set(stats.fields) if stats.is_large_map or is_map(stats.inner_keys) else set()
    for key in entries - set(settled.fields):
        del stats.fields[key]
        stats.is_large_map = True
        stats.new_keys -= not looks_like_id(key)
    return sum(
        1 + _forget_map_entries(node, settled.fields.get(key) or NOTHING_SETTLED, declared.fields.get(key, UNDECLARED))
        for key, node in stats.fields.items()
    )


def undeclared_entries(inner_keys: InnerKeys, declared: Declared) -> set[Key]:
    """The entries of a map. There are none if the user has declared a field inside one, and so wants columns."""
    entries = map_entries(inner_keys)
    return set() if any(declared.fields.get(key, UNDECLARED).fields for key in entries) else entries


def count_type(types: TypeCounts, value: Any, weight: float) -> None:
    name = _KINDS[kind := type(value)]
    types.kinds[name] = types.kinds.get(name, 0) + weight
    if name != "number":
        return
    if isinstance(value, float) or (kind is Number and value.as_double() is not None):
        types.has_fractions = True
    elif kind is Number or (kind is int and not -(2**63) <= value < 2**63):
        types.long_numbers += weight
