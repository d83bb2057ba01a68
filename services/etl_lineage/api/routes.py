"""The routes that set a workspace up and read its graph."""

from collections.abc import Callable
from typing import Any, TypeVar

from flask import Blueprint, g, request
from sqlalchemy import Connection

from etl_lineage.api.guards import MIB, needs, read_body
from etl_lineage.bootstrap import Service
from etl_lineage.catalogs.connectors import ConnectorRequest, save_connector
from etl_lineage.ingest.deletion import delete_run
from etl_lineage.ingest.events import parse_json
from etl_lineage.providers import ProviderRequest, delete_provider, describe_provider, save_provider
from etl_lineage.queries.datasets import CoverageQuery, SearchQuery, read_coverage, search_datasets
from etl_lineage.queries.edges import EvidenceQuery, read_edges, read_evidence
from etl_lineage.queries.files import FilesQuery, read_files
from etl_lineage.queries.graph import GraphQuery, read_graph
from etl_lineage.queries.paging import Query
from etl_lineage.queries.runs import RunsQuery, read_runs
from etl_lineage.queries.setup import read_connectors, read_providers
from etl_lineage.sync import delete_connector, sync_connector
from etl_lineage.validation import Key, Request, checked

Q = TypeVar("Q", bound=Query)
R = TypeVar("R", ConnectorRequest, ProviderRequest)


class _Removal(Request):
    # A token opens only one.
    workspace_id: Key | None = None
    provider_key: Key | None = None


def api_routes(service: Service) -> Blueprint:
    routes, database = Blueprint("api", __name__, url_prefix="/v1"), service.database

    def base_url() -> str:
        return service.public_url or request.url_root

    @routes.post("/connectors")
    @needs("write")
    def create_connector() -> tuple[dict[str, Any], int]:
        connector = save_connector(database, _posted(ConnectorRequest))
        return connector, 201 if connector["created"] else 200

    @routes.post("/connectors/<connector_id>/sync")
    @needs("write")
    def sync(connector_id: str) -> tuple[dict[str, Any], int]:
        connector = sync_connector(service, g.caller.workspace_id, connector_id)
        return connector, 502 if connector["error"] else 200

    @routes.post("/lineage/providers")
    @needs("write")
    def create_provider() -> tuple[dict[str, Any], int]:
        posted = _posted(ProviderRequest)
        created = save_provider(database, posted)
        provider = describe_provider(database, posted.workspace_id, posted.provider_key, base_url())
        return provider | {"created": created}, 201 if created else 200

    @routes.delete("/connectors/<connector_id>")
    @needs("write")
    def remove_connector(connector_id: str) -> dict[str, int]:
        delete_connector(database, g.caller.workspace_id, connector_id)
        return {"deleted": 1}

    @routes.delete("/lineage/providers/<provider_key>")
    @needs("write")
    def remove_provider(provider_key: str) -> dict[str, int]:
        checked(_Removal, {"provider_key": provider_key})
        delete_provider(database, g.caller.workspace_id, provider_key)
        return {"deleted": 1}

    @routes.delete("/lineage/runs/<run_id>")
    @needs("write")
    def remove_run(run_id: str) -> dict[str, int]:
        removal = checked(_Removal, request.args.to_dict())
        return {"deleted": delete_run(database, g.caller.workspace_id, run_id, removal.provider_key)}

    def reading(path: str, kind: type[Q], read: Callable[[Connection, Q], dict[str, Any]]) -> None:
        @needs("read")
        def view() -> dict[str, Any]:
            query = checked(kind, request.args.to_dict())
            with database.snapshot() as connection:
                return read(connection, query)

        routes.add_url_rule(path, path, view)

    reading("/connectors", Query, read_connectors)
    reading("/lineage/providers", Query, lambda connection, query: read_providers(connection, query, base_url()))
    reading("/lineage/runs", RunsQuery, read_runs)
    reading("/lineage/graph", GraphQuery, read_graph)
    reading("/lineage/edges", Query, read_edges)
    reading("/lineage/evidence", EvidenceQuery, read_evidence)
    reading("/lineage/datasets", SearchQuery, search_datasets)
    reading("/lineage/files", FilesQuery, read_files)
    reading("/lineage/coverage", CoverageQuery, read_coverage)
    return routes


def _posted(kind: type[R]) -> R:
    posted = checked(kind, parse_json(read_body(MIB)))
    g.caller.require_workspace(posted.workspace_id)
    return posted
