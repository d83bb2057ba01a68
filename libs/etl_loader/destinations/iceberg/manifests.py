"""Iceberg's manifests, which list a snapshot's files in Avro. They have nothing to do with a load's manifest."""

import io
from collections.abc import Callable, Sequence
from typing import Any, cast

from pyiceberg import manifest as avro
from pyiceberg.io import FileIO, InputFile, OutputFile
from pyiceberg.manifest import ManifestEntry, ManifestFile
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.types import IntegerType, ListType, NestedField, StructType

from etl_loader.destinations.iceberg.catalog import Json
from etl_loader.destinations.iceberg.files import Files


class ManifestReader:
    """Reads manifests, and remembers the entries that it has read, since a file never changes."""

    def __init__(self, read: Callable[[str], bytes]) -> None:
        self._read = read
        self._entries: dict[str, list[ManifestEntry]] = {}

    def of(self, snapshot: Json | None) -> list[ManifestFile]:
        return list(avro.read_manifest_list(self.new_input(snapshot["manifest-list"]))) if snapshot else []

    def entries(self, manifest: ManifestFile) -> list[ManifestEntry]:
        """The manifest's entries, without those of deleted files."""
        if manifest.manifest_path not in self._entries:
            self._entries[manifest.manifest_path] = manifest.fetch_manifest_entry(cast(FileIO, self))
        return self._entries[manifest.manifest_path]

    def new_input(self, location: str) -> InputFile:
        """All that reading needs of pyiceberg's FileIO."""
        return _InMemory(location, self._read(location))


def write_manifest(
    files: Files, uri: str, entries: Sequence[ManifestEntry], spec: Json, schema: Json, snapshot: Json
) -> ManifestFile:
    output, partitioning = _InMemory(uri), PartitionSpec.model_validate(spec)
    with _ManifestWriter(partitioning, Schema.model_validate(schema), output, snapshot["snapshot-id"]) as writer:
        for entry in entries:
            writer.add_entry(entry)
    files.write(uri, output.content, len(output))
    return writer.to_manifest_file()


def write_manifest_list(files: Files, manifests: list[ManifestFile], snapshot: Json) -> None:
    output, parent = _InMemory(snapshot["manifest-list"]), snapshot.get("parent-snapshot-id")
    with avro.write_manifest_list(2, output, snapshot["snapshot-id"], parent, snapshot["sequence-number"]) as writer:
        writer.add_manifests(manifests)
    files.write(output.location, output.content, len(output))


class _ManifestWriter(avro.ManifestWriterV2):
    """Declares `equality_ids` as ints, as Iceberg's spec does. pyiceberg 0.9 has longs, which some readers refuse."""

    def _with_partition(self, format_version: Any) -> Schema:
        ids = NestedField(135, "equality_ids", ListType(136, IntegerType(), element_required=True), required=False)
        data_file = avro.data_file_with_partition(self._spec.partition_type(self._schema), format_version)
        fields = (ids if field.field_id == ids.field_id else field for field in data_file.fields)
        return avro.manifest_entry_schema_with_data_file(format_version, StructType(*fields))


class _KeptOpen(io.BytesIO):
    def close(self) -> None:
        """pyiceberg closes what it has written, which would discard the bytes."""


class _InMemory(InputFile, OutputFile):
    def __init__(self, uri: str, content: bytes = b"") -> None:
        super().__init__(uri)
        self.content = _KeptOpen(content)

    def __len__(self) -> int:
        return len(self.content.getvalue())

    def exists(self) -> bool:
        return True

    def open(self, seekable: bool = True) -> Any:
        return self.content

    def create(self, overwrite: bool = False) -> Any:
        return self.content

    def to_input_file(self) -> InputFile:
        return self
