"""The column that a feed's partition_by names, and the rule that it stays once the table has rows."""

from dataclasses import replace

from etl_core.config.feed import Feed
from etl_core.config.paths import parse_path
from etl_loader.errors import BadFileError
from etl_loader.schema.columns import Columns, Partitioning, Schema, live
from etl_loader.schema.growth import as_table_columns

_TIME_TYPES = ("timestamp", "date")


def partition_column(columns: Columns, partition_by: str | None) -> str | None:
    """The name of the column that partitions the table, or None if the landing day does."""
    if partition_by is None:
        return None
    # A transform's columns are known by their names, and the others by their keys in the file.
    column = live(columns).get(parse_path(partition_by)[0][0])
    if column is None or column.repeated or column.type not in _TIME_TYPES:
        raise BadFileError(
            f"partition_by names {partition_by}, which is not a timestamp or date at the top of a row. Declare it "
            "as one in the feed's columns, have a transform return it under that name, and replay the file."
        )
    return column.name


def with_partitioning(schema: Schema, feed: Feed) -> Schema:
    """The schema with the feed's partitioning recorded. Raises BadFileError if the table's rows have another."""
    columns = schema.output if feed.transform else as_table_columns(schema.output, schema.input)
    wanted = Partitioning(feed.partition_by, partition_column(columns, feed.partition_by))
    if refusal := changed_partitioning(schema, feed):
        raise BadFileError(f"{refusal} Then replay the file.")
    if schema.partitioning not in (None, wanted):
        raise BadFileError(
            f"The table {feed.name} has rows, so {feed.partition_by}, which partitions it, cannot change its type. "
            f"Declare it as it was, or run `lakedrop rebuild {feed.name}`. Then replay the file."
        )
    return replace(schema, partitioning=wanted)


def changed_partitioning(schema: Schema, feed: Feed) -> str | None:
    """Why the feed's partition_by is refused, if it is."""
    if schema.partitioning is None or (before := schema.partitioning.partition_by) == feed.partition_by:
        return None
    undo = f'Put partition_by = "{before}" back' if before else "Take partition_by out"
    return (
        f"The table {feed.name} has rows, partitioned by {before or 'the landing day'}, so it cannot be partitioned by "
        f"{feed.partition_by or 'the landing day'}. {undo}, or run `lakedrop rebuild {feed.name}`."
    )
