"""Runs a Spark transform on each file's conformed rows, and stages its result in their place."""

import importlib
import pickle
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

from etl_core.errors import LakedropError, UnavailableError
from etl_core.model.loads import Counts, Load, StagedObject
from etl_loader.errors import BadFileError
from etl_loader.reading.tables import ROW_COLUMNS, arrow_schema
from etl_loader.schema.columns import SOURCE_COLUMNS, Columns, Schema
from etl_loader.schema.growth import as_table_columns
from etl_loader.staging.cloud_storage import CloudStorage
from etl_loader.staging.file_reading import FileReading
from etl_loader.staging.sieve import Sieve
from etl_loader.staging.tasks import ReadOptions
from etl_loader.staging.transforms.checks import failing, grown_output, naming, own_columns
from etl_loader.staging.writers import part_writer
from etl_spark.projection import projected, spark_type, table_columns
from etl_spark.transform_errors import error_type, is_transient, outage_in, report_failure

_FILES_AT_ONCE = 8
_ROWS_AT_A_TIME = 10_000


class Transformer:
    def __init__(self, spark: SparkSession, storage: CloudStorage, options: ReadOptions, name: str) -> None:
        self._spark = spark
        self._storage = storage
        self._options = options
        self._name = name
        # What each file was last transformed from and into, since a round may be repeated for another file's sake.
        self._done: dict[str, tuple[tuple[StagedObject, ...], Columns]] = {}
        module, function = name.split(":")
        with self._blaming("cannot be imported"):
            self._function: Callable[[DataFrame], DataFrame] = getattr(importlib.import_module(module), function)

    def __call__(self, files: list[FileReading], schema: Schema) -> Schema:
        output, results = schema.output, []
        for file in files:
            if file.parts:
                with failing(file):
                    frame, columns = self._applied(file, schema.input)
                    output = grown_output(self._options, schema, output, columns)
                    results.append((file, frame, columns))
        if not any(file.error for file in files):
            with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
                writes = [(file, frame, as_table_columns(output, columns)) for file, frame, columns in results]
                list(pool.map(lambda write: self._write(*write), writes))
        return replace(schema, output=output)

    def _applied(self, file: FileReading, columns: Columns) -> tuple[DataFrame, Columns]:
        count = len(file.parts)
        rows = self._spark.range(0, count, 1, count).mapInArrow(
            partial(_read_parts, self._storage, file.parts), spark_type(columns + SOURCE_COLUMNS)
        )
        with self._blaming("failed"):
            result = self._function(rows)
        with naming(self._name):
            if not isinstance(result, DataFrame):
                raise BadFileError(f"returned {type(result).__name__}. It must return a DataFrame.")
            return result, own_columns(table_columns(result.schema.fields))

    def _write(self, file: FileReading, frame: DataFrame, columns: Columns) -> None:
        if self._done.get(file.load.id) == (file.parts, columns):
            return
        write = partial(_write_parts, self._storage, file.load, self._options, columns)
        with failing(file), self._blaming("failed"):
            fitted = frame.select(*map(projected, columns), *(column.name for column in ROW_COLUMNS))
            receipts = fitted.coalesce(len(file.parts)).mapInArrow(write, "receipt binary").collect()
            parts, rows, left_out = zip(
                *(pickle.loads(row.receipt) for row in receipts), ((), 0, Counts()), strict=True
            )
            file.transformed(sum(parts, ()), sum(rows), sum(left_out, Counts()))
            self._done[file.load.id] = (file.parts, columns)

    @contextmanager
    def _blaming(self, what: str) -> Iterator[None]:
        """Turns an error of the user's code into BadFileError, and lets a transient one stop the batch."""
        try:
            yield
        except (Exception, SystemExit) as error:
            is_private = self._options.declared.redacts
            if not is_transient(error):
                raise report_failure(self._name, what, error, with_message=not is_private) from None
            outage = outage_in(error)
            if is_private:
                kind = UnavailableError if outage else LakedropError
                raise kind(f"The transform {self._name} was stopped by {error_type(error)}.") from None
            if outage:
                raise outage from error
            raise


def _read_parts(
    storage: CloudStorage, parts: tuple[StagedObject, ...], indexes: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for batch in indexes:
        for index in batch.column(0).to_pylist():
            part = pq.ParquetFile(pa.BufferReader(storage.fetch(parts[index])))
            yield from part.iter_batches(_ROWS_AT_A_TIME, use_threads=False)


def _write_parts(
    storage: CloudStorage, load: Load, options: ReadOptions, columns: Columns, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    writer, schema, rows = part_writer(storage, load, options, final=True), arrow_schema(columns + ROW_COLUMNS), 0
    writer.expect(columns)
    sieve = Sieve(load, options, final=True)
    for batch in batches:
        writer.add(sieve.rows(pa.Table.from_batches([batch]).cast(schema), columns))
        rows += batch.num_rows
    yield pa.RecordBatch.from_pydict({"receipt": [pickle.dumps((writer.finish(), rows, sieve.left_out))]})
