"""Where a table's rows are, in the words of each destination."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import assert_never
from urllib.parse import urlsplit

from etl_core.config.feed import DEFAULT_FEED, DestinationName, feed_names
from etl_core.config.stage import Stage

BIGLAKE_URI = "https://biglake.googleapis.com/iceberg/v1/restcatalog"

# Spells a bucket and a folder in it as the user finds them.
FolderAddress = Callable[[str, str], str]


def gs_uri(bucket: str, name: str) -> str:
    return f"gs://{bucket}/{name}"


@dataclass(frozen=True)
class ParquetLocation:
    bucket: str
    folder: str

    title = "Parquet"

    def address(self, of_folder: FolderAddress = gs_uri) -> str:
        return of_folder(self.bucket, self.folder)

    def lineage_dataset(self) -> dict[str, str]:
        return {"namespace": f"gs://{self.bucket}", "name": self.folder}


@dataclass(frozen=True)
class BigQueryLocation:
    project: str
    dataset: str
    table: str

    title = "BigQuery"

    def address(self, of_folder: FolderAddress = gs_uri) -> str:
        return f"{self.project}.{self.dataset}.{self.table}"

    def lineage_dataset(self) -> dict[str, str]:
        return {"namespace": "bigquery", "name": self.address()}


@dataclass(frozen=True)
class IcebergLocation:
    catalog_uri: str
    warehouse: str | None
    token_secret: str | None
    namespace: str
    table: str

    title = "Iceberg"

    @property
    def is_googles(self) -> bool:
        parts = urlsplit(self.catalog_uri)
        return parts.scheme == "https" and (parts.hostname or "").endswith(".googleapis.com")

    def in_bigquery(self, project: str) -> str | None:
        """The table's name in BigQuery, which reads only those in BigLake."""
        found = re.fullmatch(r"gs://([\w.-]+)/?|bl://projects/([\w.:-]+)/catalogs/([\w.-]+)", self.warehouse or "")
        return f"{found[2] or project}.{found[1] or found[3]}.{self.address()}" if found and self.is_googles else None

    @property
    def is_on_this_machine(self) -> bool:
        return urlsplit(self.catalog_uri).hostname in ("127.0.0.1", "::1", "localhost")

    def address(self, of_folder: FolderAddress = gs_uri) -> str:
        return f"{self.namespace}.{self.table}"

    def lineage_dataset(self) -> dict[str, str]:
        return {"namespace": self.catalog_uri, "name": self.address()}


# Each has a title, an address to show to the user, and a dataset as OpenLineage names it.
Location = ParquetLocation | BigQueryLocation | IcebergLocation


def table_location(stage: Stage, destination: DestinationName, feed_name: str = DEFAULT_FEED) -> Location:
    match destination:
        case "parquet":
            return ParquetLocation(stage.processed_bucket, feed_names(feed_name).parquet_folder)
        case "bigquery":
            return BigQueryLocation(stage.project, stage.dataset, feed_name)
        case "iceberg":
            return iceberg_location(stage, feed_name)
    assert_never(destination)


def iceberg_location(stage: Stage, table: str = DEFAULT_FEED) -> IcebergLocation:
    settings = stage.settings
    uri = (settings.iceberg_catalog_uri or BIGLAKE_URI).rstrip("/")
    location = IcebergLocation(uri, settings.iceberg_warehouse, settings.iceberg_token_secret, stage.dataset, table)
    if location.is_googles and not location.warehouse:
        return replace(location, warehouse=own_warehouse(stage))
    return location


def own_warehouse(stage: Stage) -> str:
    """The BigLake catalog that Terraform can create for the stage, which goes by the name of its bucket."""
    return f"gs://{stage.prefix}-iceberg"
