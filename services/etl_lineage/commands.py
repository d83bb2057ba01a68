"""What `lakedrop lineage` and `python -m etl_lineage` do. Imports are late so that `--help` is quick."""

import json
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

from etl_core.errors import LakedropError, SettingsError
from etl_lineage.errors import InvalidError

if TYPE_CHECKING:
    from etl_lineage.bootstrap import Service

DEFAULT_DATABASE_URL = "sqlite:///.lakedrop/lineage.db"


@contextmanager
def _opened(database_url: str) -> Iterator["Service"]:
    from etl_lineage.bootstrap import Service

    try:
        service = Service.open(database_url)
        with closing(service.database):
            yield service
    except LakedropError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise SystemExit(2 if isinstance(error, SettingsError | InvalidError) else 1) from None


def serve(database_url: str, host: str, port: int) -> None:
    from gunicorn.app.base import BaseApplication

    from etl_lineage.api.app import web_app

    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    class Server(BaseApplication):  # type: ignore[misc]
        def load_config(self) -> None:
            for name, value in {"bind": address, "workers": 1, "threads": 8, "control_socket_disable": True}.items():
                if name in self.cfg.settings:
                    self.cfg.set(name, value)

        def load(self) -> Any:
            return app

    with _opened(database_url) as service:
        app = web_app(service)
    # The connections are closed by now, so the forked worker opens its own.
    Server().run()


def sync(database_url: str, workspace: str | None, as_json: bool) -> None:
    from etl_lineage.sync import apply_retention, sync_all

    synced = []
    with _opened(database_url) as service:
        for connector in sync_all(service, workspace):
            synced.append(connector)
            if not as_json:
                print(_sync_line(connector), flush=True)
        if expired := apply_retention(service, workspace):
            print(f"Deleted {expired} expired runs and imported links.", file=sys.stderr)
    if as_json:
        print(json.dumps(synced, default=str))
    elif not synced:
        print("There are no connectors to sync.")
    if any(connector["error"] for connector in synced):
        raise SystemExit(1)


def _sync_line(connector: dict[str, Any]) -> str:
    name = f"{connector['workspace_id']} {connector['name']!r}"
    if connector["error"]:
        return f"{name}: could not be read, so its earlier list of tables is kept. {connector['error']}"
    line, imported = f"{name}: synced. Tables: {connector['tables']}.", connector["google_lineage"]
    if count := connector["skipped"]["count"]:
        line += f" Skipped for lack of access: {count}, such as {connector['skipped']['names'][0]}."
    if imported["status"] == "unavailable":
        return f"{line} Google's lineage is unavailable. {imported['reason']}"
    return f"{line} Links from Google: {imported['links']}." if imported["status"] == "available" else line


def create_token(database_url: str, workspace: str, scope: str, name: str) -> None:
    from etl_lineage.security import tokens

    with _opened(database_url) as service:
        print(tokens.create_token(service.database, workspace, scope, name))


def list_tokens(database_url: str, workspace: str | None, as_json: bool) -> None:
    from etl_lineage.security import tokens

    with _opened(database_url) as service:
        found = tokens.list_tokens(service.database, workspace)
    if as_json:
        print(json.dumps(found, default=str))
        return
    for token in found:
        state = "revoked" if token["revoked_at"] else "active"
        created = f"{token['created_at']:%Y-%m-%d}"
        print(token["id"], token["workspace_id"], token["scope"], state, created, token["name"], sep="\t")


def revoke_token(database_url: str, token_id: str) -> None:
    from etl_lineage.security import tokens

    with _opened(database_url) as service:
        tokens.revoke_token(service.database, token_id)
    print(f"Revoked {token_id}.")
