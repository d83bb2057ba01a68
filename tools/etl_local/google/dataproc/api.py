"""Dataproc's batches API, and the quotas that Compute Engine reports for them."""

import time
import uuid
from functools import partial

from etl_local.google.dataproc import limits
from etl_local.google.dataproc.batches import Batches
from etl_local.google.dataproc.limits import FINAL, checked_batch, parse_filter
from etl_local.server.database import Records
from etl_local.server.faults import Faults
from etl_local.server.json_api import ApiError, Json, Request, Route, paged, timestamp

_TYPES = "type.googleapis.com/google.cloud.dataproc.v1"
_FAILURE_CODES = {"CANCELLED": 1, "FAILED": 10}


class Dataproc:
    def __init__(self, batches: Batches, records: Records, faults: Faults) -> None:
        self._batches = batches
        self._records = records
        self._faults = faults

    def routes(self) -> list[Route]:
        batches = '/v1/<resource("projects/*/locations/*"):parent>/batches'
        operation = '/v1/<resource("projects/*/regions/*/operations/*"):name>'
        project = "/compute/v1/projects/<project>"
        return [
            Route("dataproc.batches.create", "POST", batches, self._create),
            Route("dataproc.batches.list", "GET", batches, self._list),
            Route("dataproc.batches.get", "GET", f"{batches}/<batch_id>", self._get),
            Route("dataproc.batches.delete", "DELETE", f"{batches}/<batch_id>", self._delete),
            Route("dataproc.operations.get", "GET", operation, self._get_operation),
            Route("dataproc.operations.cancel", "POST", f"{operation}:cancel", self._cancel),
            Route("compute.projects.get", "GET", project, partial(self._quotas, limits.GLOBAL)),
            Route("compute.regions.get", "GET", f"{project}/regions/<region>", partial(self._quotas, limits.REGIONAL)),
        ]

    def _quotas(self, metrics: tuple[str, ...], _request: Request, *_names: str) -> Json:
        return limits.report(metrics, self._batches.resources(only_unfinished=True), self._faults.quotas)

    def _create(self, request: Request, parent: str) -> Json:
        unique = str(uuid.uuid4())
        batch_id, request_id = request.query.get("batchId", unique), request.query.get("requestId", "")
        batch = checked_batch(request.json(), batch_id, request_id)
        name = f"{parent}/batches/{batch_id}"
        with self._records.lock:
            if first := self._records.get("batch-request", request_id):
                return first
            if self._batches.find(batch_id):
                raise ApiError(409, f"Already exists: Failed to create batch: Batch {name}")
            operation = f"{parent.replace('/locations/', '/regions/')}/operations/{unique}"
            batch |= {"name": name, "uuid": unique, "createTime": timestamp(), "operation": operation}
            self._batches.add(batch_id, batch)
            if request_id:
                self._records.put("batch-request", request_id, _operation(batch))
        return _operation(batch)

    def _get(self, _request: Request, parent: str, batch_id: str) -> Json:
        batch = self._batches.find(batch_id)
        if batch is None or not batch["name"].startswith(f"{parent}/"):
            raise ApiError(404, f"Not found: Batch {parent}/batches/{batch_id}")
        return batch

    def _list(self, request: Request, parent: str) -> Json:
        passes, only_unfinished = parse_filter(request.query.get("filter", ""))
        order = request.query.get("orderBy")
        if order not in (None, "create_time desc"):
            raise ApiError(400, f"Batches cannot be ordered by {order!r}.")
        lag = self._faults.listing_lag_seconds
        batches = self._batches.resources(only_unfinished=only_unfinished and not lag)
        if lag:
            moment = timestamp(int(max(0, time.time() - lag) * 1e6))
            batches = [_as_of(batch, moment) for batch in batches if batch["createTime"] <= moment]
        found = [batch for batch in batches if batch["name"].startswith(f"{parent}/") and passes(batch)]
        size = min(request.number("pageSize") or 20, 1000)
        return paged("batches", found, request.query.get("pageToken"), size, _newest_first if order else _by_name)

    def _delete(self, request: Request, parent: str, batch_id: str) -> Json:
        if self._get(request, parent, batch_id)["state"] not in FINAL:
            raise ApiError(400, f"Cannot delete batch {batch_id} before it ends.", status="FAILED_PRECONDITION")
        self._batches.vanish(batch_id)
        return {}

    def _get_operation(self, _request: Request, name: str) -> Json:
        return _operation(self._batch_of(name))

    def _cancel(self, _request: Request, name: str) -> Json:
        self._batches.end(self._batch_of(name)["name"].rpartition("/")[2], "CANCELLED")
        return {}

    def _batch_of(self, operation: str) -> Json:
        for batch in self._batches.resources():
            if batch["operation"] == operation:
                return batch
        raise ApiError(404, f"Not found: Operation {operation}")


def _operation(batch: Json) -> Json:
    about = {"batch": batch["name"], "batchUuid": batch["uuid"], "createTime": batch["createTime"]}
    operation = {"name": batch["operation"], "metadata": {"@type": f"{_TYPES}.BatchOperationMetadata", **about}}
    state = batch.get("state")
    if state == "SUCCEEDED":
        return operation | {"done": True, "response": {"@type": f"{_TYPES}.Batch", **batch}}
    if state in _FAILURE_CODES:
        return operation | {"done": True, "error": {"code": _FAILURE_CODES[state], "message": batch["stateMessage"]}}
    return operation


def _as_of(batch: Json, moment: str) -> Json:
    if batch["stateTime"] <= moment:
        return batch
    then = [step for step in batch["stateHistory"] if step["stateStartTime"] <= moment][-1]
    return batch | {"state": then["state"], "stateTime": then["stateStartTime"], "stateMessage": ""}


def _by_name(batch: Json) -> str:
    return str(batch["name"])


def _newest_first(batch: Json) -> str:
    return str(batch["createTime"]).translate(str.maketrans("0123456789", "9876543210")) + _by_name(batch)
