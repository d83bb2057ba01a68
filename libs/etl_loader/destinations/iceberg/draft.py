"""The changes of one commit, made against one state of the table."""

from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Any, TypeVar

import pyarrow as pa
from pyiceberg.manifest import DataFile, ManifestEntry, ManifestFile

from etl_core.state.bucket import Bucket
from etl_loader.destinations.iceberg.catalog import Json, Table
from etl_loader.destinations.iceberg.files import Files
from etl_loader.destinations.iceberg.manifests import ManifestReader
from etl_loader.destinations.iceberg.schemas import as_fields, field_ids, merged, walk
from etl_loader.staging.field_ids import with_field_ids

T = TypeVar("T")
R = TypeVar("R")

_FIRST_PARTITION_FIELD_ID = 1000


def day_field(column: Json, number: int = _FIRST_PARTITION_FIELD_ID) -> Json:
    """The partition field for a timestamp or date. No column's name may start as its name does."""
    name = "_partition_day" if number == _FIRST_PARTITION_FIELD_ID else f"_partition_day_{number}"
    return {"source-id": column["id"], "field-id": number, "name": name, "transform": "day"}


class Draft:
    def __init__(
        self, table: Table, files: Files, state: Bucket, manifests: ManifestReader, written: dict[Hashable, Any]
    ) -> None:
        self.table = table
        self.files = files
        self.manifests = manifests
        self.fields: list[Json] = table.schema["fields"]
        self.last_field_id: int = table.json["last-column-id"]
        self.specs = table.specs
        self.default_spec_id: int = table.json["default-spec-id"]
        # The snapshot whose files this one starts from.
        self.parent = table.current
        self.added: list[DataFile] = []
        self.removed: dict[str, DataFile] = {}
        self.properties: dict[str, str] = {}
        # Set when the rows stay as they are, so that readers of a table's changes pass over the snapshot.
        self.keeps_rows = False
        self._former_fields: list[Json] = []
        self._state = state
        self._written = written

    @property
    def is_empty(self) -> bool:
        return not (self.added or self.removed or self.properties)

    @cached_property
    def parent_manifests(self) -> list[ManifestFile]:
        return self.manifests.of(self.parent)

    def entries(self) -> list[ManifestEntry]:
        """The table's data files and delete files, before this commit."""
        return [entry for entries in self.each(self.manifests.entries, self.parent_manifests) for entry in entries]

    def column_id(self, name: str) -> int | None:
        return next((field["id"] for field in self.fields if field["name"] == name), None)

    def start_over(self, fields: list[Json], former_fields: list[Json], last_field_id: int) -> None:
        """Empties the table, as REPLACE TABLE does. A field that comes back with its former type keeps its id."""
        self.parent, self.fields, self._former_fields = None, fields, former_fields
        self.last_field_id = max(self.last_field_id, last_field_id)

    def grow(self, schema: pa.Schema) -> pa.Schema:
        """Adds the fields that the table lacks, and returns the schema with the table's ids."""
        numbered = with_field_ids(schema, field_ids([*self._former_fields, *self.fields], self.last_field_id))
        self.fields = merged(self.fields, as_fields(numbered))
        self.last_field_id = max(self.last_field_id, *(number for _, number, _ in walk(self.fields)))
        return numbered

    def day_spec(self, name: str) -> int:
        """The id of the spec that partitions by this column's day. It is added if the table has none."""
        (column,) = (field for field in self.fields if field["name"] == name)
        for number, spec in self.specs.items():
            if [(field["source-id"], field["transform"]) for field in spec["fields"]] == [(column["id"], "day")]:
                return number
        number = max(self.specs) + 1
        field_id = self.table.json["last-partition-id"] + 1 + len(self.specs) - len(self.table.specs)
        self.specs[number] = {"spec-id": number, "fields": [day_field(column, field_id)]}
        self.default_spec_id = number
        return number

    def remove(self, file: DataFile) -> None:
        self.removed[file.file_path] = file

    def once(self, key: Hashable, write: Callable[[], T]) -> T:
        """The result of `write`, or that of an earlier attempt at this commit if no cleanup has run since."""
        if key not in self._written:
            self._written[key] = write()
        result: T = self._written[key]
        return result

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        return self._state.each(work, items)
