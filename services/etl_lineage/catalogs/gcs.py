"""Folders of a bucket, declared as datasets."""

from typing import Annotated

from pydantic import Field, StringConstraints, field_validator

from etl_lineage.bootstrap import Service
from etl_lineage.catalogs.config import CatalogTable, ImportingConfig, Listing
from etl_lineage.catalogs.resolution import MAX_FOLDER_DEPTH, dataset_uri
from etl_lineage.validation import Text


class GcsConfig(ImportingConfig):
    bucket: Annotated[str, StringConstraints(pattern=r"^[a-z0-9][a-z0-9._-]{0,221}$")]
    datasets: list[Text] = Field(max_length=10_000)

    @field_validator("datasets")
    @classmethod
    def _plain_prefixes(cls, prefixes: list[str]) -> list[str]:
        if any("://" in prefix or prefix.strip("/").count("/") >= MAX_FOLDER_DEPTH for prefix in prefixes):
            raise ValueError(f"each must be a folder within the bucket, like input, at most {MAX_FOLDER_DEPTH} deep")
        return prefixes

    def read_tables(self, service: Service, workspace_id: str) -> Listing:
        uris = sorted({dataset_uri(f"gs://{self.bucket}", prefix) for prefix in self.datasets})
        return Listing(
            [
                CatalogTable(
                    uri, uri, folders=(uri,), lineage_project=self.project, lineage_locations=self.lineage_locations
                )
                for uri in uris
            ]
        )
