"""Declarations to propose to a user for a key's values. Nothing applies them, so they may rest on a key's name."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from etl_loader.schema.columns import MAX_DEPTH, Column, Columns
from etl_loader.schema.paths import Key, Path, spell
from etl_loader.schema.readings import is_missing
from etl_loader.schema.stats import is_map, looks_like_id, map_entries
from etl_loader.schema.types import LEADING_ZERO, Cut, as_number, conversion_for
from etl_loader.schema.values import Fixed, Map, Typed

# A declaration's options, as a feed's `columns` holds them.
Options = dict[str, Any]

_MONEY_WORDS = {"amount", "amt", "balance", "cost", "fee", "price", "revenue", "salary", "subtotal", "tax", "total"}
_TIME_WORDS = {"at", "created", "date", "datetime", "epoch", "modified", "time", "timestamp", "ts", "updated"}
_UNIT_WORDS = {"ms", "us", "ns", "s", "millis", "micros", "utc", "usd", "eur", "gbp", "net", "gross"}
_MONEY_TYPES = ("decimal(18,2)", "decimal(18,4)")
# 2000 to 2100. The units are a thousand times apart, so a number is in this span in only one of them.
_LIKELY_SECONDS = 946_684_800, 4_102_444_800
_PER_SECOND = {"epoch_s": 1, "epoch_ms": 10**3, "epoch_us": 10**6, "epoch_ns": 10**9}
# Each list holds all that the column's type does.
_WIDER = {"boolean": ("boolean",), "integer": ("integer", "float", "decimal(38,9)"), "float": ("float",)}


def declared_path(chain: Columns, *, elements: bool = True) -> str:
    """The path that declares the chain's last column. With `elements`, that of a list ends in `[]`."""
    steps: Path = tuple(step for column in chain for step in ((column.key, 0) if column.repeated else (column.key,)))
    return spell(steps[:-1] if chain[-1].repeated and not elements else steps, positions=False)


def without_placeholders(values: Sequence[Any]) -> Sequence[Any]:
    """The values without text such as "n/a" that stands for a missing one, unless there are no others."""
    real = [value for value in values if not (isinstance(value, str) and is_missing(value))]
    return real or values


def propose(key: Key, values: Sequence[Any]) -> Options | None:
    """The declaration of a time or an amount of money, if all the values read as one."""
    if _names(key, _TIME_WORDS) and (format := _epoch_format(values)):
        return {"type": "timestamp", "format": format}
    # Eight digits read as a date too, but are more often an id.
    if _names(key, _TIME_WORDS) or all(as_number(value) is None for value in values):
        if _holds("date", values) and all(":" not in value for value in values):
            return {"type": "date"}
        if _holds("timestamp", values):
            is_cut = any(type(conversion_for("timestamp")(value)) is Cut for value in values)
            return {"type": "timestamp", "truncate": True} if is_cut else {"type": "timestamp"}
    return {"type": kind} if (kind := _money_type(key, values)) else None


def propose_wider(column: Column, rescued: Sequence[Any]) -> Options:
    """The declaration that would hold both the column's values and those that did not fit it."""
    values = [
        item
        for value in rescued
        for item in (value if column.repeated and isinstance(value, list) else [value])
        if item is not None
    ]
    if column.fields or not values or any(isinstance(value, dict | list) for value in values):
        return {"type": "json"}
    values = list(without_placeholders(values))
    if column.type in ("timestamp", "date"):
        if _holds("timestamp", values):
            return {"type": "timestamp"}
        return {"type": column.type, "format": _epoch_format(values) or "<their strptime pattern or epoch unit>"}
    wider: Sequence[str] = _WIDER.get(column.type, ("decimal(38,9)",) if column.type.startswith("decimal") else ())
    if column.type == "integer" and not _holds("integer", values) and (money := _money_type(column.key, values)):
        wider = (money,)
    # A decimal would take "01060", and lose its zero.
    if any(isinstance(value, str) and LEADING_ZERO.match(value) for value in values):
        wider = ()
    return {"type": next((kind for kind in (*wider, "string") if _holds(kind, values)), "json")}


def _holds(kind: str, values: Sequence[Any]) -> bool:
    return all(conversion_for(kind)(value) is not None for value in values)


def _money_type(key: Key, values: Sequence[Any]) -> str | None:
    return next((kind for kind in _MONEY_TYPES if _holds(kind, values)), None) if _names(key, _MONEY_WORDS) else None


def _epoch_format(values: Sequence[Any]) -> str | None:
    numbers, (first, last) = [as_number(value) for value in values], _LIKELY_SECONDS
    for format, scale in _PER_SECOND.items():
        if all(number is not None and first * scale <= number < last * scale for number in numbers):
            return format
    return None


def _names(key: Key, words: set[str]) -> bool:
    """Whether the key ends in one of the words: unit_price and priceUsd are prices, and price_id is not."""
    own = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", key or "")]
    return not words.isdisjoint([word for word in own if word not in _UNIT_WORDS][-1:])


def sample_columns(records: Sequence[dict[Any, Any]]) -> dict[str, Options]:
    """The declarations that sample records call for, by path: times, money and maps."""
    return {spell(path, positions=False): options for path, options in _in_objects(_by_key(records), ())}


def _in_objects(values: dict[Key, list[Any]], path: Path) -> Iterator[tuple[Path, Options]]:
    entries = map_entries(_inner_keys(values))
    for key, found in values.items():
        if key is not None and key not in entries and found:
            yield from _of_key(key, found, (*path, key))


def _of_key(key: str, found: list[Any], path: Path) -> Iterator[tuple[Path, Options]]:
    values = [item for value in found for item in (value if isinstance(value, list) else [value]) if item is not None]
    elements = (*path, 0) if any(isinstance(value, list) for value in found) else path
    objects = [value for value in values if isinstance(value, dict)]
    if values and all(isinstance(value, Fixed | Typed | Map) for value in values):
        # The file states the type.
        return
    if any(isinstance(value, list) for value in values):
        yield path, {"type": "json"}
    elif 2 * len(objects) > len(values):
        inner = _by_key(objects)
        # Any number of ids makes a map here, since a sample shows only a few of them.
        if inner and (is_map(_inner_keys(inner)) or all(map(looks_like_id, inner))):
            yield elements, {"type": "json"}
        elif sum(isinstance(step, str) for step in path) < MAX_DEPTH:
            yield from _in_objects(inner, elements)
    elif values and not objects and (options := propose(key, without_placeholders(values))):
        yield elements, options | {"widen": True}


def _by_key(objects: Iterable[dict[Any, Any]]) -> dict[Key, list[Any]]:
    values: dict[Key, list[Any]] = defaultdict(list)
    for item in objects:
        for key in item:
            values[key] += [item[key]] * (item[key] is not None)
    return values


def _inner_keys(values: dict[Key, list[Any]]) -> dict[Key, set[Key]]:
    return {key: set().union(*(item for item in found if isinstance(item, dict))) for key, found in values.items()}
