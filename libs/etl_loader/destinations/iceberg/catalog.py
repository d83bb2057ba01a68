"""One table of an Iceberg REST catalog, and its metadata.

pyiceberg 0.9's own client has no Google sign-in and no timeouts, and its first commit is not valid.
"""

import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal
from urllib.parse import quote

from requests import Response

from etl_core.destinations.locations import IcebergLocation
from etl_core.errors import UnavailableError
from etl_core.gcp.clients import Google, unavailable_on_error
from etl_core.gcp.iceberg import catalog_session, catalog_url
from etl_loader.destinations.protocol import QuotaError

Json = dict[str, Any]

# Starts the name of every file that Lakedrop writes. It deletes no other.
_OURS = "lakedrop-"
_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Table:
    """A table's metadata, in the JSON that the catalog answers with."""

    json: Json
    metadata_location: str | None = None

    @property
    def uuid(self) -> str:
        return str(self.json["table-uuid"])

    @property
    def properties(self) -> dict[str, str]:
        return self.json.get("properties") or {}

    @property
    def schema(self) -> Json:
        schemas: list[Json] = self.json["schemas"]
        return next(schema for schema in schemas if schema["schema-id"] == self.json["current-schema-id"])

    @property
    def specs(self) -> dict[int, Json]:
        return {spec["spec-id"]: spec for spec in self.json["partition-specs"]}

    @property
    def snapshots(self) -> list[Json]:
        return self.json.get("snapshots") or []

    @property
    def refs(self) -> dict[str, int]:
        """The snapshot of each branch and tag."""
        return {name: ref["snapshot-id"] for name, ref in (self.json.get("refs") or {}).items()}

    @property
    def current(self) -> Json | None:
        main = self.refs.get("main")
        return next((snapshot for snapshot in self.snapshots if snapshot["snapshot-id"] == main), None)

    @property
    def metadata_files(self) -> list[str]:
        """The URIs of the metadata.json files that the catalog has written and still keeps."""
        earlier = [entry["metadata-file"] for entry in self.json.get("metadata-log") or []]
        return [*earlier, *filter(None, [self.metadata_location])]

    def our_files(self, folder: Literal["data", "metadata"]) -> str:
        """How the URIs of Lakedrop's files start. It has the table's id: a renamed table's folder can be reused."""
        return f"{self.json['location'].rstrip('/')}/{folder}/{_OURS}{self.uuid[-12:]}-"

    def new_file(self, folder: Literal["data", "metadata"], extension: str) -> str:
        return f"{self.our_files(folder)}{uuid.uuid4().hex}.{extension}"


def stored_size(value: Any) -> int:
    """The bytes that a value takes in metadata.json."""
    return len(json.dumps(value, separators=(",", ":")))


class RestCatalog:
    """Every method may raise UnavailableError, after which it may or may not have taken effect."""

    def __init__(self, google: Google, location: IcebergLocation) -> None:
        self._google = google
        self._location = location
        self.address = location.address()
        self._tables = f"namespaces/{quote(location.namespace, safe='')}/tables"
        self._table = f"{self._tables}/{quote(location.table, safe='')}"

    def load(self) -> Table | None:
        answer = self._call("GET", f"{self._root}/{self._table}", tolerated=404)
        if not answer.ok:
            return None
        body = self._json(answer)
        return Table(body["metadata"], body.get("metadata-location"))

    def create(self, definition: Json) -> None:
        """Creates the table and its namespace, unless they exist."""
        url, body = f"{self._root}/{self._tables}", definition | {"name": self._location.table}
        if not self._call("GET", url.removesuffix("/tables"), tolerated=404).ok:
            self._call(
                "POST", f"{self._root}/namespaces", tolerated=409, json={"namespace": [self._location.namespace]}
            )
        self._call("POST", url, tolerated=409, json=body)

    def commit(self, requirements: Sequence[Json], updates: Sequence[Json]) -> bool:
        """False when a requirement does not hold, because another commit came first."""
        identifier = {"namespace": [self._location.namespace], "name": self._location.table}
        body = {"identifier": identifier, "requirements": requirements, "updates": updates}
        return self._call("POST", f"{self._root}/{self._table}", tolerated=409, json=body).ok

    def drop(self) -> None:
        """Drops the table, and leaves its files. The caller checks whose it is."""
        self._call("DELETE", f"{self._root}/{self._table}", tolerated=404)

    @cached_property
    def _session(self) -> Any:
        with unavailable_on_error(f"Signing in to the Iceberg catalog {self._location.catalog_uri}"):
            return catalog_session(self._google, self._location)

    @cached_property
    def _root(self) -> str:
        base = f"{catalog_url(self._google, self._location)}/v1"
        told = self._json(self._call("GET", f"{base}/config", params={"warehouse": self._location.warehouse}))
        prefix = (told.get("defaults", {}) | told.get("overrides", {})).get("prefix", "")
        return f"{base}/{prefix.strip('/')}".removesuffix("/")

    def _call(self, method: str, url: str, *, tolerated: int | None = None, **request: Any) -> Response:
        with unavailable_on_error(f"{method} {url}"):
            answer: Response = self._session.request(method, url, timeout=_TIMEOUT_SECONDS, **request)
        if answer.ok or answer.status_code == tolerated:
            return answer
        problem = f"The Iceberg catalog answered {method} {url} with {answer.status_code}: {answer.text[:500]}"
        if answer.status_code in (401, 403, 404):
            problem += " Check the iceberg_ settings, and the catalog's grants."
        raise (QuotaError if answer.status_code == 429 else UnavailableError)(problem)

    def _json(self, answer: Response) -> Json:
        try:
            body: Json = answer.json()
        except ValueError:
            raise UnavailableError(f"{answer.url} is not an Iceberg REST catalog. Check iceberg_catalog_uri.") from None
        return body
