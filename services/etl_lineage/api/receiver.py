"""The routes that OpenLineage producers post to."""

import json
from typing import Any

from flask import Blueprint, g, request
from pydantic import ConfigDict

from etl_core.surrogates import escape_surrogates
from etl_lineage.api.guards import MIB, needs, read_body
from etl_lineage.db.database import Database
from etl_lineage.errors import InvalidError, TooLargeError
from etl_lineage.ingest.events import parse_json
from etl_lineage.ingest.store import receive
from etl_lineage.providers import implied_provider, note_problem
from etl_lineage.validation import Key, Request, Text, checked

# Google Data Lineage takes 5 MB, so whatever it would accept fits.
MAX_EVENT_BYTES = 5 * MIB
MAX_BATCH_BYTES = 20 * MIB
MAX_BATCH_EVENTS = 1000


class _Address(Request):
    # Producers cannot see a refusal, so an extra parameter must not cost them their events.
    model_config = ConfigDict(extra="ignore")

    workspace_id: Key
    provider_key: Key
    connector_id: Text = ""


def receiver_routes(database: Database) -> Blueprint:
    routes = Blueprint("receiver", __name__, url_prefix="/api/v1")

    def addressed() -> _Address:
        if request.args:
            return checked(_Address, request.args.to_dict())
        key = implied_provider(database, g.caller.workspace_id, g.caller.token_name)
        return _Address(workspace_id=g.caller.workspace_id, provider_key=key)

    def store(address: _Address, body: bytes) -> str:
        return receive(database, address.workspace_id, address.provider_key, body, connector_hint=address.connector_id)

    def note(address: _Address, reason: object) -> None:
        note_problem(database, address.workspace_id, address.provider_key, f"An event was refused: {reason}")

    @routes.post("/lineage")
    # Given receiver_url as its `url`, the Python client joins its endpoint to that, and drops the query.
    @routes.post("/api/v1/lineage")
    @needs("ingest")
    def one() -> dict[str, str]:
        address = addressed()
        try:
            # Always with a body: the Java client fails on 204.
            return {"status": store(address, read_body(MAX_EVENT_BYTES))}
        except (InvalidError, TooLargeError) as error:
            note(address, error)
            raise

    @routes.post("/lineage/batch")
    @needs("ingest")
    def batch() -> dict[str, Any]:
        address = addressed()
        try:
            events = _read_batch()
        except (InvalidError, TooLargeError) as error:
            note(address, error)
            raise
        failed = []
        for index, event in enumerate(events):
            try:
                store(address, _event_body(event))
            except (InvalidError, TooLargeError) as error:
                failed.append({"index": index, "reason": str(error), "retriable": False})
        if failed:
            note(address, failed[-1]["reason"])
        summary = {"received": len(events), "successful": len(events) - len(failed), "failed": len(failed)}
        return {"status": "partial_success" if failed else "success", "summary": summary, "failed_events": failed}

    return routes


def _read_batch() -> list[object]:
    events = parse_json(read_body(MAX_BATCH_BYTES))
    if not isinstance(events, list):
        raise InvalidError("body: must be a JSON array of events")
    if len(events) > MAX_BATCH_EVENTS:
        raise TooLargeError(f"body: a batch holds at most {MAX_BATCH_EVENTS} events")
    return events


def _event_body(event: object) -> bytes:
    body = escape_surrogates(json.dumps(event, ensure_ascii=False, separators=(",", ":"))).encode()
    if len(body) > MAX_EVENT_BYTES:
        raise TooLargeError(f"body: is larger than {MAX_EVENT_BYTES // MIB} MiB")
    return body
