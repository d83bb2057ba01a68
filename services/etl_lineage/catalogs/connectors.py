"""Connectors: the catalogs that a workspace's datasets are resolved against."""

from typing import Any, Literal
from uuid import uuid4

from sqlalchemy import Row, select, update

from etl_lineage.catalogs.bigquery import BigQueryConfig
from etl_lineage.catalogs.config import ConnectorConfig
from etl_lineage.catalogs.gcs import GcsConfig
from etl_lineage.catalogs.iceberg import IcebergConfig
from etl_lineage.db.database import Database
from etl_lineage.db.statements import add_new
from etl_lineage.db.tables import connectors
from etl_lineage.errors import InvalidError, NotFoundError
from etl_lineage.validation import Key, Label, Request, checked

_KINDS: dict[str, type[ConnectorConfig]] = {"bigquery": BigQueryConfig, "gcs": GcsConfig, "iceberg_rest": IcebergConfig}


class ConnectorRequest(Request):
    workspace_id: Key
    kind: Literal["bigquery", "gcs", "iceberg_rest"]
    name: Label
    config: dict[str, Any]


def config_of(kind: str, config: object) -> ConnectorConfig:
    return checked(_KINDS[kind], config, "config")


def save_connector(database: Database, request: ConnectorRequest) -> dict[str, Any]:
    """Creates a connector, or updates the config of the workspace's connector of that name."""
    config = config_of(request.kind, request.config).model_dump(mode="json", exclude_defaults=True)
    this = (connectors.c.workspace_id == request.workspace_id, connectors.c.name == request.name)
    with database.writing() as connection:
        created = add_new(connection, connectors, request.model_dump() | {"id": str(uuid4()), "config": config})
        row = connection.execute(update(connectors).where(*this).values(config=config).returning(connectors)).one()
        if row.kind != request.kind:
            raise InvalidError(f"name: it is taken by a connector of kind {row.kind}. Choose another.")
    return description(row) | {"created": created}


def find_connector(database: Database, workspace_id: str, connector_id: str) -> Row[Any]:
    query = select(connectors).where(connectors.c.workspace_id == workspace_id)
    with database.reading() as connection:
        for row in connection.execute(query).all():
            if row.id == connector_id:
                return row
    raise NotFoundError("The workspace has no such connector.")


def description(row: Row[Any]) -> dict[str, Any]:
    return {
        "connector_id": row.id,
        "workspace_id": row.workspace_id,
        "kind": row.kind,
        "name": row.name,
        "config": row.config,
        "status": "failed" if row.sync_error else "synced" if row.synced_at else "never_synced",
        "error": row.sync_error,
        "synced_at": row.synced_at,
        "tables": row.table_count or 0,
        "skipped": row.skipped or {"count": 0, "names": []},
        "google_lineage": row.google_lineage,
    }
