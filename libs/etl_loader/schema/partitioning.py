"""The column that a feed's partition_by names."""

from dataclasses import replace

from etl_core.config.feed import Feed
from etl_core.config.paths import parse_path
from etl_loader.errors import BadFileError, RulesChangedError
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
    """The schema with the feed's partitioning recorded. Raises RulesChangedError if the table's rows have another."""
    columns = schema.output if feed.transform else as_table_columns(schema.output, schema.input)
    wanted = Partitioning(feed.partition_by, partition_column(columns, feed.partition_by))
    if schema.partitioning not in (None, wanted):
        raise RulesChangedError(["the column that partitions it changes"])
    return replace(schema, partitioning=wanted)
