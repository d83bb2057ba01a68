"""A stored current table in Iceberg. One commit replaces the files of the parts that have changed."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

import pyarrow as pa
from pyiceberg.manifest import DataFile
from pyiceberg.typedef import Record

from etl_core.config.feed import Feed
from etl_core.errors import UnavailableError
from etl_core.model.loads import Load
from etl_core.state.iceberg import MaintenanceSchedule, record_table_folder
from etl_loader.current.parts import FileCurrent, PartRows
from etl_loader.destinations.file_rewrite import Buckets
from etl_loader.destinations.iceberg.commits import Committer
from etl_loader.destinations.iceberg.destination import IcebergDestination
from etl_loader.destinations.iceberg.draft import Draft
from etl_loader.destinations.iceberg.edits import can_rewrite, data_and_deletes, files_of
from etl_loader.destinations.iceberg.files import Files, as_data_file, write_rows
from etl_loader.destinations.iceberg.maintenance import clean_up
from etl_loader.destinations.iceberg.schemas import as_fields, table_field_ids
from etl_loader.destinations.protocol import Destination
from etl_loader.keys.view import view_name
from etl_loader.reading.tables import arrow_schema
from etl_loader.staging.field_ids import with_field_ids
from etl_loader.staging.tasks import FieldIds

# The table property that names the last refresh to have changed it.
_REFRESH = "lakedrop.refresh"


@dataclass(frozen=True)
class IcebergOutput:
    table: Committer
    current: Committer

    @classmethod
    def of(cls, open_table: Callable[[Feed], Destination], feed: Feed) -> "IcebergOutput":
        table, current = open_table(feed), open_table(replace(feed, name=view_name(feed.name)))
        assert isinstance(table, IcebergDestination)
        assert isinstance(current, IcebergDestination)
        return cls(table.committer, replace(current.committer, owner=table.committer.owner))

    @property
    def buckets(self) -> Buckets:
        return self.table.files.bucket

    def sources(self, loads: Sequence[Load] | None) -> dict[str, int]:
        def find(draft: Draft) -> dict[str, int]:
            data, deletes = data_and_deletes(draft)
            if loads is not None:
                paths = {path for load in loads for path in files_of(draft, load)}
                data = [entry for entry in data if entry.data_file.file_path in paths]
            if unread := next((entry for entry in data if not can_rewrite(entry, deletes)), None):
                raise UnavailableError(
                    f"Another engine's delete files apply to {unread.data_file.file_path}, or it is not Parquet. "
                    "Have that engine rewrite it, as Spark's rewrite_data_files does."
                )
            return {entry.data_file.file_path: entry.data_file.file_size_in_bytes for entry in data}

        return self.table.commit(find) or {}

    def publish(self, parts: Sequence[PartRows], table: FileCurrent) -> int:
        if self.current.catalog.load() is None:
            fields = as_fields(with_field_ids(arrow_schema(table.columns), FieldIds()))
            schema = {"type": "struct", "schema-id": 0, "fields": fields}
            self.current.create({"schema": schema, "partition-spec": {"spec-id": 0, "fields": []}})
        return self.current.commit(partial(self._edit, parts, table)) or 0

    def clean_up(self) -> None:
        """Deletes the files that no snapshot needs. Part of the maintenance of the feed's table."""
        if self.current.catalog.load() and clean_up(self.current).unfinished:
            self._ask_for_clean_up()

    def _edit(self, parts: Sequence[PartRows], table: FileCurrent, draft: Draft) -> int:
        if not table.run.is_wanted():
            return 0
        schema = with_field_ids(arrow_schema(table.columns), table_field_ids(draft.table))
        if as_fields(schema) != draft.fields:
            draft.start_over([], draft.fields, draft.last_field_id)
            schema = draft.grow(arrow_schema(table.columns))
            draft.properties[_REFRESH] = table.run.id
        # A file's name has its part's label. Any other file is outdated, or another engine's.
        ours, labels = draft.table.our_files("data"), {part.label for part in parts}
        stored = {e.data_file.file_path.removeprefix(ours).split("-")[0]: e.data_file for e in draft.entries()}
        for entry in draft.entries():
            if entry.data_file.file_path.removeprefix(ours).split("-")[0] not in labels:
                draft.remove(entry.data_file)
        due = {part: part.size for part in parts if part.label not in stored}
        draft.added += filter(None, table.each(partial(_write, ours, schema, draft.default_spec_id), due))
        if not draft.is_empty:
            record_table_folder(self.current.state, view_name(self.table.owner.feed), draft.table.json["location"])
            self._ask_for_clean_up()
        return max(len(draft.added), len(draft.removed))

    def _ask_for_clean_up(self) -> None:
        midnight = self.table.clock.now().replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=1)
        MaintenanceSchedule(self.table.state).add(self.table.owner.feed, midnight)


def _write(ours: str, schema: pa.Schema, spec_id: int, buckets: Buckets, part: PartRows) -> DataFile | None:
    uri = f"{ours}{part.label}-{uuid.uuid4().hex}.parquet"
    file = write_rows(Files(buckets), uri, schema, part.read(buckets).to_batches())
    return as_data_file(file, spec_id, Record()) if file else None
