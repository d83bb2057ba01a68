"""The service's settings and its connections to the outside: the database, Google, the network and secrets."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from etl_core.errors import SettingsError
from etl_core.gcp.clients import Google
from etl_lineage.db.database import Database
from etl_lineage.security.network import Network
from etl_lineage.security.secrets import Secrets

_SYNC_SECONDS = 600


@dataclass(frozen=True)
class Service:
    database: Database
    # From a project's id to the way to reach it.
    google: Callable[[str], Google]
    network: Network = field(default_factory=Network)
    secrets: Secrets = field(default_factory=Secrets)
    # Where producers reach the service, if not at the address that the request came to.
    public_url: str | None = None
    # For reading one connector's catalog and Google's links.
    sync_seconds: int = _SYNC_SECONDS
    retention_days: int | None = None

    @classmethod
    def open(
        cls, database_url: str, google: Google | None = None, environ: Mapping[str, str] = os.environ
    ) -> "Service":
        """Opens the database and reads the settings. If `google` is given, all projects use its endpoint."""

        def reach(project: str) -> Google:
            return replace(google, project=project) if google else Google.from_environment(project, environ)

        network, secrets = Network.from_environment(environ), Secrets.from_environment(environ)
        seconds = _number(environ, "LINEAGE_SYNC_SECONDS") or _SYNC_SECONDS
        days, public_url = _number(environ, "LINEAGE_RETENTION_DAYS"), environ.get("LINEAGE_PUBLIC_URL") or None
        return cls(Database(database_url), reach, network, secrets, public_url, seconds, days)


def _number(environ: Mapping[str, str], variable: str) -> int | None:
    text = environ.get(variable)
    if text and not re.fullmatch("[1-9][0-9]{0,4}", text):
        raise SettingsError(f"{variable} is {text!r}. Set it to a whole number from 1 to 99999, or leave it unset.")
    return int(text) if text else None
