"""Dataset names: one spelling for each, and the catalog table that it means."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

from sqlalchemy import Connection

from etl_core.model.loads import digest
from etl_lineage.db.statements import rows_where
from etl_lineage.db.tables import catalog_names

_SCHEMES = {"gcs": "gs", "s3a": "s3", "s3n": "s3"}
_STORES = ("gs://", "s3://", "file://", "hdfs://", "abfs://", "abfss://", "wasbs://", "dbfs:")
_PARTITION = re.compile(r"[^=]+=[^=]*|(19|20)\d\d-?(0[1-9]|1[0-2])-?(0[1-9]|[12]\d|3[01])")
# The deepest folder that a catalog can declare, which bounds the look-ups for one name.
MAX_FOLDER_DEPTH = 32


def dataset_uri(namespace: str, name: str) -> str:
    if namespace == "bigquery":
        # "$" picks a partition of the table, and "@" a snapshot.
        return re.split("[$@]", name)[0] or name
    if namespace in ("file", "dbfs"):
        namespace += ":"
    if ":" not in namespace:
        return f"{namespace}:{name}"
    return location_uri(f"{namespace.rstrip('/')}/{name.lstrip('/')}")


def location_uri(location: str) -> str:
    scheme, colon, rest = location.partition(":")
    if not colon:
        return f"file://{location.rstrip('/')}" if location.startswith("/") else location
    if scheme == "file":
        return f"file:///{rest.strip('/')}"
    return f"{_SCHEMES.get(scheme, scheme)}:{rest.rstrip('/')}"


def uri_key(workspace_id: str, uri: str) -> str:
    """The digest by which rows are looked up. It includes the workspace, so a look-up cannot reach another."""
    return digest(workspace_id, uri)


def is_path(uri: str) -> bool:
    """Whether the URI is a storage location, as opposed to a table's name in a catalog."""
    return uri.startswith(_STORES)


def folders_above(uri: str) -> list[str]:
    """The folders that contain a path, from the deepest to the bucket."""
    if not is_path(uri):
        return []
    parts = uri.split("/")
    return ["/".join(parts[:end]) for end in range(min(len(parts) - 1, 3 + MAX_FOLDER_DEPTH), 2, -1)]


def without_partitions(uri: str) -> str:
    """Cuts trailing `key=value` and date folders, as Spark's listener does itself from version 1.39."""
    parts = uri.split("/")
    while is_path(uri) and len(parts) > 4 and _PARTITION.fullmatch(parts[-1]):
        parts.pop()
    return "/".join(parts)


class Node(TypedDict):
    """A vertex of the graph: a catalog's table or, with no connector, a dataset that is in no catalog."""

    uri: str
    name: str
    connector_id: str | None
    connector_kind: str | None


class Identity(NamedTuple):
    """The URIs that events have given for one dataset."""

    uri: str
    # Other names, each with its OpenLineage type.
    symlinks: Sequence[tuple[str, str]] = ()

    def names(self) -> list[str]:
        return [self.uri, *(uri for uri, _ in self.symlinks)]

    def locations(self) -> list[str]:
        # Beside a path, a TABLE symlink can look like a path under the warehouse, but nothing is stored there.
        return [self.uri, *(uri for uri, kind in self.symlinks if kind != "TABLE" or not is_path(self.uri))]

    def main_name(self) -> str:
        """The dataset's storage path if it has one, or else its URI. Spark reports paths, and Hive reports names."""
        return next(filter(is_path, self.locations()), self.uri)


class CatalogEntry(NamedTuple):
    """A table that a catalog lists under some URI."""

    table_id: str
    is_folder: bool
    node: Node


Catalog = Mapping[str, Sequence[CatalogEntry]]


@dataclass(frozen=True)
class ResolvedDataset:
    resolution: str
    node: Node
    # An object or partition beneath the node, rather than another name for all of it.
    is_part: bool = False
    candidates: Sequence[Node] = ()


def resolve(identity: Identity, catalog: Catalog) -> ResolvedDataset:
    """Matches a dataset to one table: by location, else by name, else by enclosing folder. A tie is unresolved."""
    main_name = identity.main_name()
    located = [e for uri in identity.locations() for e in catalog.get(uri, ()) if e.node["uri"] == uri]
    named = located or [
        entry
        for uri in identity.names()
        for entry in catalog.get(uri, ())
        if entry.node["uri"] == uri or not _contradicts(main_name, entry.node)
    ]
    claims = named or [entry for uri in identity.locations() for entry in _deepest_folders(uri, catalog)]
    ordered = sorted(claims, key=lambda entry: (entry.node["uri"], entry.table_id))
    nodes = list({entry.table_id: entry.node for entry in ordered}.values())
    if len(nodes) == 1:
        return ResolvedDataset("resolved", nodes[0], is_part=not named)
    uri = without_partitions(main_name)
    return ResolvedDataset("unresolved", unresolved_node(uri), is_part=uri != main_name, candidates=nodes)


def _contradicts(path: str, table: Node) -> bool:
    """Whether the path is outside the table that has the dataset's name. Two warehouses can share a catalog's URI."""
    location = table["uri"]
    if not (is_path(path) and is_path(location)) or f"{path}/".startswith(f"{location}/"):
        return False
    # While it creates a table, Spark reports a guess, WAREHOUSE/NAMESPACE/TABLE. That shows as one in a catalog that
    # lays tables out otherwise. A warehouse that is only a name makes the guess a local path.
    usual = "/" + table["name"].replace(".", "/")
    if path.startswith("file:") and not location.startswith("file:"):
        return not path.endswith(usual)
    in_one_bucket = path.split("/")[:3] == location.split("/")[:3]
    return not (in_one_bucket and path.endswith(usual) and not location.endswith(usual))


def unresolved_node(uri: str) -> Node:
    return Node(uri=uri, name=uri, connector_id=None, connector_kind=None)


def _deepest_folders(uri: str, catalog: Catalog) -> list[CatalogEntry]:
    """Each connector's innermost folder above the URI. No connector outranks another."""
    found: list[CatalogEntry] = []
    for folder in folders_above(uri):
        settled = {entry.node["connector_id"] for entry in found}
        found += [e for e in catalog.get(folder, ()) if e.is_folder and e.node["connector_id"] not in settled]
    return found


def read_catalog(
    connection: Connection, workspace_id: str, connector_ids: Collection[str], identities: Iterable[Identity]
) -> Catalog:
    """Reads the entries of these connectors' catalogs that `resolve` needs for these datasets."""
    uris: set[str] = set()
    for identity in identities:
        uris.update(identity.names(), *map(folders_above, identity.locations()))
    keys = {uri_key(workspace_id, uri): uri for uri in uris}
    catalog = defaultdict(list)
    for row in rows_where(connection, catalog_names.c.uri_key, keys):
        if row.connector_id in connector_ids:
            catalog[keys[row.uri_key]].append(CatalogEntry(row.table_id, row.is_folder, row.node))
    return catalog
