"""An Iceberg table's files in the stage's folder, for readers that do not go through the local Cloud Storage."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

from etl_core.errors import LakedropError
from etl_local.server.folder import bucket_folder
from etl_local.server.json_api import Json


def path_of(folder: Path, uri: str) -> Path:
    bucket, _, name = uri.removeprefix("gs://").partition("/")
    return bucket_folder(folder, bucket) / name


def current_files(folder: Path, metadata: Json) -> list[Path]:
    """The data files of the table's current snapshot."""
    return [path_of(folder, entry.data_file.file_path) for _, some in _manifests(folder, metadata) for entry in some]


def local_metadata(folder: Path, uri: str) -> Path:
    """Writes a metadata.json of the current snapshot in which every location is a path on this machine.

    The table's own has gs:// locations throughout, which would send a reader to Google.
    """
    from etl_loader.destinations.iceberg.catalog import Table
    from etl_loader.destinations.iceberg.manifests import write_manifest, write_manifest_list

    folder = folder.absolute()
    table = Table(json.loads(path_of(folder, uri).read_bytes()))
    copy = folder / "iceberg" / table.uuid / uri.rpartition("/")[2]
    if copy.exists():
        return copy
    shutil.rmtree(copy.parent, ignore_errors=True)
    copy.parent.mkdir(parents=True)
    files: Any = SimpleNamespace(write=_write)
    kept: Json = {"location": str(copy.parent), "metadata-log": [], "snapshot-log": [], "snapshots": [], "refs": {}}
    if table.current:
        snapshot, written = table.current | {"manifest-list": str(copy.with_suffix(".avro"))}, []
        for number, (manifest, entries) in enumerate(_manifests(folder, table.json)):
            for entry in entries:
                entry.data_file.file_path = str(path_of(folder, entry.data_file.file_path))
            path, spec = str(copy.with_suffix(f".{number}.avro")), table.specs[manifest.partition_spec_id]
            written.append(write_manifest(files, path, entries, spec, table.schema, snapshot))
        write_manifest_list(files, written, snapshot)
        kept |= {"snapshots": [snapshot], "refs": {"main": table.json["refs"]["main"]}}
    copy.write_text(json.dumps(table.json | kept))
    return copy


def _manifests(folder: Path, metadata: Json) -> list[tuple[Any, list[Any]]]:
    """The current snapshot's manifests that list any file, each with its entries."""
    from pyiceberg.manifest import DataFileContent

    from etl_loader.destinations.iceberg.catalog import Table
    from etl_loader.destinations.iceberg.manifests import ManifestReader

    reader = ManifestReader(lambda uri: path_of(folder, uri).read_bytes())
    found = [(one, entries) for one in reader.of(Table(metadata).current) if (entries := reader.entries(one))]
    if any(entry.data_file.content != DataFileContent.DATA for _, entries in found for entry in entries):
        raise LakedropError(
            f"Another engine has added delete files to {metadata['location']}, and `lakedrop query` cannot read them. "
            "Query the table with that engine, or have it rewrite the table's files."
        )
    return found


def _write(path: str, content: IO[bytes], _size: int) -> None:
    content.seek(0)
    Path(path).write_bytes(content.read())
