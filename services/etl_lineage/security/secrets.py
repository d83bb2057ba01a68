"""Secrets by reference.

Whoever holds a write token chooses both a connector's reference and its host. So the operator grants each reference to
a workspace and names the hosts that may receive it; without a grant, nothing is read.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from pydantic import TypeAdapter, ValidationError

from etl_core.errors import SettingsError
from etl_core.gcp.clients import Google, unavailable_on_error
from etl_core.gcp.secrets import read_secret
from etl_lineage.errors import CatalogError

GRANTS_VARIABLE = "LINEAGE_SECRET_GRANTS"
REFERENCE = re.compile(r"env:(?P<variable>\w+)|projects/(?P<project>[\w.:-]+)/secrets/[\w-]+/versions/[\w-]+", re.ASCII)


@dataclass(frozen=True)
class Secrets:
    # Workspace, then reference, then hosts.
    grants: Mapping[str, Mapping[str, Sequence[str]]] = field(default_factory=dict)
    environ: Mapping[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def from_environment(cls, environ: Mapping[str, str]) -> "Secrets":
        try:
            grants = TypeAdapter(dict[str, dict[str, list[str]]]).validate_json(environ.get(GRANTS_VARIABLE) or "{}")
        except ValidationError:
            example = '{"WORKSPACE": {"env:CATALOG_TOKEN": ["catalog.example.com"]}}'
            raise SettingsError(f"{GRANTS_VARIABLE} must be JSON such as {example}.") from None
        return cls(grants, environ)

    def require_grant(self, workspace_id: str, reference: str, url: str) -> None:
        """Raises unless the workspace may send this secret, or a token obtained with it, to the URL's host."""
        target = urlsplit(url)
        if target.scheme != "https":
            raise CatalogError(f"Credentials are sent only over https, and {target.hostname} was given as http.")
        if target.hostname not in [host.lower() for host in self.grants.get(workspace_id, {}).get(reference, ())]:
            raise CatalogError(
                f"This workspace may not send {reference} to {target.hostname}. "
                f"The service's operator can allow it in {GRANTS_VARIABLE}."
            )

    def read(self, workspace_id: str, reference: str, url: str, google: Callable[[str], Google]) -> str:
        self.require_grant(workspace_id, reference, url)
        parts = REFERENCE.fullmatch(reference)
        if parts and parts["project"]:
            with unavailable_on_error(f"Reading {reference}"):
                value = read_secret(google(parts["project"]), reference)
        else:
            value = self.environ.get(parts["variable"], "") if parts else ""
        if not value.strip() or not value.strip().isprintable():
            raise CatalogError(f"The secret {reference} is missing or empty, or is not one line of text.")
        return value.strip()
