"""The tables of an Iceberg REST catalog, from their metadata alone."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar
from urllib.parse import quote, unquote, urlsplit

from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator

from etl_lineage.bootstrap import Service
from etl_lineage.catalogs.config import CatalogTable, ImportingConfig, Listing
from etl_lineage.catalogs.iceberg_client import Auth, CatalogHttp, DeniedError, GoneError, Headers, Url, check_url
from etl_lineage.catalogs.resolution import dataset_uri, location_uri
from etl_lineage.errors import CatalogError
from etl_lineage.validation import Name, Text

# Bounds on a server that never runs out of things to list.
_MAX_NAMESPACE_DEPTH = 16
_MAX_LISTED = 100_000

M = TypeVar("M", bound=BaseModel)
_Namespace = tuple[Name, ...]


class IcebergConfig(ImportingConfig):
    uri: Url
    warehouse: Name | None = None
    prefix: Name | None = None
    auth: Auth = Auth()
    headers: Headers = Field(default_factory=dict)
    # With their parts joined by dots. Every namespace, if none is given.
    namespaces: tuple[Name, ...] = ()

    @field_validator("auth", mode="before")
    @classmethod
    def _by_type_alone(cls, auth: object) -> object:
        return {"type": auth} if isinstance(auth, str) else auth

    @model_validator(mode="after")
    def _no_credentials_in_plain_text(self) -> Self:
        if self.auth.type != "none" and urlsplit(self.uri).scheme != "https":
            raise ValueError(f"uri must be https with auth type {self.auth.type}")
        return self

    def read_tables(self, service: Service, workspace_id: str) -> Listing:
        with service.network.session() as session:
            session.headers.update(self.headers)
            walk = _Walk(self, CatalogHttp(session, self.auth, service, workspace_id))
            roots = [tuple(namespace.split(".")) for namespace in self.namespaces] or [()]
            found = dict.fromkeys(table for root in roots for table in walk.tables(root))
        placed = partial(replace, lineage_project=self.project, lineage_locations=self.lineage_locations)
        return Listing([placed(table) for table in found], walk.denied)


# Answers are cut down to these fields, because the rest can hold storage credentials.
class _Settings(BaseModel):
    defaults: dict[str, Any] = {}
    overrides: dict[str, Any] = {}


class _Identifier(BaseModel):
    name: Name


class _Page(BaseModel):
    namespaces: list[_Namespace] = []
    identifiers: list[_Identifier] = []
    next_page_token: str | None = Field(None, alias="next-page-token")


class _Field(BaseModel):
    name: str
    type: str | dict[str, Any]


class _Schema(BaseModel):
    schema_id: int = Field(default=0, alias="schema-id")
    fields: list[_Field] = []


class _Metadata(BaseModel):
    location: Text | None = None
    current_schema_id: int = Field(0, alias="current-schema-id")
    schemas: list[_Schema] = []
    # Format version 1 has a single schema.
    only_schema: _Schema = Field(_Schema(), alias="schema")


class _Table(BaseModel):
    metadata: _Metadata


class _Walk:
    def __init__(self, config: IcebergConfig, http: CatalogHttp) -> None:
        self._http, self._listed, self._chosen = http, 0, config.namespaces
        self.denied: list[str] = []
        told = self._get(_Settings, f"{config.uri}/v1/config", {"warehouse": config.warehouse})
        own = {"uri": config.uri} | ({"prefix": config.prefix} if config.prefix else {})
        settings = told.defaults | own | told.overrides
        try:
            uri = check_url(str(settings["uri"]))
        except ValueError as error:
            raise CatalogError(f"The catalog overrides its uri with one that {error}.") from None
        # Spark's symlink holds the URI that Spark was given, which may be either.
        self._uris = sorted({config.uri, uri})
        self._root = "/".join(filter(None, [uri, "v1", str(settings.get("prefix") or "").strip("/"), "namespaces"]))
        self._separator = unquote(str(settings.get("namespace-separator") or "%1F"))

    def tables(self, parent: _Namespace = ()) -> Iterator[CatalogTable]:
        if len(parent) > _MAX_NAMESPACE_DEPTH:
            raise CatalogError(f"The catalog nests namespaces more than {_MAX_NAMESPACE_DEPTH} deep.")
        joined = self._separator.join(parent)
        if parent:
            url = f"{self._root}/{quote(joined, safe='')}/tables"
            for name in sorted({table.name for page in self._pages(url, parent) for table in page.identifiers}):
                yield from self._table(f"{url}/{quote(name, safe='')}", ".".join([*parent, name]))
        pages = self._pages(self._root, parent, parent=joined or None)
        for child in sorted({namespace for page in pages for namespace in page.namespaces}):
            # A server without nested namespaces ignores `parent`, and lists the top level again.
            if len(child) > len(parent) and child[: len(parent)] == parent:
                yield from self.tables(child)

    def _table(self, url: str, name: str) -> Iterator[CatalogTable]:
        try:
            metadata = self._get(_Table, url, {"snapshots": "refs"}).metadata
        except GoneError:
            return
        except DeniedError:
            self.denied.append(name)
            return
        current = (schema for schema in metadata.schemas if schema.schema_id == metadata.current_schema_id)
        fields = next(current, metadata.only_schema).fields
        columns = tuple((f.name, f.type if isinstance(f.type, str) else str(f.type.get("type"))) for f in fields)
        aliases = tuple(dataset_uri(uri, name) for uri in self._uris)
        if not metadata.location:
            yield CatalogTable(aliases[0], name, columns, aliases)
            return
        location = location_uri(metadata.location)
        # Not the whole location: another table, not synced yet, may lie beneath it.
        yield CatalogTable(location, name, columns, aliases, folders=(f"{location}/data", f"{location}/metadata"))

    def _pages(self, url: str, within: _Namespace, **query: str | None) -> Iterator[_Page]:
        # An empty token asks the server to page.
        token: str | None = ""
        used = set()
        while token is not None:
            if token in used or self._listed > _MAX_LISTED:
                raise CatalogError(f"The catalog repeats a page, or lists more than {_MAX_LISTED} things.")
            used.add(token)
            try:
                page = self._get(_Page, url, {**query, "pageToken": token})
            except GoneError:
                if within and not token and ".".join(within) not in self._chosen:
                    return
                raise
            except DeniedError:
                if not within:
                    raise
                self.denied.append(".".join(within))
                return
            self._listed += max(1, len(page.namespaces) + len(page.identifiers))
            yield page
            token = page.next_page_token or None

    def _get(self, model: type[M], url: str, query: dict[str, str | None]) -> M:
        try:
            return model.model_validate_json(self._http.get(url, query))
        except ValidationError:
            raise CatalogError(f"{url} did not answer as an Iceberg REST catalog does. Check the uri.") from None
