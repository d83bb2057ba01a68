"""A feed: a set of object names, the rules for reading them, and one table. docs/loading/feeds.md explains each key."""

import re
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated, Any, Literal, get_args

from etl_core.formats import Since

_Destinations = Literal["parquet", "bigquery", "iceberg"]
DestinationName = Annotated[_Destinations, Since(2, "iceberg")]
DESTINATION_NAMES: tuple[DestinationName, ...] = get_args(_Destinations)
ENGINE_CHOICES = ("auto", "spark")

FEED_FILE = "lakedrop.toml"
DEFAULT_FEED = "etl_output"

DURATION_PATTERN = r"([1-9][0-9]{0,5})([smhd])"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True)
class FeedNames:
    """The names and folders that follow from a feed's name."""

    # In the state bucket.
    schema_folder: str
    # In the processed bucket.
    parquet_folder: str
    rejects_folder: str
    # Among a release's files.
    schema_file: str
    # After the stage's prefix.
    lineage_job: str
    table_id_prefix: str
    # Where lakedrop.toml declares the feed. None if the settings do.
    section: str | None


def feed_names(feed: str) -> FeedNames:
    if feed == DEFAULT_FEED:  # Release 0.1.0 had no other feed, and what it stored keeps its names.
        return FeedNames("schema/", "output", "rejects/", "schema_file.json", "etl-load", "", None)
    return FeedNames(
        schema_folder=f"feeds/{feed}/schema/",
        parquet_folder=f"tables/{feed}",
        rejects_folder=f"rejects/{feed}/",
        schema_file=f"schema_files/{feed}.json",
        lineage_job=f"etl-load-{feed}",
        table_id_prefix=f"{feed}/",
        section=f"feeds.{feed}",
    )


def table_id(feed: str, destination: DestinationName) -> str:
    """Identifies one table. Duplicates are found, and rows replaced, only within a table."""
    return feed_names(feed).table_id_prefix + destination


def is_scratch(feed: str) -> bool:
    """Whether the feed holds throwaway data. Its loads are not listed, counted in alerts or announced on the topic."""
    return feed.startswith("_")  # No name in lakedrop.toml can start so.


@dataclass(frozen=True)
class Feed:
    """Releases and plans store feeds, so a new key needs a default and a `Since` mark: see etl_core/formats.py."""

    name: str = DEFAULT_FEED
    files: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    destination: DestinationName = "parquet"
    engine: str = "auto"
    records_path: str | None = None
    encoding: str | None = None
    on_overwrite: str = "append"
    max_rejected_fraction: float = 0.1
    transform: str | None = None
    schema_file: str | None = None
    # In the grammar of a schema file's `fields`, which the loader reads.
    columns: dict[str, Any] = field(default_factory=dict)
    envelope_fields: tuple[str, ...] = ()
    path_columns: tuple[str, ...] = ()
    partition_by: str | None = None
    key: tuple[str, ...] = ()
    order_by: tuple[str, ...] = ()
    deleted_when: dict[str, Any] = field(default_factory=dict)
    unwrap: str | None = None
    expect_every: str | None = None
    # No key of the file. Whether hidden files, such as `.a.json`, are loaded rather than passed over.
    takes_hidden: bool = False
    # No key of the file: the id of the rebuild that made the table, where the caller has looked it up.
    table_version: Annotated[str, Since(2)] = ""

    @property
    def is_default(self) -> bool:
        return self.name == DEFAULT_FEED

    @property
    def names(self) -> FeedNames:
        return feed_names(self.name)

    @property
    def table_id(self) -> str:
        return table_id(self.name, self.destination)

    @property
    def replaces(self) -> bool:
        return self.on_overwrite == "replace"

    @property
    def expected_interval(self) -> timedelta | None:
        found = re.fullmatch(DURATION_PATTERN, self.expect_every or "")
        return timedelta(seconds=int(found[1]) * _SECONDS[found[2]]) if found else None


@dataclass(frozen=True)
class FeedFile:
    """What a lakedrop.toml declares."""

    feeds: tuple[Feed, ...] = ()
    # Globs of objects that no feed takes, and that nobody needs to be told of.
    ignore: tuple[str, ...] = ()
    # Feeds that the command adds for its own use: see `is_scratch`.
    scratch: tuple[Feed, ...] = ()
