"""What Dataproc accepts in a batch and in a list filter, and the Compute Engine quotas that batches use."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from etl_local.server.json_api import ApiError, Json

UNFINISHED = ("PENDING", "RUNNING", "CANCELLING")
FINAL = ("CANCELLED", "SUCCEEDED", "FAILED")

_RUNTIMES = ("1.2", "2.2", "2.3", "3.0")
_CORES = ("4", "8", "16")
_EXECUTORS = tuple(map(str, range(2, 2001)))
_LIMITED = {
    "spark.driver.cores": _CORES,
    "spark.executor.cores": _CORES,
    "spark.executor.instances": _EXECUTORS,
    "spark.dynamicAllocation.initialExecutors": _EXECUTORS,
    "spark.dynamicAllocation.minExecutors": _EXECUTORS,
    "spark.dynamicAllocation.maxExecutors": _EXECUTORS,
}
_UNSUPPORTED = ("spark.master", "spark.submit.deployMode", "spark.yarn.", "spark.shuffle.service.")
_REGISTRIES = r"([a-z0-9-]+-docker\.pkg\.dev|([a-z]+\.)?gcr\.io)/\S+"
_KEY = r"projects/[^/]+/locations/[^/]+/keyRings/[^/]+/cryptoKeys/[^/]+"
_CLAUSE = re.compile(r'(batch_id|batch_uuid|state|create_time|labels\.[\w-]+) *(=|!=|<|>) *("[^"]*"|[\w-]+)')


def load_types() -> None:
    """Imports Dataproc's message types ahead of their first use, since that takes half a second."""
    import google.cloud.dataproc_v1  # noqa: F401


def checked_batch(body: Json, batch_id: str, request_id: str) -> Json:
    """The batch as the API would return it. Raises if Dataproc would refuse it."""
    from google.cloud.dataproc_v1 import Batch
    from google.protobuf.json_format import MessageToDict, ParseError

    try:
        batch: Json = MessageToDict(Batch.pb(Batch.from_json(json.dumps(body))))
    except ParseError as error:
        raise ApiError(400, f"Invalid JSON payload received. {error}") from None
    _require(re.fullmatch(r"[a-z0-9][a-z0-9-]{2,61}[a-z0-9]", batch_id), f"Batch ID {batch_id!r} is not valid.")
    _require(re.fullmatch(r"[A-Za-z0-9_-]{0,40}", request_id), f"Request ID {request_id!r} is not valid.")
    labels = batch.get("labels", {})
    _require(len(labels) <= 32, "A batch can have at most 32 labels.")
    for key, value in labels.items():
        valid = re.fullmatch(r"[a-z][a-z0-9_-]{0,62}", key) and re.fullmatch(r"[a-z0-9_-]{0,63}", value)
        _require(valid, f"Label {key!r} with value {value!r} is not valid.")
    job = batch.get("pysparkBatch", {})
    _require(job.get("mainPythonFileUri", "").endswith(".py"), "pyspark_batch.main_python_file_uri must be a .py file.")
    for uri in job.get("pythonFileUris", []):
        _require(uri.endswith((".py", ".egg", ".zip")), f"Python file {uri!r} must be a .py, .egg or .zip file.")
    _check_runtime(batch.get("runtimeConfig", {}))
    execution = batch.get("environmentConfig", {}).get("executionConfig", {})
    _check_execution(execution)
    if batch.get("runtimeConfig", {}).get("version") == "3.0":
        _check_runtime_3(execution)
    return batch


def _check_runtime(runtime: Json) -> None:
    _require(runtime.get("version", "2.2") in _RUNTIMES, f"The runtime version must be one of {', '.join(_RUNTIMES)}.")
    properties = runtime.get("properties", {})
    for key, value in properties.items():
        supported = key.startswith(("spark.", "dataproc.")) and not key.startswith(_UNSUPPORTED)
        _require(supported, f"Attempted to set unsupported properties: [{key}]")
        _require(value in _LIMITED.get(key, (value,)), f"Invalid value {value!r} for property {key}.")
        if key.endswith(".disk.size"):
            _require(gibibytes(value) >= 250, f"{key} must be a size of at least 250g, not {value!r}.")
    if image := runtime.get("containerImage"):
        _require(re.fullmatch(_REGISTRIES, image), f"Container image {image!r} is not in Artifact Registry.")
    first = int(properties.get("spark.executor.instances", 2))
    most = int(properties.get("spark.dynamicAllocation.maxExecutors", 1000))
    fixed = properties.get("spark.dynamicAllocation.enabled") == "false"
    _require(fixed or first <= most, "spark.executor.instances is above spark.dynamicAllocation.maxExecutors.")


def _check_execution(execution: Json) -> None:
    seconds = float(execution.get("ttl", "600s").removesuffix("s"))
    _require(600 <= seconds <= 14 * 86400, "The ttl must be between 10 minutes and 14 days.")
    _require("idleTtl" not in execution, "A batch cannot have an idle_ttl.")
    _require("/" not in execution.get("stagingBucket", ""), "staging_bucket must be a bucket's name, not a URI.")
    _require("kmsKey" not in execution or re.fullmatch(_KEY, execution["kmsKey"]), "kms_key is not a key's name.")


def _check_runtime_3(execution: Json) -> None:
    _require("stagingBucket" not in execution, "Runtime 3.0 does not use a staging_bucket.")
    signs_in_as = execution.get("authenticationConfig", {}).get("userWorkloadAuthenticationType")
    _require(
        "serviceAccount" not in execution or signs_in_as == "SERVICE_ACCOUNT",
        "Runtime 3.0 runs as the end user, unless user_workload_authentication_type is SERVICE_ACCOUNT.",
    )


def _require(holds: object, message: str) -> None:
    if not holds:
        raise ApiError(400, message)


@dataclass(frozen=True)
class _Clause:
    field: str
    operator: str
    value: str

    def holds(self, batch: Json) -> bool:
        if self.field == "create_time":
            later = datetime.fromisoformat(batch["createTime"]) > datetime.fromisoformat(self.value)
            return later == (self.operator == ">")
        known = {"batch_id": batch["name"].rpartition("/")[2], "batch_uuid": batch["uuid"], "state": batch["state"]}
        found = known.get(self.field) or batch.get("labels", {}).get(self.field.removeprefix("labels."))
        return bool(found == self.value) == (self.operator == "=")

    def needs_unfinished(self) -> bool:
        return (self.field, self.operator) == ("state", "=") and self.value in UNFINISHED


def parse_filter(text: str) -> tuple[Callable[[Json], bool], bool]:
    """A list filter as a predicate, and whether only unfinished batches can match. OR binds tighter than AND."""
    terms = [term.strip() for term in text.split(" AND ")] if text.strip() else []
    bare = [term[1:-1] if term.startswith("(") and term.endswith(")") else term for term in terms]
    groups = [[_clause(part.strip()) for part in term.split(" OR ")] for term in bare]
    only_unfinished = any(all(clause.needs_unfinished() for clause in group) for group in groups)
    return lambda batch: all(any(clause.holds(batch) for clause in group) for group in groups), only_unfinished


def _clause(text: str) -> _Clause:
    match = _CLAUSE.fullmatch(text)
    if not match or (match[1] == "create_time") != (match[2] in "<>"):
        raise ApiError(400, f"Invalid filter: {text!r}")
    clause = _Clause(match[1], match[2], match[3].strip('"'))
    _require(clause.field != "state" or clause.value in UNFINISHED + FINAL, f"Invalid state in filter: {text!r}")
    if clause.field == "create_time":
        _require(re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)", clause.value), f"Invalid time: {text!r}")
    return clause


REGIONAL = ("CPUS", "DISKS_TOTAL_GB")
GLOBAL = ("CPUS_ALL_REGIONS",)

_AMPLE = 10**9
_DEFAULT_GIB_PER_CORE = 100


def usage(batches: Iterable[Json]) -> Counter[str]:
    used: Counter[str] = Counter()
    for batch in batches:
        properties = batch.get("runtimeConfig", {}).get("properties", {})
        for node, count in (("driver", 1), ("executor", int(properties.get("spark.executor.instances", 2)))):
            cores = int(properties.get(f"spark.{node}.cores", 4))
            size = properties.get(f"spark.dataproc.{node}.disk.size")
            disk = gibibytes(size) if size else cores * _DEFAULT_GIB_PER_CORE
            used.update(CPUS=count * cores, CPUS_ALL_REGIONS=count * cores, DISKS_TOTAL_GB=count * disk)
    return used


def gibibytes(size: str) -> int:
    """A size such as 250g in GiB, or 0 if the text is not a size."""
    number, unit = size[:-1], size[-1:].lower()
    return int(int(number) * {"k": 2**-20, "m": 2**-10, "g": 1, "t": 2**10}.get(unit, 0)) if number.isdecimal() else 0


def shortfall(batch: Json, alive: Iterable[Json], limits: Mapping[str, int]) -> str | None:
    """Dataproc's failure message if the batch exceeds a quota, or else None."""
    wanted, used = usage([batch]), usage(alive)
    for metric, limit in limits.items():
        if wanted[metric] > (free := limit - used[metric]):
            return f"Insufficient '{metric}' quota. Requested {wanted[metric]:.1f}, available {free:.1f}."
    return None


def report(metrics: Iterable[str], alive: Iterable[Json], limits: Mapping[str, int]) -> Json:
    used = usage(alive)
    return {"quotas": [{"metric": name, "limit": limits.get(name, _AMPLE), "usage": used[name]} for name in metrics]}
