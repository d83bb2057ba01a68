"""Syncing a connector: copy its catalog, resolve datasets against it, and import its tables' links from Google."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import Connection, Executable, Row, delete, insert, select, update

from etl_core.deadline import deadline
from etl_core.errors import UnavailableError
from etl_core.model.loads import digest
from etl_lineage.bootstrap import Service
from etl_lineage.catalogs.config import CatalogTable
from etl_lineage.catalogs.connectors import config_of, description, find_connector
from etl_lineage.catalogs.data_lineage import search_google
from etl_lineage.catalogs.resolution import Node, uri_key
from etl_lineage.db.database import Database
from etl_lineage.db.provider_row import Provider, providers_of
from etl_lineage.db.tables import catalog_names, catalog_tables, connectors, providers
from etl_lineage.errors import CatalogError, ConflictError, NotFoundError
from etl_lineage.google_import import store_google_events
from etl_lineage.ingest.datasets import rejoin_namesakes, resolve_again
from etl_lineage.ingest.deletion import expire_runs
from etl_lineage.ingest.store import apply_backlog

_SKIPPED_NAMES = 100
# Without LINEAGE_RETENTION_DAYS, no other run is deleted.
_DAYS_FOR_REPEATED_RUNS = 90


def sync_all(service: Service, workspace_id: str | None = None) -> Iterator[dict[str, Any]]:
    """Syncs each connector and yields its description. One that fails does not stop the rest."""
    query = select(connectors.c.workspace_id, connectors.c.id).order_by(connectors.c.workspace_id, connectors.c.name)
    if workspace_id:
        query = query.where(connectors.c.workspace_id == workspace_id)
    with service.database.reading() as connection:
        rows = connection.execute(query).all()
    for row in rows:
        # It may have been deleted meanwhile.
        with suppress(NotFoundError):
            yield sync_connector(service, row.workspace_id, row.id)


def apply_retention(service: Service, workspace_id: str | None = None) -> int:
    """Deletes the runs and imported links that are past the retention, and returns their number."""
    with service.database.reading() as connection:
        found = connection.scalars(select(providers.c.workspace_id).distinct()).all()
    before = datetime.now(UTC) - timedelta(days=service.retention_days or _DAYS_FOR_REPEATED_RUNS)
    chosen = (each for each in found if workspace_id in (None, each))
    return sum(expire_runs(service.database, each, before, only_repeated=not service.retention_days) for each in chosen)


def sync_connector(service: Service, workspace_id: str, connector_id: str) -> dict[str, Any]:
    """Returns the connector's description, whose `status` tells whether the catalog could be read."""
    database = service.database
    connector = find_connector(database, workspace_id, connector_id)
    this = update(connectors).where(connectors.c.id == connector_id).returning(connectors)
    began = time.monotonic()
    try:
        with deadline(service.sync_seconds):
            tables, skipped = _read_catalog(service, connector)
    except (CatalogError, UnavailableError) as error:
        # The reason can quote a catalog's answer, and PostgreSQL cannot hold a NUL in text.
        reason = str(error).replace("\0", "%00")
        with database.writing() as connection:
            return description(_updated(connection, this.values(sync_error=reason)))
    seconds_left = service.sync_seconds - (time.monotonic() - began)

    with database.writing() as connection:
        # The update comes first so that two syncs of one connector take turns.
        synced = this.values(synced_at=datetime.now(UTC), table_count=len(tables), skipped=skipped, sync_error=None)
        _updated(connection, synced)
        _replace_catalog(connection, connector, tables)
    # Only after the commit: a provider made just before it resolves its first events against the old catalog.
    for provider in _bound_to(database, workspace_id, connector_id):
        # Another sync may have removed an imported provider that it left empty.
        with suppress(NotFoundError):
            apply_backlog(database, workspace_id, provider.key)
            resolve_again(database, workspace_id, provider.key)
    rejoin_namesakes(database, workspace_id)

    with deadline(seconds_left):
        found = search_google(service.google, tables)
    # Also when nothing was searched: this catalog may name the far end of a link that was imported before.
    store_google_events(database, workspace_id, connector_id, found.events)
    imported = {"status": found.status, "reason": found.reason, "links": found.links}
    with database.writing() as connection:
        return description(_updated(connection, this.values(google_lineage=imported)))


def delete_connector(database: Database, workspace_id: str, connector_id: str) -> None:
    """Deletes a connector, its copy of the catalog, and the links imported from Google for its tables."""
    connector = find_connector(database, workspace_id, connector_id)
    if keys := sorted(p.key for p in _bound_to(database, workspace_id, connector_id) if p.origin != "google"):
        raise ConflictError(f"These providers use the connector: {', '.join(keys)}. Edit or delete them first.")
    with database.writing() as connection:
        connection.execute(delete(connectors).where(connectors.c.id == connector_id))
        _replace_catalog(connection, connector, [])
    store_google_events(database, workspace_id, connector_id, [])
    rejoin_namesakes(database, workspace_id)


def _read_catalog(service: Service, connector: Row[Any]) -> tuple[list[CatalogTable], dict[str, Any]]:
    listing = config_of(connector.kind, connector.config).read_tables(service, connector.workspace_id)
    denied = sorted(set(listing.denied))
    if denied and not listing.tables:
        raise CatalogError(f"Access Denied to every table, starting with {denied[0]}. Check the service's roles.")
    return listing.tables, {"count": len(denied), "names": denied[:_SKIPPED_NAMES]}


def _updated(connection: Connection, statement: Executable) -> Row[Any]:
    if row := connection.execute(statement).first():
        return row
    raise NotFoundError("The connector was deleted during its sync.")


def _bound_to(database: Database, workspace_id: str, connector_id: str) -> list[Provider]:
    with database.reading() as connection:
        return [p for p in providers_of(connection, workspace_id).values() if connector_id in p.connector_ids]


def _replace_catalog(connection: Connection, connector: Row[Any], tables: Sequence[CatalogTable]) -> None:
    for stored in (catalog_names, catalog_tables):
        connection.execute(delete(stored).where(stored.c.connector_id == connector.id))
    table_rows, name_rows = [], []
    for table_id, table in {digest(connector.id, table.uri, table.name): table for table in tables}.items():
        node = Node(uri=table.uri, name=table.name, connector_id=connector.id, connector_kind=connector.kind)
        columns = [{"name": name, "type": kind} for name, kind in table.columns]
        table_rows.append(
            {"id": table_id, "connector_id": connector.id, "uri": table.uri, "name": table.name, "columns": columns}
        )
        name_rows += [
            {
                "uri_key": uri_key(connector.workspace_id, uri),
                "table_id": table_id,
                "connector_id": connector.id,
                "is_folder": uri in table.folders,
                "node": node,
            }
            for uri in {table.uri, *table.aliases, *table.folders}
        ]
    if tables:
        connection.execute(insert(catalog_tables), table_rows)
        connection.execute(insert(catalog_names), name_rows)
