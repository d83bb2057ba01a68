"""The files of a table, and the staged parts that become them, by URI."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from tempfile import SpooledTemporaryFile
from typing import IO, Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq
from google.api_core.exceptions import NotFound, PreconditionFailed
from pyiceberg.manifest import DataFile, DataFileContent

from etl_core.errors import UnavailableError
from etl_core.gcp.clients import unavailable_on_error
from etl_loader.reading.tuning import Tuning
from etl_loader.schema.columns import SOURCE_COLUMNS
from etl_loader.staging.field_ids import field_id
from etl_loader.staging.writers import parquet_writer

_TIMEOUT_SECONDS = 120
_CHUNK_BYTES = 16 * 2**20
_IN_MEMORY_BYTES = 32 * 2**20
_ROWS_AT_A_TIME = 16_384
# Iceberg's own default. Bounds let readers skip files, but every commit reads and writes them.
_MOST_BOUNDED_COLUMNS = 100
# A load id is kept whole.
_LONGEST_BOUND = 32
_PACKING = {"BOOLEAN": "<?", "INT32": "<i", "INT64": "<q", "DOUBLE": "<d"}
_SOURCE_NAMES = {column.name for column in SOURCE_COLUMNS}


class MissingFileError(UnavailableError):
    """There is no such object."""


class Files(Protocol):
    """Every method may raise UnavailableError. No name is written twice, so a file never changes."""

    def read(self, uri: str) -> bytes: ...

    def open(self, uri: str) -> AbstractContextManager[IO[bytes]]:
        """For reading parts of a file that may be large."""

    def write(self, uri: str, content: IO[bytes], size: int) -> None: ...

    def copy(self, source: str, target: str) -> None: ...

    def under(self, prefix: str) -> list[str]: ...

    def delete(self, uri: str) -> None:
        """Does nothing when the file is gone already."""


class GcsFiles:
    def __init__(self, client: Any) -> None:
        self._client = client

    def read(self, uri: str) -> bytes:
        with _reading(uri):
            content: bytes = self._blob(uri).download_as_bytes(checksum="crc32c", timeout=_TIMEOUT_SECONDS)
        return content

    @contextmanager
    def open(self, uri: str) -> Iterator[IO[bytes]]:
        with _reading(uri), self._blob(uri).open("rb", chunk_size=_CHUNK_BYTES, timeout=_TIMEOUT_SECONDS) as file:
            yield file

    def write(self, uri: str, content: IO[bytes], size: int) -> None:
        blob = self._blob(uri)
        blob.chunk_size = _CHUNK_BYTES
        # A failed precondition means that an earlier try of this call won.
        with unavailable_on_error(f"Writing {uri}"), suppress(PreconditionFailed):
            blob.upload_from_file(
                content, rewind=True, size=size, if_generation_match=0, checksum="crc32c", timeout=_TIMEOUT_SECONDS
            )

    def copy(self, source: str, target: str) -> None:
        original, copy, token = self._blob(source), self._blob(target), None
        with _reading(source, f"Copying {source} to {target}"), suppress(PreconditionFailed):
            while token := copy.rewrite(original, token, if_generation_match=0, timeout=_TIMEOUT_SECONDS)[0]:
                pass

    def under(self, prefix: str) -> list[str]:
        start = self._blob(prefix)
        with unavailable_on_error(f"Listing {prefix}"):
            found = self._client.list_blobs(start.bucket, prefix=start.name, fields="items(name),nextPageToken")
            return [f"gs://{start.bucket.name}/{blob.name}" for blob in found]

    def delete(self, uri: str) -> None:
        with unavailable_on_error(f"Deleting {uri}"), suppress(NotFound):
            self._blob(uri).delete(timeout=_TIMEOUT_SECONDS)

    def _blob(self, uri: str) -> Any:
        if not uri.startswith("gs://"):
            raise UnavailableError(f"{uri} is not in Cloud Storage. Set iceberg_warehouse to a warehouse that is.")
        bucket, _, name = uri.removeprefix("gs://").partition("/")
        return self._client.bucket(bucket).blob(name)


@contextmanager
def _reading(uri: str, action: str | None = None) -> Iterator[None]:
    with unavailable_on_error(action or f"Reading {uri}"):
        try:
            yield
        except NotFound as error:
            raise MissingFileError(f"{action or f'Reading {uri}'} failed: {error}") from error


@dataclass(frozen=True)
class ParquetFile:
    uri: str
    size: int
    footer: pq.FileMetaData

    @cached_property
    def schema(self) -> pa.Schema:
        return self.footer.schema.to_arrow_schema()


def read_footer(files: Files, uri: str) -> ParquetFile:
    with files.open(uri) as file:
        return ParquetFile(uri, file.seek(0, 2), pq.read_metadata(file))


def read_rows(files: Files, uri: str, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    with files.open(uri) as file:
        yield from pq.ParquetFile(file).iter_batches(_ROWS_AT_A_TIME, columns=columns, use_threads=False)


def write_rows(files: Files, uri: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> ParquetFile | None:
    """Writes them with the field ids of `schema`, or nothing if there is no row."""
    with SpooledTemporaryFile(_IN_MEMORY_BYTES) as spool:
        with parquet_writer(spool, schema) as writer:
            for group in _row_groups(batches):
                writer.write_table(pa.Table.from_batches(group))
        written = ParquetFile(uri, spool.tell(), pq.read_metadata(spool))
        if not written.footer.num_rows:
            return None
        files.write(uri, spool, written.size)
    return written


def as_data_file(file: ParquetFile, spec_id: int, partition: Any) -> DataFile:
    footer, nulls, lower, upper = file.footer, {}, {}, {}
    places = {footer.schema.column(index).path: index for index in range(footer.num_columns)}
    flat = [field for field in file.schema if not pa.types.is_nested(field.type)]
    for position, field in enumerate(flat):
        if (number := field_id(field)) and (position < _MOST_BOUNDED_COLUMNS or field.name in _SOURCE_NAMES):
            groups = [footer.row_group(group).column(places[field.name]) for group in range(footer.num_row_groups)]
            statistics = [group.statistics for group in groups]
            if all(one is not None and one.has_null_count for one in statistics):
                nulls[number] = sum(one.null_count for one in statistics)
                if bounds := _bounds(field.type, [one for one in statistics if one.num_values]):
                    lower[number] = bounds[0]
                    if len(bounds[1]) <= _LONGEST_BOUND:
                        upper[number] = bounds[1]
    return DataFile(
        content=DataFileContent.DATA,
        file_path=file.uri,
        file_format="PARQUET",
        partition=partition,
        record_count=footer.num_rows,
        file_size_in_bytes=file.size,
        column_sizes=None,
        value_counts=dict.fromkeys(nulls, footer.num_rows),
        null_value_counts=nulls,
        nan_value_counts=None,
        lower_bounds=lower,
        upper_bounds=upper,
        key_metadata=None,
        split_offsets=None,
        equality_ids=None,
        sort_order_id=None,
        spec_id=spec_id,
    )


def _bounds(kind: pa.DataType, statistics: list[pq.Statistics]) -> tuple[bytes, bytes] | None:
    if not statistics or not all(one.has_min_max for one in statistics):
        return None
    least, greatest = min(one.min_raw for one in statistics), max(one.max_raw for one in statistics)
    if pa.types.is_string(kind):
        return least[:_LONGEST_BOUND].decode(errors="ignore").encode(), greatest
    packing = _PACKING.get(statistics[0].physical_type)
    if packing is None or pa.types.is_decimal(kind):
        return None
    return struct.pack(packing, least), struct.pack(packing, greatest)


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    group, held = [], 0
    for batch in batches:
        if batch.num_rows:
            group.append(batch)
            held += batch.get_total_buffer_size()
        if held >= Tuning.row_group_bytes:
            yield group
            group, held = [], 0
    if group:
        yield group
