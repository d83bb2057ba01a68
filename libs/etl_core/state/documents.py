"""Dataclasses as versioned JSON documents: the form of everything kept in the state bucket."""

import json
from dataclasses import fields
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar, cast

from etl_core.errors import FormatError
from etl_core.formats import NEWEST_FORMAT
from etl_core.state.old_formats import CONVERSIONS

if TYPE_CHECKING:
    from pydantic_core import SchemaValidator

FORMAT = 1

T = TypeVar("T")


def encode(value: Any) -> str:
    return json.dumps({"format": NEWEST_FORMAT, **_plain(value)}, separators=(",", ":"), default=_plain)


def decode(kind: type[T], text: str, where: str) -> T:
    """The document as a `kind`. Unknown fields are ignored, and missing ones take their defaults.

    Raises FormatError, which names `where`, if it is from a newer release or a value does not fit its declared type.
    """
    # Imported here, since it would add a tenth of a second to commands that read no document.
    from pydantic_core import ValidationError

    try:
        # Pydantic's own parser refuses lone surrogates, which the keys in users' files can hold.
        document = json.loads(text)
        if document["format"] > NEWEST_FORMAT:
            raise FormatError(f"{where} has format {document['format']}, from a newer release. Upgrade Lakedrop.")
        value: T = _validator(cast(type, kind), document["format"] < NEWEST_FORMAT).validate_python(document)
    except ValidationError as error:
        first = error.errors()[0]
        found = "" if first["type"] == "missing" else f" is {first['input']!r:.40}"
        raise _damaged(where, f"{'.'.join(map(str, first['loc'])) or 'it'}{found}: {first['msg']}") from error
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise _damaged(where, f"{type(error).__name__}: {error}") from error
    return value


def _damaged(where: str, why: str) -> FormatError:
    remedy = "Restore it from the bucket's deleted objects, or delete it if Lakedrop did not write it."
    return FormatError(f"{where} is damaged ({why}). {remedy}")


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, frozenset):
        return sorted(value, key=str)
    return {field.name: getattr(value, field.name) for field in fields(value)}


@cache
def _validator(kind: Any, is_old: bool) -> "SchemaValidator":
    """Pydantic's validator, made strict about scalars only: its strict mode would refuse a list for a tuple."""
    from pydantic import TypeAdapter
    from pydantic_core import SchemaValidator, core_schema

    def adapted(node: Any) -> Any:
        if isinstance(node, list):
            return [adapted(item) for item in node]
        if not isinstance(node, dict):
            return node
        node = {key: item if key == "default" else adapted(item) for key, item in node.items()}
        match node.get("type"):
            case "bool" | "int" | "float" | "str":
                node["strict"] = True
            case "datetime":
                node["tz_constraint"] = "aware"
            case "dataclass" if is_old and (convert := CONVERSIONS.get(node["cls"].__name__)):
                node["schema"] = core_schema.no_info_before_validator_function(convert, node["schema"])
        return node

    return SchemaValidator(adapted(TypeAdapter(kind).core_schema))
