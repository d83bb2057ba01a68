"""A provider: one source of events, and the connectors against which its datasets are resolved."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypedDict

from sqlalchemy import Connection, Row, bindparam, func, select, update

from etl_lineage.db.tables import providers
from etl_lineage.errors import NotFoundError

Origin = Literal["openlineage", "google"]

_LOCK = (
    update(providers)
    .where(providers.c.workspace_id == bindparam("workspace"), providers.c.key == bindparam("provider_key"))
    .values(
        last_event_at=func.coalesce(bindparam("at", type_=providers.c.last_event_at.type), providers.c.last_event_at)
    )
    .returning(providers)
)


class Binding(TypedDict):
    connector_id: str
    connector_kind: str
    binding_role: str


@dataclass(frozen=True)
class Provider:
    id: str
    workspace_id: str
    key: str
    origin: Origin
    bindings: list[Binding]
    column_lineage: bool
    former_connector_ids: list[str]

    @classmethod
    def of(cls, row: Row[Any]) -> "Provider":
        former = row.former_connector_ids or []
        return cls(row.id, row.workspace_id, row.key, row.origin, row.bindings, row.column_lineage, former)

    @property
    def connector_ids(self) -> list[str]:
        return [binding["connector_id"] for binding in self.bindings]

    def stray_hint(self, connector_hint: str) -> str:
        """The receiver URL's connector_id if the provider never bound it, which quarantines the event; else empty."""
        return "" if connector_hint in (*self.connector_ids, *self.former_connector_ids) else connector_hint


def lock_provider(connection: Connection, workspace_id: str, key: str, *, event_at: datetime | None = None) -> Provider:
    """Returns the provider, and locks its derived rows until the transaction ends. Other providers do not wait."""
    row = connection.execute(_LOCK, {"workspace": workspace_id, "provider_key": key, "at": event_at}).first()
    if row is None:
        raise NotFoundError(f"provider_key: there is no provider {key!r}. Create it with POST /v1/lineage/providers.")
    return Provider.of(row)


def providers_of(connection: Connection, workspace_id: str) -> dict[str, Provider]:
    """The workspace's providers, by id."""
    rows = connection.execute(select(providers).where(providers.c.workspace_id == workspace_id))
    return {row.id: Provider.of(row) for row in rows}
