"""The base class of each connector kind's settings, and the tables that it lists."""

from dataclasses import dataclass, field
from typing import Annotated, Self

from pydantic import StringConstraints, model_validator

from etl_lineage.bootstrap import Service
from etl_lineage.validation import Request

Project = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9.:-]{0,60}[a-z0-9]$")]
Location = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9-]{1,40}$", to_lower=True)]


@dataclass(frozen=True)
class CatalogTable:
    uri: str
    name: str
    # Name and type.
    columns: tuple[tuple[str, str], ...] = ()
    # Further URIs that mean the whole table, and folders whose contents are parts of it.
    aliases: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    # Where Google Data Lineage is searched for it: a project, and locations.
    lineage_project: str | None = None
    lineage_locations: tuple[str, ...] = ()


@dataclass
class Listing:
    tables: list[CatalogTable] = field(default_factory=list)
    # The namespaces, datasets and tables that the service may not read.
    denied: list[str] = field(default_factory=list)


class ConnectorConfig(Request):
    def read_tables(self, service: Service, workspace_id: str) -> Listing:
        """Lists the whole catalog. Raises CatalogError or UnavailableError rather than return a part."""
        raise NotImplementedError


class ImportingConfig(ConnectorConfig):
    # Only for the import from Google Data Lineage. Without them, it is never called.
    project: Project | None = None
    lineage_locations: tuple[Location, ...] = ()

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if bool(self.project) != bool(self.lineage_locations):
            raise ValueError("project and lineage_locations go together: give both to import Google's lineage")
        return self
