"""BigLake's Iceberg REST catalog. Each version of a table's metadata is also written to the table's folder."""

import json
import re
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

from etl_core.destinations.locations import BIGLAKE_URI
from etl_local.google.biglake.metadata import committed, new_table, serialized
from etl_local.google.storage.objects import Objects
from etl_local.server.database import Records
from etl_local.server.folder import PROJECT
from etl_local.server.json_api import ApiError, Json, Request, Response, Route

CATALOG_PATH = urlsplit(BIGLAKE_URI).path
TABLE_KIND = "iceberg table"
_CATALOG_KIND, _NAMESPACE_KIND = "iceberg catalog", "iceberg namespace"
_NAME = re.compile(r"\w{1,1024}", re.ASCII)
_ERROR_TYPES = {400: "BadRequestException", 404: "NotFoundException", 409: "CommitFailedException"}

Handler = Callable[..., Json | Response]


class IcebergCatalog:
    """A stage has one catalog, whose namespaces are one level deep."""

    def __init__(self, records: Records, objects: Objects, endpoint: str) -> None:
        self._records = records
        self._objects = objects
        self._endpoint = endpoint
        tables = "/{namespace}/tables"
        self._calls: list[tuple[str, str, str, Handler]] = [
            ("namespaces.list", "GET", "", self._list_namespaces),
            ("namespaces.create", "POST", "", self._create_namespace),
            ("namespaces.get", "GET", "/{namespace}", self._namespace),
            ("tables.list", "GET", tables, self._list_tables),
            ("tables.create", "POST", tables, self._create_table),
            ("tables.get", "GET", f"{tables}/{{table}}", self._table),
            ("tables.commit", "POST", f"{tables}/{{table}}", self._commit),
            ("tables.delete", "DELETE", f"{tables}/{{table}}", self._drop),
        ]

    def create(self, warehouse: str) -> None:
        """Creates the catalog, and the bucket that `warehouse` names."""
        self._objects.create_bucket(warehouse.removeprefix("gs://"), False)
        self._records.put(_CATALOG_KIND, "", {"warehouse": warehouse})

    def routes(self) -> list[Route]:
        root = f"{CATALOG_PATH}/v1/projects/{PROJECT}/catalogs/<catalog>/namespaces"
        return [Route("biglake.config", "GET", f"{CATALOG_PATH}/v1/config", partial(_answer, self._config))] + [
            Route(f"biglake.{name}", method, root + re.sub("{(.*?)}", r"<\1>", path), partial(_answer, handler))
            for name, method, path, handler in self._calls
        ]

    def _config(self, request: Request) -> Json:
        warehouse = self._find(_CATALOG_KIND, "")["warehouse"]
        if request.query.get("warehouse", warehouse) != warehouse:
            raise ApiError(404, f"The local stage's only warehouse is {warehouse}.")
        # So that Spark and pyiceberg read the table's files from this stage, and look for no credentials.
        storage = {"gcs.service.host": self._endpoint, "gcs.project-id": PROJECT, "gcs.oauth2.token": "local"}
        storage["gcs.oauth2.token-expires-at"] = str(int(time.time() + 365 * 86400) * 1000)
        return {
            "defaults": {},
            "overrides": {"prefix": f"projects/{PROJECT}/catalogs/{warehouse.removeprefix('gs://')}", **storage},
            "endpoints": [f"{method} /v1/{{prefix}}/namespaces{path}" for _, method, path, _ in self._calls],
        }

    def _list_namespaces(self, request: Request) -> Json:
        found = [] if request.query.get("parent") else self._records.all(_NAMESPACE_KIND)
        return {"namespaces": [one["namespace"] for one in found]}

    def _create_namespace(self, request: Request) -> Json:
        (name,) = request.json()["namespace"]
        with self._records.lock:
            self._check_new(_NAMESPACE_KIND, name, name)
            self._records.put(_NAMESPACE_KIND, name, {"namespace": [name], "properties": {}})
        return self._namespace(request, name)

    def _namespace(self, request: Request, namespace: str) -> Json:
        return self._find(_NAMESPACE_KIND, namespace)

    def _list_tables(self, request: Request, namespace: str) -> Json:
        self._namespace(request, namespace)
        found = self._records.all(TABLE_KIND, f"{namespace}.")
        return {"identifiers": [{"namespace": [namespace], "name": table["name"]} for table in found]}

    def _create_table(self, request: Request, namespace: str) -> Json:
        body = request.json()
        name = body["name"]
        if body.get("location"):
            raise ApiError(400, "The catalog chooses a table's location.")
        with self._records.lock:
            self._namespace(request, namespace)
            self._check_new(TABLE_KIND, f"{namespace}.{name}", name)
            location = f"{self._find(_CATALOG_KIND, '')['warehouse']}/{namespace}/{name}-{uuid.uuid4().hex[:8]}"
            return self._save(namespace, name, new_table(body, location, _now_ms()))

    def _table(self, request: Request, namespace: str, name: str) -> Json:
        found = self._find(TABLE_KIND, f"{namespace}.{name}")
        return {key: found[key] for key in ("metadata-location", "metadata")}

    def _commit(self, request: Request, namespace: str, name: str) -> Json:
        body = request.json()
        with self._records.lock:
            old = self._table(request, namespace, name)
            table = committed(old["metadata"], body, _now_ms())
            entry = {"metadata-file": old["metadata-location"], "timestamp-ms": old["metadata"]["last-updated-ms"]}
            log, kept = (
                [*table["metadata-log"], entry],
                int(table["properties"].get("write.metadata.previous-versions-max", 100)),
            )
            saved = self._save(namespace, name, table | {"metadata-log": log[-kept:]})
        if table["properties"].get("write.metadata.delete-after-commit.enabled") == "true":
            for dropped in log[:-kept]:
                with suppress(ApiError):
                    self._objects.delete(*_bucket_and_name(dropped["metadata-file"]))
        return saved

    def _drop(self, request: Request, namespace: str, name: str) -> Response:
        self._table(request, namespace, name)
        self._records.delete(TABLE_KIND, f"{namespace}.{name}")
        return Response(204)

    def _save(self, namespace: str, name: str, table: Json) -> Json:
        uri = f"{table['location']}/metadata/{table['last-sequence-number']:05}-{uuid.uuid4()}.metadata.json"
        text, draft = serialized(table), self._objects.draft()
        draft.append([text])
        self._objects.put(*_bucket_and_name(uri), draft, {"contentType": "application/json"} | draft.checksums({}))
        answer = {"metadata-location": uri, "metadata": table}
        self._records.put(TABLE_KIND, f"{namespace}.{name}", answer | {"name": name})
        return answer

    def _find(self, kind: str, key: str) -> Json:
        if (found := self._records.get(kind, key)) is None:
            raise ApiError(404, f"There is no {kind} {key}.")
        return found

    def _check_new(self, kind: str, key: str, name: str) -> None:
        if not _NAME.fullmatch(name):
            raise ApiError(400, f"The name {name!r} must be letters, digits and underscores.")
        if self._records.get(kind, key):
            raise ApiError(409, f"The {kind} {key} exists.")


def _answer(handler: Handler, request: Request, _catalog: str = "", *names: str) -> Json | Response:
    """Calls the handler, and returns its failure in Iceberg's error format instead of Google's."""
    try:
        return handler(request, *names)
    except (KeyError, TypeError, ValueError) as error:
        failure = ApiError(400, f"The request is malformed: {error!r}")
    except ApiError as error:
        failure = error
    body = {"message": str(failure), "type": _ERROR_TYPES.get(failure.code, "Exception"), "code": failure.code}
    return Response(failure.code, json.dumps({"error": body}).encode(), {"Content-Type": "application/json"})


def _bucket_and_name(uri: str) -> tuple[str, str]:
    bucket, _, name = uri.removeprefix("gs://").partition("/")
    return bucket, name


def _now_ms() -> int:
    return time.time_ns() // 10**6
