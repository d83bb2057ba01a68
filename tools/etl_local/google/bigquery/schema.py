"""BigQuery's rules for schemas, over fields in the API's JSON form."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from etl_local.server.json_api import ApiError, Json

Fields = list[Json]

# The API takes both spellings and answers with the older.
_OLDER_NAMES = {"INT64": "INTEGER", "FLOAT64": "FLOAT", "BOOL": "BOOLEAN", "STRUCT": "RECORD"}
_TYPES = (*_OLDER_NAMES.values(), "STRING", "BYTES", "TIMESTAMP", "DATE", "NUMERIC", "BIGNUMERIC")
_RESERVED = ("_TABLE_", "_FILE_", "_PARTITION", "_ROW_TIMESTAMP", "__ROOT__", "_COLIDENTIFIER")
_RESERVED_FOR_CHANGES = ("_CHANGE_SEQUENCE_NUMBER", "_CHANGE_TYPE", "_CHANGE_TIMESTAMP")
_COERCIONS = {"INTEGER": ("NUMERIC", "BIGNUMERIC", "FLOAT"), "NUMERIC": ("BIGNUMERIC", "FLOAT")}
_LEVELS = 15
_COLUMNS = 10_000


def checked(fields: Fields) -> Fields:
    """The fields with their types and modes normalised. Raises if BigQuery would refuse them."""
    result = _checked(fields, "", 0)
    if sum(1 for _ in walk(result)) > _COLUMNS:
        raise ApiError(400, f"Too many fields: a table can have {_COLUMNS}, nested ones included.")
    return result


def _checked(fields: Fields, parent: str, level: int) -> Fields:
    result: dict[str, Json] = {}
    for field in fields:
        name, kind = str(field.get("name", "")), str(field.get("type", "")).upper()
        path, kind, mode = parent + name, _OLDER_NAMES.get(kind, kind), (field.get("mode") or "NULLABLE").upper()
        reserved = name.upper().startswith(_RESERVED + _RESERVED_FOR_CHANGES)
        if reserved or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,299}", name):
            raise ApiError(400, f"Invalid field name {path!r}.")
        if name.lower() in result:
            raise ApiError(400, f"Field {path} already exists in schema.")
        if kind not in _TYPES or mode not in ("NULLABLE", "REQUIRED", "REPEATED"):
            raise ApiError(400, f"Field {path} has a type or mode that the local stage does not know: {kind}, {mode}.")
        if len(field.get("description") or "") > 1024:
            raise ApiError(400, f"The description of field {path} is longer than 1024 characters.")
        if (kind == "RECORD") != bool(field.get("fields")):
            raise ApiError(400, f"Field {path} must have fields if it is a RECORD, and none otherwise.")
        result[name.lower()] = field | {"type": kind, "mode": mode}
        if kind == "RECORD":
            if level == _LEVELS:
                raise ApiError(400, f"Field {path} is too deeply nested: records can have {_LEVELS} levels.")
            result[name.lower()]["fields"] = _checked(field["fields"], f"{path}.", level + 1)
    return list(result.values())


def walk(fields: Fields, parent: str = "") -> Iterator[tuple[str, Json]]:
    """Every field at any depth, with its path in lower case."""
    for field in fields:
        path = parent + field["name"].lower()
        yield path, field
        yield from walk(field.get("fields", []), f"{path}.")


def check_growth(old: Fields, new: Fields) -> None:
    """Raises unless the update only adds optional fields or relaxes required ones."""
    before, after = dict(walk(old)), dict(walk(new))
    for path, field in before.items():
        if path not in after:
            raise _mismatch(f"Field {path} is missing in new schema")
        _check_same(path, field, after[path], may_relax=True)
    for path, field in after.items():
        parent = path.rpartition(".")[0]
        if old and path not in before and field["mode"] == "REQUIRED" and (not parent or parent in before):
            raise _mismatch(f"Cannot add required fields to an existing schema (field: {path})")


def altered(fields: Fields, name: str, kind: str) -> Fields:
    """The fields after ALTER COLUMN SET DATA TYPE on a top-level column. Raises unless the old type coerces."""
    kind = _OLDER_NAMES.get(kind.upper(), kind.upper())
    old = next((field for field in fields if field["name"].lower() == name.lower()), None)
    if old is None:
        raise ApiError(400, f"Column not found: {name}", reason="invalidQuery")
    if old["mode"] == "REPEATED" or kind not in (old["type"], *_COERCIONS.get(old["type"], ())):
        message = f"ALTER COLUMN SET DATA TYPE requires that the type of {name}, {old['type']}, is assignable to {kind}"
        raise ApiError(400, message, reason="invalidQuery")
    return [field | {"type": kind} if field is old else field for field in fields]


def accepting(table: Fields, incoming: Fields, options: Collection[str] = (), parent: str = "") -> Fields:
    """The table's fields after a load with the incoming ones. `options` are the load's schemaUpdateOptions."""
    rest = {field["name"].lower(): field for field in incoming}
    may_relax = "ALLOW_FIELD_RELAXATION" in options
    result = []
    for field in table:
        path, other = parent + field["name"], rest.pop(field["name"].lower(), None)
        if other is None:
            if field["mode"] == "REQUIRED":
                raise _mismatch(f"Field {path} is missing in new schema")
            result.append(field)
            continue
        _check_same(path, field, other | {"mode": _loosest(field, other)}, may_relax)
        result.append(field | {"mode": _loosest(field, other)})
        if field["type"] == "RECORD":
            result[-1]["fields"] = accepting(field["fields"], other["fields"], options, f"{path}.")
    for field in rest.values():
        if "ALLOW_FIELD_ADDITION" not in options or field["mode"] == "REQUIRED":
            raise _mismatch(f"Cannot add fields (field: {parent}{field['name']})")
    return [*result, *rest.values()]


def _loosest(field: Json, incoming: Json) -> str:
    return "NULLABLE" if (field["mode"], incoming["mode"]) == ("NULLABLE", "REQUIRED") else str(incoming["mode"])


def _check_same(path: str, old: Json, new: Json, may_relax: bool) -> None:
    if old["type"] != new["type"]:
        raise _mismatch(f"Field {path} has changed type from {old['type']} to {new['type']}")
    if old["mode"] != new["mode"] and not (may_relax and (old["mode"], new["mode"]) == ("REQUIRED", "NULLABLE")):
        raise _mismatch(f"Field {path} has changed mode from {old['mode']} to {new['mode']}")


def _mismatch(reason: str) -> ApiError:
    return ApiError(400, f"Provided Schema does not match Table. {reason}")


def from_arrow(columns: Any, decimal_types: Collection[str]) -> Fields:
    """How BigQuery sees Parquet columns, with list inference. Decimals keep their scale as `fileScale`."""
    from pyarrow import types

    fields = []
    for column in columns:
        kind, mode = column.type, "NULLABLE" if column.nullable else "REQUIRED"
        if is_list(kind):
            kind, mode = kind.value_type, "REPEATED"
        field = {"name": column.name, "mode": mode}
        if types.is_struct(kind):
            field |= {"type": "RECORD", "fields": from_arrow(kind, decimal_types)}
        elif types.is_decimal(kind) and kind.precision <= 38:
            fits = kind.scale <= 9 and kind.precision - kind.scale <= 29
            numeric = "BIGNUMERIC" not in decimal_types or (fits and "NUMERIC" in decimal_types)
            field |= {"type": "NUMERIC" if numeric else "BIGNUMERIC", "fileScale": kind.scale}
        else:
            field["type"] = _scalar(column.name, kind.value_type if types.is_dictionary(kind) else kind)
        fields.append(field)
    return fields


def is_list(kind: Any) -> bool:
    from pyarrow import types

    return bool(types.is_list(kind) or types.is_large_list(kind))


def _scalar(name: str, kind: Any) -> str:
    patterns = {
        # Parquet stores a column of nothing but nulls as INT32.
        "INTEGER": r"int\d+|uint(8|16|32)|null",
        "FLOAT": "float|double",
        "BOOLEAN": "bool",
        "STRING": "(large_)?string",
        "BYTES": "(large_)?binary|fixed_size_binary.*",
        "TIMESTAMP": "timestamp.*",
        "DATE": "date.*",
    }
    for bigquery_type, pattern in patterns.items():
        if re.fullmatch(pattern, str(kind)):
            return bigquery_type
    raise ApiError(400, f"Field {name} has type {kind}, which cannot be loaded.")
