"""Stores the links that were read from Google, under one provider for each pair of connectors that they join."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import delete, exists, select

from etl_core.model.loads import digest
from etl_lineage.catalogs.resolution import Catalog, Identity, dataset_uri, read_catalog, resolve
from etl_lineage.db.database import Database
from etl_lineage.db.provider_row import lock_provider, providers_of
from etl_lineage.db.statements import rows_where
from etl_lineage.db.tables import connectors, events, providers
from etl_lineage.errors import NotFoundError
from etl_lineage.ingest.events import parse_event
from etl_lineage.ingest.store import apply_backlog, forget_derived, receive
from etl_lineage.providers import ProviderRequest, note_problem, save_provider
from etl_lineage.validation import checked


class _Link(NamedTuple):
    # The connector from whose tables the search began.
    finder: str
    body: bytes


def store_google_events(database: Database, workspace_id: str, finder: str, bodies: Sequence[bytes]) -> None:
    """Stores the links found by the connector `finder`, and moves those whose ends now match other connectors."""
    with database.reading() as connection:
        rows = connection.execute(select(connectors).where(connectors.c.workspace_id == workspace_id))
        names = {row.id: row.name for row in rows}
        keys = {p.id: p.key for p in providers_of(connection, workspace_id).values() if p.origin == "google"}
        stored = {
            (keys[row.provider_id], _Link(row.connector_hint, row.body)): row.id
            for row in rows_where(connection, events.c.provider_id, keys)
        }
        known = {*(link for _, link in stored), *(_Link(finder, body) for body in bodies)}
        # Those that a deleted connector found are withdrawn.
        ends = {link: _ends(link) for link in known if link.finder in names}
        catalog = read_catalog(connection, workspace_id, names, {end for pair in ends.values() for end in pair})

    filed = defaultdict(list)
    rivals: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for link, pair in ends.items():
        bound, undecided = _route(link.finder, pair, catalog)
        filed[bound].append(link)
        rivals[bound] |= undecided
    for bound, links in filed.items():
        request = _request(workspace_id, bound, names)
        save_provider(database, request, "google")
        for link in links:
            if stored.pop((request.provider_key, link), None) is None:
                receive(
                    database, workspace_id, request.provider_key, link.body, connector_hint=link.finder, origin="google"
                )
        listed = ", ".join(sorted(names[rival] for rival in rivals[bound]))
        problem = f"Some datasets match more than one connector ({listed}), so none is bound." if listed else None
        note_problem(database, workspace_id, request.provider_key, problem)

    # What is left is now stored under another provider too, so a crash here loses nothing.
    for key in {key for key, _ in stored}:
        # Another sync may have just done the same, and removed the provider.
        with suppress(NotFoundError):
            _withdraw(database, workspace_id, key, [event for (holder, _), event in stored.items() if holder == key])


def _withdraw(database: Database, workspace_id: str, provider_key: str, event_ids: Sequence[str]) -> None:
    with database.writing() as connection:
        provider = lock_provider(connection, workspace_id, provider_key)
        forget_derived(connection, provider)
        for event_id in event_ids:
            connection.execute(delete(events).where(events.c.id == event_id))
        if not connection.scalar(select(exists().where(events.c.provider_id == provider.id))):
            connection.execute(delete(providers).where(providers.c.id == provider.id))
            return
    apply_backlog(database, workspace_id, provider_key)


def _ends(link: _Link) -> tuple[Identity, ...]:
    event = parse_event(link.body)
    return tuple(Identity(dataset_uri(end.namespace, end.name)) for end in (*event.inputs, *event.outputs))


def _route(finder: str, ends: Sequence[Identity], catalog: Catalog) -> tuple[tuple[str, ...], set[str]]:
    """The connectors to bind for a link, source first, and any connectors that tied for one of its ends."""
    owners: list[str] = []
    undecided: set[str] = set()
    for end in ends:
        outcome = resolve(end, catalog)
        claimants = {node["connector_id"] for node in [outcome.node, *outcome.candidates] if node["connector_id"]}
        if finder in claimants:
            owners.append(finder)
        elif len(claimants) == 1:
            owners.extend(claimants)
        else:
            undecided |= claimants
    return tuple(owners) if len(set(owners)) == 2 and finder in owners else (finder,), undecided


def _request(workspace_id: str, bound: tuple[str, ...], names: Mapping[str, str]) -> ProviderRequest:
    roles = ("source", "destination") if len(bound) == 2 else ("any",)
    request = {
        "workspace_id": workspace_id,
        "provider_key": f"google-{digest(*bound)[:12]}",
        "display_name": f"Google: {' to '.join(names[connector][:90] for connector in bound)}",
        "bindings": [{"connector_id": connector, "role": role} for connector, role in zip(bound, roles, strict=True)],
    }
    return checked(ProviderRequest, request)
