"""Turns a draft into one commit: its manifests, its snapshot, and the expiry of old snapshots."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Hashable
from copy import copy
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, TypeVar

from pyiceberg.manifest import DataFile, ManifestContent, ManifestEntry, ManifestEntryStatus, ManifestFile
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from etl_core.clock import Clock
from etl_core.errors import UnavailableError
from etl_core.gcp.storage import MissingFileError
from etl_core.state.bucket import Bucket
from etl_core.state.iceberg import table_folder
from etl_loader.destinations.iceberg.catalog import Json, RestCatalog, Table, stored_size
from etl_loader.destinations.iceberg.draft import Draft
from etl_loader.destinations.iceberg.files import Files
from etl_loader.destinations.iceberg.manifests import ManifestReader, write_manifest, write_manifest_list
from etl_loader.destinations.ownership import Owner
from etl_loader.destinations.protocol import QuotaError

T = TypeVar("T")

# A table property that changes before unreferenced files are deleted. See maintenance.py.
CLEANUP = "lakedrop.cleanup"
# Lakedrop sets this when it creates a table, and at no other time. Another engine would otherwise cut the column's
# bounds to 16 characters, and a load's files could not be known by them.
_LOAD_ID_METRICS = "write.metadata.metrics.column._load_id"
_NEW_TABLE_PROPERTIES = {
    "format-version": "2",
    _LOAD_ID_METRICS: "full",
    "write.metadata.delete-after-commit.enabled": "true",
    "write.metadata.previous-versions-max": "20",
}

_MOST_CONFLICTS = 30
_MOST_LOST_ANSWERS = 2
# This many manifests of like size are merged, so a file's entry is rewritten twice however long the table lives.
_MERGED_AT_ONCE = 16
_TOTALS_OF_DELETES = ("total-delete-files", "total-position-deletes", "total-equality-deletes")
SNAPSHOT_AGE = timedelta(days=1)
MOST_SNAPSHOTS = 100
# Of BigLake's 1 MB for metadata.json. The rest is for what the catalog adds: logs, specs and statistics.
_BUDGET_BYTES = 900_000
# Some catalogs cannot remove a schema, so none is asked to until schemas take this much.
_SCHEMAS_BYTES = 450_000
_LOG_ENTRY_BYTES = 70


class _ConflictError(QuotaError):
    """The table may have changed since it was read, so the commit must be drafted again."""


@dataclass(frozen=True)
class Committer:
    """The only way in which a table is created or changed."""

    catalog: RestCatalog
    files: Files
    state: Bucket
    clock: Clock
    owner: Owner

    def create(self, definition: Json) -> None:
        """Creates the table, with its owner's mark, unless there is one of that name."""
        self.catalog.create(definition | {"properties": _NEW_TABLE_PROPERTIES | self.owner.mark})

    def check_owner(self, table: Table) -> dict[str, str]:
        """Raises ForeignTableError if the table is someone else's. Returns the mark, if the table still lacks it."""

        def made_here() -> bool:
            # The table's folder is recorded before its first commit.
            if _LOAD_ID_METRICS not in table.properties:
                return False
            return not table.snapshots or table_folder(self.state, self.owner.feed) == table.json["location"]

        return self.owner.missing_mark(f"The Iceberg table {self.catalog.address}", table.properties, made_here)

    def commit(self, edit: Callable[[Draft], T], table: Table | None = None) -> T | None:
        """Commits what `edit` does to a draft, and returns what it returned. None if there is no table.

        After a conflict or a lost answer, `edit` gets a new draft. It must see from the table whether its work is
        done, since a commit whose answer was lost may have succeeded. `table` saves the first reading.
        """
        manifests, lost_answers = ManifestReader(self.files.read), 0
        written: dict[str | None, dict[Hashable, Any]] = {}

        def attempt() -> T | None:
            nonlocal table, lost_answers
            read, table = table or self.catalog.load(), None
            if read is None:
                return None
            mark = self.check_owner(read)
            if (version := read.json["format-version"]) != 2:
                raise UnavailableError(
                    f"{self.catalog.address} has Iceberg format version {version}, but Lakedrop writes only version 2."
                )
            # A cleanup may have deleted the files that were written before it.
            reusable = written.setdefault(read.properties.get(CLEANUP), {})
            draft = Draft(read, self.files, self.state, manifests, reusable)
            busy = _ConflictError(
                f"The Iceberg table {self.catalog.address} is busy: other writers keep committing first."
            )
            try:
                result = edit(draft)
                if draft.is_empty:
                    return result
                draft.properties |= mark
                updates = self._updates(draft)
            except MissingFileError:
                # A run that came first has published these parts, and cleared their staging.
                if (now := self.catalog.load()) and now.refs != read.refs:
                    raise busy from None
                raise
            try:
                if self.catalog.commit(_unchanged(read), updates):
                    return result
            except UnavailableError as error:
                lost_answers += 1
                if lost_answers > _MOST_LOST_ANSWERS or isinstance(error, QuotaError):
                    raise
            raise busy

        return Retrying(
            retry=retry_if_exception_type(_ConflictError),
            stop=stop_after_attempt(_MOST_CONFLICTS),
            wait=wait_random_exponential(0.05, 5),
            sleep=self.clock.sleep,
            reraise=True,
        )(attempt)

    def _updates(self, draft: Draft) -> list[Json]:
        """The catalog's updates. Each commit adds a snapshot, since the assertion on main notices no other change."""
        table, (schema, updates) = draft.table, _schema_updates(draft)
        snapshot = _write_snapshot(draft, schema, self.clock.now())
        main = table.json.get("refs", {}).get("main", {}) | {"type": "branch", "snapshot-id": snapshot["snapshot-id"]}
        return [
            *updates,
            *_spec_updates(draft),
            {"action": "add-snapshot", "snapshot": snapshot},
            {"action": "set-snapshot-ref", "ref-name": "main", **main},
            *([{"action": "set-properties", "updates": draft.properties}] if draft.properties else []),
            *_expiry_updates(table, schema, table.properties | draft.properties, snapshot["timestamp-ms"]),
        ]


def _unchanged(table: Table) -> list[Json]:
    """The requirements under which a commit fails if the table has changed since it was read."""
    return [
        {"type": "assert-table-uuid", "uuid": table.uuid},
        {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": table.refs.get("main")},
        {"type": "assert-current-schema-id", "current-schema-id": table.json["current-schema-id"]},
        {"type": "assert-last-assigned-field-id", "last-assigned-field-id": table.json["last-column-id"]},
        {"type": "assert-last-assigned-partition-id", "last-assigned-partition-id": table.json["last-partition-id"]},
    ]


def _schema_updates(draft: Draft) -> tuple[Json, list[Json]]:
    """The schema after the commit, and the updates that lead to it."""
    table = draft.table
    if draft.fields == table.schema["fields"]:
        return table.schema, []
    # A catalog gives a schema that it has had before its old id, whatever it is told.
    for old in table.json["schemas"]:
        if old["fields"] == draft.fields:
            return old, [{"action": "set-current-schema", "schema-id": old["schema-id"]}]
    number = max(old["schema-id"] for old in table.json["schemas"]) + 1
    schema = table.schema | {"schema-id": number, "fields": draft.fields}
    return schema, [
        {"action": "add-schema", "schema": schema, "last-column-id": draft.last_field_id},
        {"action": "set-current-schema", "schema-id": -1},
    ]


def _spec_updates(draft: Draft) -> list[Json]:
    added = sorted(draft.specs.keys() - draft.table.specs.keys())
    updates: list[Json] = [{"action": "add-spec", "spec": draft.specs[number]} for number in added]
    if draft.default_spec_id != draft.table.json["default-spec-id"]:
        updates.append({"action": "set-default-spec", "spec-id": draft.default_spec_id})
    return updates


def _write_snapshot(draft: Draft, schema: Json, now: datetime) -> Json:
    """Writes the draft's manifests, and returns the snapshot that names them."""
    table, parent = draft.table, draft.parent
    snapshot = {
        "snapshot-id": uuid.uuid4().int >> 65,
        "sequence-number": table.json["last-sequence-number"] + 1,
        # Iceberg refuses a log that runs backwards, whichever clock is wrong.
        "timestamp-ms": max(int(now.timestamp() * 1000), table.json["last-updated-ms"]),
        "manifest-list": table.new_file("metadata", "list.avro"),
        "schema-id": schema["schema-id"],
    } | ({"parent-snapshot-id": parent["snapshot-id"]} if parent else {})

    # Removals get a manifest of their own, which the next commit drops, so that readers need not pass over them.
    inherited = [old for old in draft.parent_manifests if old.has_added_files() or old.has_existing_files()]
    rewritten = _to_rewrite(draft, [old for old in inherited if old.content == ManifestContent.DATA])
    entries = [_entry(ManifestEntryStatus.ADDED, snapshot["snapshot-id"], file) for file in draft.added]
    for old in draft.each(draft.manifests.entries, rewritten.values()):
        entries += (_carried_over(entry, draft, snapshot["snapshot-id"]) for entry in old)
    groups = defaultdict(list)
    for entry in entries:
        groups[entry.data_file.spec_id, entry.status == ManifestEntryStatus.DELETED].append(entry)

    manifests = [
        write_manifest(draft.files, table.new_file("metadata", "avro"), listed, draft.specs[spec_id], schema, snapshot)
        for (spec_id, _), listed in groups.items()
    ] + [old for old in inherited if old.manifest_path not in rewritten]
    write_manifest_list(draft.files, manifests, snapshot)
    return snapshot | {"summary": _summary(draft, manifests)}


def _to_rewrite(draft: Draft, manifests: list[ManifestFile]) -> dict[str, ManifestFile]:
    """The manifests that list a removed file, and those that are due to be merged."""
    chosen = []
    if draft.removed:
        chosen = [
            m for m in manifests if any(e.data_file.file_path in draft.removed for e in draft.manifests.entries(m))
        ]
    for fewest, most in ((0, _MERGED_AT_ONCE), (_MERGED_AT_ONCE, _MERGED_AT_ONCE**2)):
        alike = [manifest for manifest in manifests if fewest <= _file_count(manifest) < most]
        if len(alike) >= _MERGED_AT_ONCE:
            chosen += alike
    return {manifest.manifest_path: manifest for manifest in chosen}


def _file_count(manifest: ManifestFile) -> int:
    return (manifest.added_files_count or 0) + (manifest.existing_files_count or 0)


def _carried_over(entry: ManifestEntry, draft: Draft, snapshot_id: int) -> ManifestEntry:
    if entry.data_file.file_path not in draft.removed:
        return _entry(ManifestEntryStatus.EXISTING, entry.snapshot_id, entry.data_file, entry)
    # Bounds are values of the rows, and should not outlive them.
    file = copy(entry.data_file)
    file.lower_bounds = file.upper_bounds = {}
    return _entry(ManifestEntryStatus.DELETED, snapshot_id, file, entry)


def _entry(
    status: ManifestEntryStatus, snapshot_id: int | None, file: DataFile, earlier: ManifestEntry | None = None
) -> ManifestEntry:
    return ManifestEntry(
        status=status,
        snapshot_id=snapshot_id,
        sequence_number=earlier.sequence_number if earlier else None,
        file_sequence_number=earlier.file_sequence_number if earlier else None,
        data_file=file,
    )


def _summary(draft: Draft, manifests: list[ManifestFile]) -> dict[str, str]:
    added, removed = draft.added, draft.removed.values()
    data = [manifest for manifest in manifests if manifest.content == ManifestContent.DATA]
    before = (draft.parent or {}).get("summary", {})
    added_bytes, removed_bytes = (sum(file.file_size_in_bytes for file in files) for files in (added, removed))
    counts = {
        "added-data-files": len(added),
        "added-records": sum(file.record_count for file in added),
        "added-files-size": added_bytes,
        "deleted-data-files": len(removed),
        "deleted-records": sum(file.record_count for file in removed),
        "removed-files-size": removed_bytes,
        "total-data-files": sum(map(_file_count, data)),
        "total-records": sum((one.added_rows_count or 0) + (one.existing_rows_count or 0) for one in data),
        "total-files-size": int(before.get("total-files-size", 0)) + added_bytes - removed_bytes,
    } | {total: before.get(total, 0) for total in _TOTALS_OF_DELETES}
    operation = "replace" if draft.keeps_rows else "append" if not removed else "overwrite" if added else "delete"
    if draft.parent != draft.table.current:
        operation = "overwrite"
    return {"operation": operation} | {name: str(count) for name, count in counts.items()}


def _expiry_updates(table: Table, schema: Json, properties: dict[str, str], now_ms: int) -> list[Json]:
    """The updates that take old snapshots and schemas out of metadata.json. Those of a tag or a branch stay."""
    schemas = {one["schema-id"]: stored_size(one) for one in (*table.json["schemas"], schema)}
    pinned = {snapshot_id for name, snapshot_id in table.refs.items() if name != "main"}
    used, room = {schema["schema-id"]}, _BUDGET_BYTES - schemas[schema["schema-id"]] - stored_size(properties)
    expired, replaced_at = [], now_ms
    for kept, snapshot in enumerate(sorted(table.snapshots, key=lambda one: -one.get("sequence-number", 0)), 1):
        its_schema = {snapshot["schema-id"]} & schemas.keys() if "schema-id" in snapshot else set()
        room -= stored_size(snapshot) + _LOG_ENTRY_BYTES + sum(schemas[number] for number in its_schema - used)
        # Age counts from when a snapshot was replaced, since readers could begin on it until then.
        is_old = now_ms - replaced_at > SNAPSHOT_AGE / timedelta(milliseconds=1)
        if snapshot["snapshot-id"] not in pinned and (is_old or kept >= MOST_SNAPSHOTS or room < 0):
            expired.append(snapshot["snapshot-id"])
        else:
            used |= its_schema
        replaced_at = snapshot["timestamp-ms"]
    # One to an update, since Iceberg's Java servers before 1.10 take no more.
    updates: list[Json] = [{"action": "remove-snapshots", "snapshot-ids": [number]} for number in expired]
    unused = schemas.keys() - used
    if unused and (sum(schemas.values()) > _SCHEMAS_BYTES or sum(schemas[number] for number in unused) > room):
        updates.append({"action": "remove-schemas", "schema-ids": sorted(unused)})
    return updates
