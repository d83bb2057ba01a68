"""A workspace's connectors and providers."""

from typing import Any

from sqlalchemy import Connection, select

from etl_lineage.catalogs.connectors import description
from etl_lineage.db.tables import connectors, providers
from etl_lineage.providers import description as provider_description
from etl_lineage.queries.paging import Query, page_of


def read_connectors(connection: Connection, query: Query) -> dict[str, Any]:
    own = select(connectors).where(connectors.c.workspace_id == query.workspace_id)
    rows, token = page_of(connection, query, own, [connectors.c.name])
    return {"connectors": [description(row) for row in rows], "next_page_token": token}


def read_providers(connection: Connection, query: Query, base_url: str) -> dict[str, Any]:
    own = select(providers).where(providers.c.workspace_id == query.workspace_id)
    rows, token = page_of(connection, query, own, [providers.c.key])
    return {"providers": [provider_description(connection, row, base_url) for row in rows], "next_page_token": token}
