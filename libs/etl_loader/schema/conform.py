"""Fits one record into the columns. Whatever does not fit is rescued under its path, so nothing is lost."""

from collections import Counter
from typing import Any, NamedTuple

from etl_loader.schema.columns import Column, Columns, live
from etl_loader.schema.declarations import UNDECLARED, Declared, fit_into
from etl_loader.schema.paths import Earlier, Key, Path
from etl_loader.schema.stats import MAX_KEY_LENGTH, is_too_long
from etl_loader.schema.types import Cut, Fit, kind_of, why_not
from etl_loader.schema.values import Repeats

Rescued = list[tuple[Path, Any]]


class _Slot(NamedTuple):
    name: str
    repeated: bool
    # None for an object.
    fit: Fit | None
    fields: dict[Key, "_Slot"]
    type: str
    declared: Declared


class Conformer:
    """Turns records into rows of these columns."""

    def __init__(self, columns: Columns, declared: Declared = UNDECLARED) -> None:
        self._slots = _slots(columns, declared)

    def conform(self, record: Any) -> tuple[dict[str, Any], Rescued]:
        """The row, by column name and without its nulls, and the values that it could not hold."""
        rescued: Rescued = []
        return _object(record if isinstance(record, dict) else {None: record}, self._slots, (), rescued), rescued

    def why_rescued(self, path: Path, value: Any) -> str:
        """Why the value was rescued, as the end of "The first value rescued from PATH …". It is not quoted."""
        slots, slot = self._slots, None
        for step in path:
            if isinstance(step, Earlier):
                return "was overridden by a later value of the same key"
            if not isinstance(step, int):
                if (slot := slots.get(step)) is None:
                    return f"has a key of over {MAX_KEY_LENGTH:,} characters" if is_too_long(step) else "has no column"
                slots = slot.fields
        assert slot
        return f"did not fit the type {slot.type}{'[]' * slot.repeated}: {_misfit(slot, value)}"


def _slots(columns: Columns, declared: Declared) -> dict[Key, _Slot]:
    return {key: _slot(column, declared.fields.get(key, UNDECLARED)) for key, column in live(columns).items()}


def _slot(column: Column, declared: Declared) -> _Slot:
    fit = None if column.fields else fit_into(column.type, declared.own)
    return _Slot(column.name, column.repeated, fit, _slots(column.fields, declared), column.type, declared)


def _misfit(slot: _Slot, value: Any) -> str:
    if slot.repeated and type(value) is list:
        fits = slot.fit or (lambda item: item if isinstance(item, dict) else None)
        value = next((item for item in value if item is None or type(fits(item)) in (Cut, type(None))), None)
        if value is None:
            return "it holds a null, which a list column cannot"
    if slot.type == "object":
        return f"it is {kind_of(value)}"
    return why_not(slot.type, value, slot.declared.own.format if slot.declared.own else None)


def _object(value: dict[Any, Any], slots: dict[Key, _Slot], path: Path, rescued: Rescued) -> dict[str, Any]:
    if isinstance(value, Repeats):
        rescued += _overridden(value, path)
    row = {}
    for key, item in dict.items(value):
        if item is None:
            continue
        if (slot := slots.get(key)) is None:
            if not _is_hollow(item):
                rescued.append(((*path, key), item))
            continue
        name, repeated, fit, fields, _, _ = slot
        if repeated and type(item) is list:
            fitted = _array(item, slot, (*path, key), rescued)
        elif fit:
            fitted = fit(item)
        else:
            fitted = _object(item, fields, (*path, key), rescued) if isinstance(item, dict) else None
        if fitted is None or type(fitted) is Cut:
            rescued.append(((*path, key), item))
        if fitted is not None:
            # A list takes a lone element.
            row[name] = [fitted] if repeated and type(item) is not list else fitted
    return row


def _array(items: list[Any], slot: _Slot, path: Path, rescued: Rescued) -> Any:
    """The elements that fit. If any is left out, positions shift, so the whole array is rescued too."""
    inside: Rescued = []
    if fit := slot.fit:
        kept = [fitted for item in items if item is not None and (fitted := fit(item)) is not None]
    else:
        kept = [
            _object(item, slot.fields, (*path, index), inside)
            for index, item in enumerate(items)
            if isinstance(item, dict)
        ]
    if items and not kept:
        return None
    rescued += inside if len(kept) == len(items) and Cut not in map(type, kept) else [(path, items)]
    return kept


def _overridden(value: Repeats, path: Path) -> Rescued:
    """The earlier values of the object's repeated keys."""
    totals, so_far = Counter(key for key, _ in value.pairs), Counter[str]()
    earlier: Rescued = []
    for key, item in value.pairs:
        so_far[key] += 1
        if so_far[key] < totals[key]:
            earlier.append(((*path, key, Earlier(so_far[key])), item))
    return earlier


def _is_hollow(value: Any) -> bool:
    """Whether the value is null, [], or an object of nothing but those."""
    return value is None or value == [] or (type(value) is dict and all(map(_is_hollow, value.values())))
