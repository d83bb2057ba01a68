"""Stores the datasets that events name, each with the graph node that it resolves to.

Datasets with the same URI are namesakes, as when two providers report one file. One that is unresolved, or resolved
only to an outer folder, borrows the node of a namesake with a better match, so that their graphs join.
"""

import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import product
from math import inf
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, and_, exists, select

from etl_core.model.loads import digest
from etl_lineage.catalogs.resolution import (
    Identity,
    ResolvedDataset,
    dataset_uri,
    read_catalog,
    resolve,
    unresolved_node,
    uri_key,
)
from etl_lineage.db.database import Database
from etl_lineage.db.provider_row import Provider, lock_provider, providers_of
from etl_lineage.db.statements import PendingRows, rows_where
from etl_lineage.db.tables import datasets, edges
from etl_lineage.errors import NotFoundError
from etl_lineage.ingest.edges import ENDS, DatasetRow, delete_unsupported, put_edges
from etl_lineage.ingest.events import Dataset, NamespacedName

# Events wait for the lock meanwhile, and Spark's listener gives up after five seconds.
_RESOLVED_AT_ONCE = 200


class Recorded(NamedTuple):
    rows: dict[str, DatasetRow]
    # Datasets of the same URIs, which may now share a node with these. Their providers are not locked.
    namesake_ids: list[str]


def dataset_id(provider: Provider, stray_hint: str, named: NamespacedName) -> str:
    return digest(provider.id, stray_hint, named.namespace, named.name)


def read_datasets(connection: Connection, ids: Iterable[str]) -> dict[str, DatasetRow]:
    return {row.id: row._asdict() for row in rows_where(connection, datasets.c.id, ids)}


def record_datasets(
    changes: PendingRows, provider: Provider, stray_hint: str, mentions: Iterable[NamespacedName]
) -> Recorded:
    """Stores and resolves the new datasets among `mentions`, and returns all their rows. Needs the provider's lock."""
    named = [(_new_row(provider, stray_hint, mention), mention) for mention in mentions]
    same_uri = rows_where(changes.connection, datasets.c.uri_key, {new["uri_key"] for new, _ in named})
    stored = {row.id: row._asdict() for row in same_uri}
    changed: dict[str, DatasetRow] = {}
    for new, mention in named:
        row = changed.get(new["id"]) or stored.get(new["id"]) or new
        known = {tuple(link) for link in row["symlinks"]}
        given = mention.facets.symlinks.identifiers if isinstance(mention, Dataset) else ()
        symlinks = known | {(dataset_uri(link.namespace, link.name), link.type or "") for link in given}
        if row is new or symlinks != known:
            changed[new["id"]] = row | {"symlinks": sorted(symlinks)}
    unseen = {new["uri_key"] for new, _ in named} - {row["uri_key"] for row in stored.values()}
    resolved = _resolved(changes.connection, provider, changed.values(), unseen)
    _store(changes, provider, resolved, stored)
    lent = {row["uri_key"]: row["node"] for row in resolved.values() if _can_lend_node(row)}
    namesakes = [key for key, row in stored.items() if lent.get(row["uri_key"], row["node"]) != row["node"]]
    return Recorded(stored | resolved, [key for key in namesakes if key not in resolved])


def resolve_again(
    database: Database, workspace_id: str, provider_key: str, *only: ColumnElement[bool], until: float = inf
) -> None:
    """Brings a provider's datasets up to date with the catalogs as they are now."""
    last_id = ""
    while time.monotonic() < until:
        with database.writing() as connection:
            provider = lock_provider(connection, workspace_id, provider_key)
            query = select(datasets).where(datasets.c.provider_id == provider.id, datasets.c.id > last_id, *only)
            rows = connection.execute(query.order_by(datasets.c.id).limit(_RESOLVED_AT_ONCE))
            stored = {row.id: row._asdict() for row in rows}
            resolved = _resolved(connection, provider, stored.values())
            changes = PendingRows(connection)
            _store(changes, provider, {key: row for key, row in resolved.items() if row != stored[key]}, stored)
            changes.write()
        if len(stored) < _RESOLVED_AT_ONCE:
            return
        last_id = list(stored)[-1]


def rejoin_namesakes(database: Database, workspace_id: str, *only: ColumnElement[bool], until: float = inf) -> None:
    """Resolves again, for every provider, the datasets that borrow or could borrow a namesake's node."""
    with database.reading() as connection:
        providers = providers_of(connection, workspace_id).values()
    # Files first return to folders of their own, which they can then lend.
    for chosen, provider in product((_in_borrowed_folder, _may_borrow_node), providers):
        # It may have been deleted meanwhile.
        with suppress(NotFoundError):
            resolve_again(database, workspace_id, provider.key, chosen(provider), *only, until=until)


def _in_borrowed_folder(provider: Provider) -> ColumnElement[bool]:
    connector_id = datasets.c.node["connector_id"].as_string()
    return and_(datasets.c.resolution == "resolved", connector_id.not_in(provider.connector_ids))


def _may_borrow_node(_: Provider) -> ColumnElement[bool]:
    """Selects unresolved datasets, and files that a namesake places in another folder."""
    namesake = datasets.alias()
    elsewhere = namesake.c.part_of_key.is_distinct_from(datasets.c.part_of_key)
    is_disputed = exists().where(namesake.c.uri_key == datasets.c.uri_key, elsewhere)
    return (datasets.c.resolution == "unresolved") | (datasets.c.is_part & is_disputed)


def _new_row(provider: Provider, stray_hint: str, named: NamespacedName) -> DatasetRow:
    uri = dataset_uri(named.namespace, named.name)
    return {
        "id": dataset_id(provider, stray_hint, named),
        "provider_id": provider.id,
        "stray_hint": stray_hint,
        "namespace": named.namespace,
        "name": named.name,
        "symlinks": [],
        "uri": uri,
        "uri_key": uri_key(provider.workspace_id, uri),
    }


def _identity(row: DatasetRow) -> Identity:
    return Identity(row["uri"], row["symlinks"])


def _resolved(
    connection: Connection, provider: Provider, rows: Collection[DatasetRow], unseen: Collection[str] = ()
) -> dict[str, DatasetRow]:
    """The rows with their resolution filled in. `unseen` lists `uri_key`s with no stored row, which saves a query."""
    workspace_id = provider.workspace_id
    identities = {row["id"]: _identity(row) for row in rows if not row["stray_hint"]}
    catalog = read_catalog(connection, workspace_id, provider.connector_ids, identities.values())
    outcomes = {key: resolve(identity, catalog) for key, identity in identities.items()}
    borrowers = {
        key: uri_key(workspace_id, identities[key].main_name())
        for key, outcome in outcomes.items()
        if not outcome.candidates and (outcome.resolution == "unresolved" or outcome.is_part)
    }
    lenders = _lenders(connection, workspace_id, {key: uri for key, uri in borrowers.items() if uri not in unseen})
    resolved = {}
    for row in rows:
        outcome = outcomes.get(row["id"]) or ResolvedDataset("quarantined", unresolved_node(row["uri"]))
        lender = lenders.get(borrowers.get(row["id"], ""))
        if lender and (outcome.resolution == "unresolved" or _is_inner_folder(lender, outcome)):
            outcome = replace(outcome, node=lender.node, is_part=lender.is_part)
        part_of_key = uri_key(workspace_id, outcome.node["uri"]) if outcome.is_part else None
        resolved[row["id"]] = row | vars(outcome) | {"candidates": list(outcome.candidates), "part_of_key": part_of_key}
    return resolved


def _lenders(connection: Connection, workspace_id: str, borrowers: Mapping[str, str]) -> dict[str, Row[Any]]:
    """For each borrower's `uri_key`, the namesake with the best match: resolved, and to the innermost folder."""
    namesakes = rows_where(connection, datasets.c.uri_key, set(borrowers.values()))
    able = [row for row in namesakes if row.id not in borrowers and _can_lend_node(row._asdict())]
    providers = providers_of(connection, workspace_id) if able else {}
    lenders: dict[str, Row[Any]] = {}
    for row in sorted(able, key=lambda row: (row.resolution, -len(row.node["uri"]), row.node["uri"], row.id)):
        # A borrowed folder is not lent on, or two providers would keep it after its connector has dropped it.
        owner = providers.get(row.provider_id)
        if owner and (row.resolution == "unresolved" or row.node["connector_id"] in owner.connector_ids):
            lenders.setdefault(row.uri_key, row)
    return lenders


def _is_inner_folder(lender: Row[Any], own: ResolvedDataset) -> bool:
    return bool(lender.resolution == "resolved" and lender.node["uri"].startswith(f"{own.node['uri']}/"))


def _can_lend_node(row: DatasetRow) -> bool:
    """Whether the dataset's node says more than its URI does: it is resolved, or a symlink gives its path."""
    return not row["stray_hint"] and (row["resolution"] == "resolved" or _identity(row).main_name() != row["uri"])


def _store(
    changes: PendingRows, provider: Provider, rows: Mapping[str, DatasetRow], before: Mapping[str, DatasetRow]
) -> None:
    """Writes the rows, and moves the edges of each dataset whose node has changed to the new node's links."""
    connection = changes.connection
    changes.put(datasets, rows.values())
    moved = [key for key, row in rows.items() if key in before and row["node"] != before[key]["node"]]
    touching = [edge._asdict() for end in ENDS for edge in rows_where(connection, edges.c[end], moved)]
    if not touching:
        return
    ends = read_datasets(connection, {edge[end] for edge in touching for end in ENDS})
    put_edges(changes, provider, touching, {**ends, **rows})
    changes.write()
    delete_unsupported(connection, {edge["link_id"] for edge in touching})
