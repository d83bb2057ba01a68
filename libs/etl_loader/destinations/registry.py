"""The list of destinations: opens the one for each kind of location. A new destination is added here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, assert_never

from etl_core.clock import Clock
from etl_core.config.feed import Feed
from etl_core.config.stage import STAGE_LABEL, Stage
from etl_core.destinations.locations import BigQueryLocation, IcebergLocation, Location, ParquetLocation, table_location
from etl_core.errors import UnavailableError
from etl_core.gcp.clients import Google
from etl_core.gcp.storage import GcsBucket
from etl_core.state.bucket import Bucket
from etl_loader.destinations.bigquery.destination import BigQueryDestination
from etl_loader.destinations.bigquery.table import BigQueryTable
from etl_loader.destinations.ownership import Owner
from etl_loader.destinations.parquet import ParquetDestination
from etl_loader.destinations.protocol import Destination

# Iceberg's modules are imported late, since pyiceberg takes a large part of a second that other loads need not pay.
if TYPE_CHECKING:
    from etl_loader.destinations.iceberg.commits import Committer


@dataclass(frozen=True)
class Clients:
    """The services that destinations write through."""

    state: Bucket
    processed: Bucket
    bigquery: Callable[[BigQueryLocation], BigQueryTable]
    iceberg: Callable[[IcebergLocation], "Committer"]


def google_clients(google: Google, state: Bucket, processed: Bucket, labels: dict[str, str]) -> Clients:
    """`labels` are the stage's, whose name is among them."""
    stage = labels[STAGE_LABEL]

    def bigquery(location: BigQueryLocation) -> BigQueryTable:
        return BigQueryTable(google, location, Owner(stage, location.table), state, labels)

    def iceberg(location: IcebergLocation) -> "Committer":
        from etl_loader.destinations.iceberg.catalog import RestCatalog
        from etl_loader.destinations.iceberg.commits import Committer
        from etl_loader.destinations.iceberg.files import Files

        files = Files(partial(GcsBucket, google.storage()))
        return Committer(RestCatalog(google, location), files, state, Clock(), Owner(stage, location.table))

    return Clients(state, processed, bigquery, iceberg)


def open_table(stage: Stage, clients: Clients, feed: Feed) -> Destination:
    return open_destination(table_location(stage, feed.destination, feed.name), clients, feed)


def open_destination(location: Location, clients: Clients, feed: Feed | None = None) -> Destination:
    """Without a feed, the table is the default feed's."""
    match location:
        case ParquetLocation():
            return ParquetDestination(location, clients.state, clients.processed)
        case BigQueryLocation():
            return BigQueryDestination(location, clients.state, clients.bigquery(location), feed or Feed())
        case IcebergLocation():
            from etl_loader.destinations.iceberg.destination import IcebergDestination

            return IcebergDestination(location, clients.iceberg(location))
    assert_never(location)


def table_details(google: Google, location: Location) -> dict[str, str | None]:
    """What a reader needs, besides a table's address, to open it."""
    if not isinstance(location, IcebergLocation):
        return {}
    from etl_loader.destinations.iceberg.catalog import RestCatalog

    try:
        table = RestCatalog(google, location).load()
    except UnavailableError as error:
        return {"metadata_location": None, "catalog_error": str(error)}
    return {"metadata_location": table.metadata_location if table else None}
