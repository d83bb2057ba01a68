"""What the result of a transform must be like, whether it is Spark's or Arrow's."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from etl_loader.errors import BadFileError
from etl_loader.keys.fields import KeyFields, require_columns
from etl_loader.reading.tables import ROW_COLUMNS
from etl_loader.schema.columns import SOURCE_COLUMNS, Columns, Schema
from etl_loader.schema.partitioning import partition_column
from etl_loader.schema.widening import with_result_types
from etl_loader.staging.file_reading import FileReading
from etl_loader.staging.tasks import ReadOptions


def require_distinct(names: Iterable[str]) -> None:
    for name, count in Counter(name.lower() for name in names).items():
        if count > 1:
            raise BadFileError(f"returned two columns named {name}. Rename or drop one.")


def own_columns(result: Columns) -> Columns:
    """The result's columns without the source columns. Raises BadFileError if it lacks one that it must keep."""
    kept = {(column.name, column.type, column.repeated) for column in result}
    if lost := [column.name for column in ROW_COLUMNS if (column.name, column.type, False) not in kept]:
        raise BadFileError(f"dropped or changed {' and '.join(lost)}. It must keep the source columns.")
    ours = {column.name for column in SOURCE_COLUMNS}
    return tuple(column for column in result if column.name not in ours)


def grown_output(options: ReadOptions, schema: Schema, output: Columns, result: Columns) -> Columns:
    """The table's columns, `output`, grown to hold a file's result. Raises BadFileError if the feed cannot use it."""
    partition_column(result, options.feed.partition_by)
    require_columns(result, schema.input, KeyFields.of(options.feed, schema.stream))
    return options.grown_table(with_result_types(schema, output, result), result)


@contextmanager
def naming(transform: str) -> Iterator[None]:
    """Puts the transform's name before an error that says only what it did."""
    try:
        yield
    except BadFileError as error:
        raise BadFileError(f"The transform {transform} {error.reason}") from None


@contextmanager
def failing(file: FileReading) -> Iterator[None]:
    try:
        yield
    except BadFileError as error:
        file.fail(error)
