"""BigQuery's datasets and tables, with each table's grants and row access policies."""

import re
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace

from etl_local.google.bigquery.schema import Fields, check_growth, checked
from etl_local.server.database import Records
from etl_local.server.folder import REGION
from etl_local.server.json_api import ApiError, Json, Request, Response, Route, paged

PROJECTS = "/bigquery/v2/projects/<project>"
DATASET = f"{PROJECTS}/datasets/<dataset>"
TABLE = f"{DATASET}/tables/<table>"
TABLE_KIND = "bigquery-table"
_ACCESS_KIND = "bigquery-table-access"

_DATASET_KIND = "bigquery-dataset"
_LISTED = ("kind", "id", "tableReference", "type", "creationTime", "labels", "timePartitioning", "clustering")


@dataclass(frozen=True)
class Table:
    resource: Json
    # The number of rows in each Parquet file, by file name.
    files: dict[str, int] = field(default_factory=dict)
    # The largest scale loaded into each decimal column, since DuckDB has no type as wide as BIGNUMERIC.
    scales: dict[str, int] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return table_id(self.resource["tableReference"])

    @property
    def fields(self) -> Fields:
        return list(self.resource.get("schema", {}).get("fields", []))


def table_id(reference: Json) -> str:
    return ".".join(str(reference.get(part)) for part in ("projectId", "datasetId", "tableId"))


def milliseconds() -> str:
    return str(time.time_ns() // 10**6)


class Tables:
    def __init__(self, records: Records, view_fields: Callable[[str, "Tables"], Fields]) -> None:
        self._view_fields = view_fields
        self._records = records
        # Held from reading a table until its changed form is saved.
        self.lock = threading.RLock()

    def routes(self) -> list[Route]:
        return [
            Route("bigquery.datasets.insert", "POST", f"{PROJECTS}/datasets", self._insert_dataset),
            Route("bigquery.datasets.list", "GET", f"{PROJECTS}/datasets", self._list_datasets),
            Route("bigquery.datasets.get", "GET", DATASET, lambda _, *names: self.dataset(*names)),
            Route("bigquery.datasets.patch", "PATCH", DATASET, self._patch_dataset),
            Route("bigquery.tables.insert", "POST", f"{DATASET}/tables", self._insert),
            Route("bigquery.tables.list", "GET", f"{DATASET}/tables", self._list),
            Route("bigquery.tables.get", "GET", TABLE, lambda _, *names: self.get(".".join(names)).resource),
            Route("bigquery.tables.patch", "PATCH", TABLE, self._patch),
            Route("bigquery.tables.delete", "DELETE", TABLE, self._delete),
            # Grants and policies are stored with the table, and not enforced.
            Route("bigquery.tables.getIamPolicy", "POST", f"{TABLE}:getIamPolicy", self._get_grants),
            Route("bigquery.tables.setIamPolicy", "POST", f"{TABLE}:setIamPolicy", self._set_grants),
            Route("bigquery.rowAccessPolicies.list", "GET", f"{TABLE}/rowAccessPolicies", self._list_row_policies),
            Route("bigquery.rowAccessPolicies.insert", "POST", f"{TABLE}/rowAccessPolicies", self._add_row_policy),
        ]

    def create_dataset(self, project: str, name: str, declared: Json) -> bool:
        """Returns False if the dataset already exists."""
        if not re.fullmatch(r"[A-Za-z0-9_]{1,1024}", name):
            raise ApiError(400, f"Invalid dataset ID {name!r}. Use letters, digits and underscores.")
        identity = {"id": f"{project}:{name}", "datasetReference": {"projectId": project, "datasetId": name}}
        dataset = {"kind": "bigquery#dataset", "location": REGION, "creationTime": milliseconds()} | declared
        with self.lock:
            if is_new := not self._records.get(_DATASET_KIND, f"{project}.{name}"):
                self._records.put(_DATASET_KIND, f"{project}.{name}", _stamped(dataset | identity))
        return is_new

    def dataset(self, project: str, name: str) -> Json:
        if dataset := self._records.get(_DATASET_KIND, f"{project}.{name}"):
            return dataset
        raise ApiError(404, f"Not found: Dataset {project}:{name}")

    def find(self, name: str) -> Table | None:
        stored = self._records.get(TABLE_KIND, name)
        return Table(**stored) if stored else None

    def get(self, name: str) -> Table:
        if table := self.find(name):
            return table
        raise ApiError(404, f"Not found: Table {name}")

    def all(self) -> list[Table]:
        return [Table(**stored) for stored in self._records.all(TABLE_KIND)]

    def new(self, declared: Json) -> Table:
        """An empty table that is not saved yet."""
        reference = declared.get("tableReference", {})
        dataset = self.dataset(reference.get("projectId"), reference.get("datasetId"))
        if not re.fullmatch(r"[\w -]{1,1024}", reference.get("tableId", "")):
            raise ApiError(400, f"Invalid table ID {reference.get('tableId')!r}.")
        own = {"kind": "bigquery#table", "id": f"{dataset['id']}.{reference['tableId']}", "type": "TABLE"}
        own |= {"location": dataset["location"], "creationTime": milliseconds()}
        return Table(_valid(self._with_view_columns(declared | own)))

    def save(self, table: Table) -> Json:
        resource = _stamped(table.resource) | {"numRows": str(sum(table.files.values()))}
        self._records.put(TABLE_KIND, table.id, asdict(replace(table, resource=resource)))
        return resource

    def remove(self, name: str) -> None:
        for kind in (TABLE_KIND, _ACCESS_KIND):
            self._records.delete(kind, name)

    def _with_view_columns(self, resource: Json) -> Json:
        if not (view := resource.get("view")):
            return resource
        if view.get("useLegacySql", True):
            raise ApiError(400, "The local stage does not run legacy SQL.", reason="invalidQuery")
        return resource | {"type": "VIEW", "schema": {"fields": self._view_fields(view.get("query", ""), self)}}

    def _insert_dataset(self, request: Request, project: str) -> Json:
        declared = request.json()
        name = declared.get("datasetReference", {}).get("datasetId", "")
        if not self.create_dataset(project, name, declared):
            raise ApiError(409, f"Already Exists: Dataset {project}:{name}")
        return self.dataset(project, name)

    def _list_datasets(self, request: Request, project: str) -> Json:
        return _page(request, "datasets", self._records.all(_DATASET_KIND, f"{project}."))

    def _patch_dataset(self, request: Request, project: str, name: str) -> Json:
        changes = request.json()
        with self.lock:
            dataset = _stamped(_patched(request, self.dataset(project, name), changes))
            self._records.put(_DATASET_KIND, f"{project}.{name}", dataset)
        return dataset

    def _insert(self, request: Request, *_names: str) -> Json:
        table = self.new(request.json())
        with self.lock:
            if self.find(table.id):
                raise ApiError(409, f"Already Exists: Table {table.resource['id']}")
            return self.save(table)

    def _list(self, request: Request, project: str, dataset: str) -> Json:
        self.dataset(project, dataset)
        resources = [stored["resource"] for stored in self._records.all(TABLE_KIND, f"{project}.{dataset}.")]
        return _page(request, "tables", [{key: one[key] for key in _LISTED if key in one} for one in resources])

    def _patch(self, request: Request, *names: str) -> Json:
        changes = request.json()
        with self.lock:
            old = self.get(".".join(names))
            resource = _patched(request, old.resource, changes)
            if "view" in changes:
                if "view" not in old.resource:
                    raise ApiError(400, f"Cannot make a view of the table {old.resource['id']}.")
                return self.save(Table(self._with_view_columns(resource)))
            new = replace(old, resource=_valid(resource))
            check_growth(old.fields, new.fields)
            if _partitioning(old.resource) != _partitioning(new.resource):
                raise ApiError(400, "Cannot change the partitioning of a table.")
            return self.save(new)

    def _delete(self, _request: Request, *names: str) -> Response:
        with self.lock:
            self.remove(self.get(".".join(names)).id)
        return Response(204)

    def _get_grants(self, _request: Request, *names: str) -> Json:
        return {"etag": "ACAB", "bindings": self._access(names).get("bindings", [])}

    def _set_grants(self, request: Request, *names: str) -> Json:
        self._change_access(names, {"bindings": request.json().get("policy", {}).get("bindings", [])})
        return self._get_grants(request, *names)

    def _list_row_policies(self, _request: Request, *names: str) -> Json:
        return {"rowAccessPolicies": self._access(names).get("rowAccessPolicies", [])}

    def _add_row_policy(self, request: Request, *names: str) -> Json:
        self._change_access(
            names, {"rowAccessPolicies": [*self._access(names).get("rowAccessPolicies", []), request.json()]}
        )
        return request.json()

    def _access(self, names: tuple[str, ...]) -> Json:
        return self._records.get(_ACCESS_KIND, self.get(".".join(names)).id) or {}

    def _change_access(self, names: tuple[str, ...], changes: Json) -> None:
        with self.lock:
            self._records.put(_ACCESS_KIND, ".".join(names), self._access(names) | changes)


def _valid(resource: Json) -> Json:
    fields = checked((resource.get("schema") or {}).get("fields", []))
    single = {field["name"].lower(): field["type"] for field in fields if field["mode"] != "REPEATED"}
    column = _partitioning(resource)[1]
    if column and single.get(column.lower()) not in ("TIMESTAMP", "DATE"):
        raise ApiError(400, f"The partitioning field {column} must be a top-level TIMESTAMP or DATE of the schema.")
    clustered = (resource.get("clustering") or {}).get("fields", [])
    if len(clustered) > 4 or any(single.get(name.lower()) in (None, "RECORD", "FLOAT", "BYTES") for name in clustered):
        raise ApiError(400, f"Cannot cluster by {clustered}: name up to four top-level columns that can be ordered.")
    return resource | {"schema": {"fields": fields}}


def _partitioning(resource: Json) -> tuple[str | None, str | None]:
    partitioning = resource.get("timePartitioning") or {}
    return partitioning.get("type"), partitioning.get("field")


def _patched(request: Request, resource: Json, changes: Json) -> Json:
    if request.headers.get("If-Match") not in (None, resource["etag"]):
        raise ApiError(412, "Precondition check failed.")
    if changes.get("labels"):
        labels = resource.get("labels", {}) | changes["labels"]
        changes = changes | {"labels": {key: value for key, value in labels.items() if value is not None}}
    fixed = {key: resource[key] for key in ("id", "tableReference", "datasetReference", "location") if key in resource}
    return {key: value for key, value in (resource | changes | fixed).items() if value is not None}


def _stamped(resource: Json) -> Json:
    return resource | {"etag": uuid.uuid4().hex, "lastModifiedTime": milliseconds()}


def _page(request: Request, key: str, items: list[Json]) -> Json:
    return paged(key, items, request.query.get("pageToken"), request.number("maxResults") or 50, lambda one: one["id"])
