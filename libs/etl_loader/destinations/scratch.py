"""Reads back the small tables of scratch feeds. No other table's rows are ever read in this way."""

import io
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, assert_never

import pyarrow.parquet as pq

from etl_core.config.feed import Feed, is_scratch
from etl_core.config.stage import Stage
from etl_core.deadline import call_timeout
from etl_core.destinations.locations import BigQueryLocation, IcebergLocation, Location, ParquetLocation, table_location
from etl_core.gcp.clients import Google, unavailable_on_error
from etl_loader.destinations.registry import Clients

Row = dict[str, Any]


@dataclass(frozen=True)
class ScratchTables:
    google: Google
    stage: Stage
    clients: Clients

    def rows(self, feed: Feed) -> list[Row]:
        """The table's rows, with the columns whose values JSON can hold."""
        assert is_scratch(feed.name)
        rows = self._read(table_location(self.stage, feed.destination, feed.name))
        return [{key: value for key, value in row.items() if isinstance(value, str | int | float)} for row in rows]

    def _read(self, location: Location) -> list[Row]:
        """Finds the rows as any reader would: by listing the folder, or by asking BigQuery or the catalog."""
        with unavailable_on_error(f"Reading {location.address()}"):
            match location:
                case ParquetLocation():
                    blobs = self.google.storage().list_blobs(location.bucket, prefix=f"{location.folder}/")
                    return _parquet_rows(blob.download_as_bytes() for blob in blobs)
                case BigQueryLocation():
                    found = self.google.bigquery().list_rows(location.address(), timeout=call_timeout())
                    return [dict(row.items()) for row in found]
                case IcebergLocation():
                    return self._iceberg_rows(location)
        assert_never(location)

    def _iceberg_rows(self, location: IcebergLocation) -> list[Row]:
        from etl_loader.destinations.iceberg.manifests import ManifestReader

        committer = self.clients.iceberg(location)
        table, manifests = committer.catalog.load(), ManifestReader(committer.files.read)
        entries = (entry for one in manifests.of(table.current if table else None) for entry in manifests.entries(one))
        return _parquet_rows(committer.files.read(entry.data_file.file_path) for entry in entries)


def _parquet_rows(files: Iterable[bytes]) -> list[Row]:
    return [row for content in files for row in pq.ParquetFile(io.BytesIO(content)).read().to_pylist()]
