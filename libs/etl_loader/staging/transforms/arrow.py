"""Runs a transform from a `pyarrow.Table` to another on each file's rows, and stages its result in their place."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce

import pyarrow as pa
import pyarrow.parquet as pq

from etl_core.model.loads import Counts, Load, StagedObject
from etl_loader.errors import BadFileError, RulesChangedError
from etl_loader.reading.tables import arrow_schema
from etl_loader.schema.columns import SOURCE_COLUMNS, Columns, Schema, width
from etl_loader.schema.growth import as_table_columns, merge_into_table_schema
from etl_loader.staging.file_reading import FileReading
from etl_loader.staging.sieve import Sieve
from etl_loader.staging.tasks import ReadOptions, Storage
from etl_loader.staging.transforms.checks import failing, grown_output, naming
from etl_loader.staging.transforms.errors import transform_failed
from etl_loader.staging.transforms.projection import projected, result_columns
from etl_loader.staging.transforms.worker import Failure, worker_for
from etl_loader.staging.writers import part_writer

# A chunk is within all three.
_CHUNK_ROWS, _CHUNK_CELLS, _CHUNK_BYTES = 10_000, 4_000_000, 32 * 2**20


@dataclass
class _Result:
    """What the transform made of one part."""

    # The columns of `parts`. None if the table lacked some of the result's, so that nothing was kept.
    table: Columns | None
    # Each different set of columns that a chunk came back with.
    columns: list[Columns] = field(default_factory=list)
    parts: tuple[StagedObject, ...] = ()
    rows: int = 0
    left_out: Counts = field(default_factory=Counts)
    failure: Failure | str | None = None


@dataclass(frozen=True)
class ArrowFunction:
    """The user's function, and all else that running it on a part takes. Spark sends this to its executors."""

    name: str
    options: ReadOptions
    storage: Storage
    fetch: Callable[[StagedObject], bytes]
    # The path of a zip with the user's code, unless that can be imported already.
    package: str = ""

    def on_part(self, given: Columns, table: Columns, work: tuple[Load, StagedObject]) -> _Result:
        (load, part), result = work, _Result(table)
        writer, sieve = part_writer(self.storage, load, self.options, final=True), Sieve(load, self.options, final=True)
        try:
            with worker_for(self.package) as worker:
                for chunk in _chunks(self.fetch(part), given):
                    if isinstance(rows := worker.call(self.name, chunk), Failure):
                        return _Result(None, failure=rows)
                    # `from_pylist([])` has no columns.
                    if not rows.num_columns:
                        continue
                    with naming(self.name):
                        if (columns := result_columns(rows.schema)) not in result.columns:
                            result.columns.append(columns)
                            result.table = result.table if _holds(table, columns) else None
                        if result.table is None or not len(rows):
                            continue
                        rows = projected(rows, as_table_columns(table, columns))
                    writer.expect(table)
                    writer.add(sieve.rows(rows, table))
                    result.rows += len(rows)
            return result if result.table is None else replace(result, parts=writer.finish(), left_out=sieve.left_out)
        except BadFileError as error:
            return _Result(None, failure=error.reason)
        finally:
            writer.abandon()


Work = Sequence[tuple[Load, StagedObject]]
Mapper = Callable[[Callable[[tuple[Load, StagedObject]], _Result], Work], Iterable[_Result]]


class ArrowTransformer:
    """The driver's side. A result's columns are known only once it is made, so one with new columns is made twice."""

    def __init__(self, function: ArrowFunction, mapper: Mapper = map) -> None:
        self._function = function
        self._mapper = mapper
        # Kept from round to round, since one may be repeated for another file's sake.
        self._results: dict[StagedObject, _Result] = {}

    def __call__(self, files: list[FileReading], schema: Schema) -> Schema:
        output, work = schema.output, [(file.load, part) for file in files for part in file.parts]
        self._run([(load, part) for load, part in work if part not in self._results], schema.input, output)
        for file in files:
            with failing(file):
                if returned := [columns for result in self._results_of(file) for columns in result.columns]:
                    output = grown_output(self._function.options, schema, output, self._united(returned))
        if not any(file.error for file in files):
            self._run([item for item in work if self._results[item[1]].table != output], schema.input, output)
            for file in files:
                with failing(file):
                    self._hand_over(file, output)
        return replace(schema, output=output)

    def _run(self, work: Work, given: Columns, table: Columns) -> None:
        results = self._mapper(partial(self._function.on_part, given, table), work) if work else ()
        self._results.update(zip((part for _, part in work), results, strict=True))

    def _results_of(self, file: FileReading) -> list[_Result]:
        """Raises BadFileError if the transform failed on any of the file's parts."""
        results = [self._results[part] for part in file.parts]
        if (failure := next((result.failure for result in results if result.failure), None)) is None:
            return results
        if isinstance(failure, str):
            raise BadFileError(failure)
        with_message = not self._function.options.declared.redacts
        summary = f"{failure.kind}: {failure.message}".splitlines()[0] if with_message else failure.kind
        raise transform_failed(self._function.name, failure.what, summary, failure.trace, with_message=with_message)

    def _united(self, returned: list[Columns]) -> Columns:
        try:
            return _named_by_key(reduce(merge_into_table_schema, returned, ()))
        except RulesChangedError as error:
            raise BadFileError(
                f"The transform {self._function.name} gave the chunks of one file different types: "
                f"{'; '.join(error.changes)}. State the type, as in pyarrow.array(values, pyarrow.float64())."
            ) from None

    def _hand_over(self, file: FileReading, table: Columns) -> None:
        results = self._results_of(file)
        if any(result.table != table for result in results):
            raise BadFileError(
                f"The transform {self._function.name} returned other columns when it was given the same rows again. "
                "Have it always return the same ones."
            )
        parts = tuple(part for result in results for part in result.parts)
        left_out = sum((result.left_out for result in results), Counts())
        file.transformed(parts, sum(result.rows for result in results), left_out)


def _chunks(content: bytes, columns: Columns) -> Iterator[pa.Table]:
    part, schema = pq.ParquetFile(pa.BufferReader(content)), arrow_schema(columns + SOURCE_COLUMNS)
    size = sum(part.metadata.row_group(index).total_byte_size for index in range(part.num_row_groups))
    rows = min(_CHUNK_ROWS, _CHUNK_CELLS // (1 + width(columns)), 1 + _CHUNK_BYTES * part.metadata.num_rows // size)
    return (pa.Table.from_batches([batch]).cast(schema) for batch in part.iter_batches(rows, use_threads=False))


def _holds(table: Columns, columns: Columns) -> bool:
    try:
        return merge_into_table_schema(table, columns) == table
    except BadFileError:
        return False


def _named_by_key(columns: Columns) -> Columns:
    return tuple(replace(column, name=column.key or "", fields=_named_by_key(column.fields)) for column in columns)
