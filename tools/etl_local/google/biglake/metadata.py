"""A table's metadata, and how a commit changes it. Errors in the request's own shape raise KeyError or TypeError."""

import json
import uuid
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

from etl_local.server.json_api import ApiError, Json

LARGEST_BYTES = 1_000_000

# For each requirement: its key, and what it is compared with.
_REQUIREMENTS = {
    "assert-table-uuid": ("uuid", "table-uuid"),
    "assert-current-schema-id": ("current-schema-id", "current-schema-id"),
    "assert-last-assigned-field-id": ("last-assigned-field-id", "last-column-id"),
    "assert-last-assigned-partition-id": ("last-assigned-partition-id", "last-partition-id"),
    "assert-default-spec-id": ("default-spec-id", "default-spec-id"),
    "assert-default-sort-order-id": ("default-sort-order-id", "default-sort-order-id"),
}


def new_table(request: Json, location: str, now_ms: int) -> Json:
    properties = dict(request.get("properties") or {})
    if properties.pop("format-version", "2") != "2" or request.get("stage-create"):
        raise ApiError(400, "The local catalog creates only tables of format version 2, and stages none.")
    table: Json = {
        "format-version": 2,
        "table-uuid": str(uuid.uuid4()),
        "location": location,
        "last-sequence-number": 0,
        "last-updated-ms": now_ms,
        "last-column-id": 0,
        "current-schema-id": 0,
        "default-spec-id": 0,
        "last-partition-id": 999,
        "default-sort-order-id": 0,
        "sort-orders": [{"order-id": 0, "fields": []}],
        "properties": properties,
        "refs": {},
    } | {key: [] for key in ("schemas", "partition-specs", "snapshots", "snapshot-log", "metadata-log")}
    _add_schema(table, request)
    _add_spec(table, {"spec": request.get("partition-spec") or {"fields": []}})
    return _checked(table)


def committed(before: Json, request: Json, now_ms: int) -> Json:
    for requirement in request["requirements"]:
        if requirement["type"] == "assert-ref-snapshot-id":
            wanted, found = requirement["snapshot-id"], before["refs"].get(requirement["ref"], {}).get("snapshot-id")
        else:
            key, compared = _REQUIREMENTS[requirement["type"]]
            wanted, found = requirement[key], before[compared]
        if wanted != found:
            raise ApiError(409, f"Requirement {requirement['type']} failed: expected {wanted}, found {found}.")
    # Updates replace the members of these lists and objects, and never change one.
    table = {key: value.copy() if isinstance(value, list | dict) else value for key, value in before.items()}
    table["last-updated-ms"] = max(now_ms, before["last-updated-ms"])
    for update in deepcopy(request["updates"]):
        if update["action"] not in _UPDATES:
            raise ApiError(400, f"The local catalog does not know the update {update['action']}.")
        _UPDATES[update["action"]](table, update)
    return _checked(table)


def serialized(table: Json) -> bytes:
    text = json.dumps(table, separators=(",", ":")).encode()
    if len(text) > LARGEST_BYTES:
        raise ApiError(400, f"metadata.json would have {len(text):,} bytes. The limit is {LARGEST_BYTES:,}.")
    return text


def _checked(table: Json) -> Json:
    schemas = {schema["schema-id"]: schema for schema in table["schemas"]}
    specs = {spec["spec-id"]: spec for spec in table["partition-specs"]}
    snapshots = {snapshot["snapshot-id"] for snapshot in table["snapshots"]}
    columns = set(_field_ids(schemas[table["current-schema-id"]]))
    if any(field["source-id"] not in columns for field in specs[table["default-spec-id"]]["fields"]):
        raise ApiError(400, "The default partition spec names a column that the schema lacks.")
    if any(snapshot.get("schema-id", min(schemas)) not in schemas for snapshot in table["snapshots"]):
        raise ApiError(400, "A snapshot names a schema that the table lacks.")
    if any(ref["snapshot-id"] not in snapshots for ref in table["refs"].values()):
        raise ApiError(400, "A branch or tag names a snapshot that the table lacks.")
    return table


def _field_ids(value: Any) -> Iterator[int]:
    if isinstance(value, dict):
        yield from (value[key] for key in ("id", "element-id", "key-id", "value-id") if key in value)
        value = list(value.values())
    for inner in value if isinstance(value, list) else ():
        yield from _field_ids(inner)


def _append(table: Json, key: str, id_key: str, item: Json) -> None:
    table[key].append(item | {id_key: max((old[id_key] for old in table[key]), default=-1) + 1})


def _add_schema(table: Json, update: Json) -> None:
    ids = list(_field_ids(update["schema"]))
    if len(set(ids)) != len(ids):
        raise ApiError(400, "Two fields of the schema have one id.")
    table["last-column-id"] = max(table["last-column-id"], update.get("last-column-id", 0), *ids)
    _append(table, "schemas", "schema-id", update["schema"])


def _add_spec(table: Json, update: Json) -> None:
    ids = [field["field-id"] for field in update["spec"]["fields"]]
    table["last-partition-id"] = max([table["last-partition-id"], *ids])
    _append(table, "partition-specs", "spec-id", update["spec"])


def _choosing(target: str, key: str, id_key: str) -> Callable[[Json, Json], None]:
    """An update that sets the current schema or spec. An id of -1 means the one added last."""
    return lambda table, update: table.update({target: (table[key][-1] if update[id_key] == -1 else update)[id_key]})


def _removing(id_key: str, *keys: str) -> Callable[[Json, Json], None]:
    return lambda table, update: table.update(
        {key: [item for item in table[key] if item[id_key] not in update[f"{id_key}s"]] for key in keys}
    )


def _add_snapshot(table: Json, update: Json) -> None:
    snapshot = update["snapshot"]
    if snapshot["sequence-number"] <= table["last-sequence-number"]:
        raise ApiError(409, f"Sequence number {snapshot['sequence-number']} is taken.")
    table["snapshots"].append(snapshot)
    table["last-sequence-number"] = snapshot["sequence-number"]
    table["last-updated-ms"] = max(table["last-updated-ms"], snapshot["timestamp-ms"])


def _set_ref(table: Json, update: Json) -> None:
    table["refs"][update["ref-name"]] = {
        key: value for key, value in update.items() if key not in ("action", "ref-name")
    }
    if update["ref-name"] == "main":
        table["current-snapshot-id"] = update["snapshot-id"]
        table["snapshot-log"].append({"snapshot-id": update["snapshot-id"], "timestamp-ms": table["last-updated-ms"]})


_UPDATES: dict[str, Callable[[Json, Json], object]] = {
    "add-schema": _add_schema,
    "set-current-schema": _choosing("current-schema-id", "schemas", "schema-id"),
    "remove-schemas": _removing("schema-id", "schemas"),
    "add-spec": _add_spec,
    "set-default-spec": _choosing("default-spec-id", "partition-specs", "spec-id"),
    "add-snapshot": _add_snapshot,
    "remove-snapshots": _removing("snapshot-id", "snapshots", "snapshot-log"),
    "set-snapshot-ref": _set_ref,
    "remove-snapshot-ref": lambda table, update: table["refs"].pop(update["ref-name"]),
    "set-properties": lambda table, update: table["properties"].update(update["updates"]),
    "remove-properties": lambda table, update: [table["properties"].pop(key, None) for key in update["removals"]],
}
