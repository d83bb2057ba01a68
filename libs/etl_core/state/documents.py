"""Dataclasses as versioned JSON documents: the form of everything kept in the state bucket."""

import json
from contextlib import suppress
from dataclasses import asdict, fields, is_dataclass
from datetime import datetime
from functools import cache
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from etl_core.errors import FormatError
from etl_core.formats import NEWEST_FORMAT

FORMAT = 1

T = TypeVar("T")


def encode(value: Any) -> str:
    return json.dumps({"format": NEWEST_FORMAT, **asdict(value)}, separators=(",", ":"), default=datetime.isoformat)


def decode(kind: type[T], text: str, where: str) -> T:
    """Every value must fit its declared type. Unknown fields are ignored, and missing ones take their defaults."""
    try:
        document = json.loads(text)
        if _typed(int, document["format"], "format") > NEWEST_FORMAT:
            raise FormatError(f"{where} has format {document['format']}, from a newer release. Upgrade Lakedrop.")
        value: T = _typed(kind, document, "the document")
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        remedy = "Restore it from the bucket's deleted objects, or delete it if Lakedrop did not write it."
        raise FormatError(f"{where} is damaged ({type(error).__name__}: {error}). {remedy}") from error
    return value


_hints = cache(get_type_hints)


def _typed(kind: Any, value: Any, name: str) -> Any:
    found = type(value)
    if kind is found or kind is Any or (kind is float and found is int):
        return value
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        if found in parts:
            return value
        for option in parts[1:]:
            with suppress(ValueError):
                return _typed(option, value, name)
        return _typed(parts[0], value, name)
    if origin is Literal:
        if value not in parts:
            raise ValueError(f"{name} is {value!r:.40}, which this release does not know")
        return value
    if kind is datetime and found is str and (moment := datetime.fromisoformat(value)).tzinfo:
        return moment
    if origin is tuple and found is list:
        return tuple(_typed(parts[0], item, name) for item in value)
    if origin is dict and found is dict:
        return {key: _typed(parts[1], item, name) for key, item in value.items()}
    if isinstance(kind, type) and is_dataclass(kind) and found is dict:
        return kind(
            **{f.name: _typed(_hints(kind)[f.name], value[f.name], f.name) for f in fields(kind) if f.name in value}
        )
    raise ValueError(f"{name} has the wrong type")
