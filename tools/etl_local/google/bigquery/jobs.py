"""BigQuery's jobs. Each runs inside its insert call, and is saved in one transaction with the table that it changes."""

import re
import shutil
import uuid
from collections import Counter
from pathlib import Path

from etl_local.google.biglake import catalog
from etl_local.google.biglake.files import current_files
from etl_local.google.bigquery.extract_jobs import extract
from etl_local.google.bigquery.load_jobs import copy, load, partitions_changed
from etl_local.google.bigquery.queries import Dropped, Rows, query, table_rows
from etl_local.google.bigquery.tables import PROJECTS, TABLE, Table, Tables, milliseconds
from etl_local.google.storage.objects import Objects
from etl_local.server.database import Records
from etl_local.server.duckdb_sandbox import file_list
from etl_local.server.faults import Faults
from etl_local.server.folder import PROJECT, REGION, cloud_folder
from etl_local.server.json_api import ApiError, Json, Request, Route

_KIND = "bigquery-job"
_BIGLAKE_TABLE = re.compile(rf"`{PROJECT}\.(?P<catalog>[\w-]+)\.(?P<table>\w+\.\w+)`")
_PAGE_ROWS = 10_000
_RESULTS_KEPT = 16


class Jobs:
    def __init__(self, stage: Path, records: Records, tables: Tables, objects: Objects, faults: Faults) -> None:
        self._stage = stage
        self._folder = cloud_folder(stage, "tables")
        self._records = records
        self._tables = tables
        self._objects = objects
        self._faults = faults
        self._results: dict[str, Rows] = {}
        self._tidied = False
        # By table. BigQuery allows 30,000 a day.
        self.partition_changes: Counter[str] = Counter()

    def routes(self) -> list[Route]:
        return [
            Route("bigquery.jobs.insert", "POST", f"{PROJECTS}/jobs", self._insert),
            Route("bigquery.jobs.get", "GET", f"{PROJECTS}/jobs/<job_id>", self._get),
            Route("bigquery.jobs.getQueryResults", "GET", f"{PROJECTS}/queries/<job_id>", self._get_results),
            Route("bigquery.tabledata.list", "GET", f"{TABLE}/data", self._list_rows),
        ]

    def _insert(self, request: Request, project: str) -> Json:
        declared = request.json()
        reference, config = declared.get("jobReference", {}), declared.get("configuration", {})
        job_id = reference.get("jobId") or uuid.uuid4().hex
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,1024}", job_id):
            raise ApiError(400, f"Invalid job ID {job_id!r}.")
        if len(config.keys() & {"load", "query", "copy", "extract"}) != 1 or config.get("dryRun"):
            raise ApiError(400, "The local stage runs only load, query, copy and extract jobs, and no dry runs.")
        for key, value in config.get("labels", {}).items():
            if not (re.fullmatch(r"[a-z][a-z0-9_-]{0,62}", key) and re.fullmatch(r"[a-z0-9_-]{0,63}", value)):
                raise ApiError(400, f"Label {key!r} with value {value!r} is not valid.")
        location = reference.get("location") or REGION
        job = {
            "kind": "bigquery#job",
            "id": f"{project}:{location}.{job_id}",
            "jobReference": {"projectId": project, "jobId": job_id, "location": location},
            "configuration": config,
            "statistics": {"creationTime": milliseconds(), "startTime": milliseconds()},
            "status": {"state": "RUNNING"},
        }
        with self._tables.lock:
            if self._records.get(_KIND, job["id"]):
                raise ApiError(409, f"Already Exists: Job {job['id']}")
            self._run(job)
        # As at Google, the outcome has to be asked for.
        return job

    def _run(self, job: Json) -> None:
        outcome: Table | Rows | Dropped | None = None
        status: Json = {"state": "DONE"}
        try:
            outcome, statistics = self._perform(job["configuration"])
        except ApiError as error:
            failure = {"reason": error.reason, "message": str(error)}
            statistics, status = {}, status | {"errorResult": failure, "errors": [failure]}
        statistics |= job["statistics"] | {"endTime": milliseconds()}
        with self._records.transaction():
            if isinstance(outcome, Table):
                self._tables.save(outcome)
            elif isinstance(outcome, Dropped):
                self._tables.remove(outcome.table_id)
            self._records.put(_KIND, job["id"], job | {"status": status, "statistics": statistics})
        if isinstance(outcome, Rows):
            self._results = dict([*self._results.items(), (job["id"], outcome)][-_RESULTS_KEPT:])

    def _perform(self, config: Json) -> tuple[Table | Rows | Dropped | None, Json]:
        if self._faults.bigquery_jobs_over_quota > 0:
            self._faults.bigquery_jobs_over_quota -= 1
            message = "Quota exceeded: Your table exceeded quota for imports or query appends per table."
            raise ApiError(403, message, reason="quotaExceeded")
        self._tidy()
        if "load" in config:
            table, statistics = load(config["load"], self._tables, self._objects, self._folder)
            most = self._faults.bigquery_rows_in_memory
            if most is not None and int(statistics["load"]["outputRows"]) > most:
                message = "Resources exceeded during query execution: Failed to read Parquet file: out of memory."
                raise ApiError(400, message, reason="resourcesExceeded")
            self.partition_changes[table.id] += partitions_changed(self._tables.find(table.id), table, self._folder)
            return table, statistics
        if "extract" in config:
            return None, extract(config["extract"], self._tables, self._objects, self._folder)
        if "copy" in config:
            return copy(config["copy"], self._tables)
        text = _BIGLAKE_TABLE.sub(self._biglake_rows, config["query"].get("query", ""))
        return query(config["query"] | {"query": text}, self._tables, self._folder)

    def _biglake_rows(self, name: re.Match[str]) -> str:
        """A subquery for an Iceberg table. Its files are copied, since a query can read only the tables' folder."""
        table = self._records.get(catalog.TABLE_KIND, name["table"])
        if not (table and table["metadata-location"].startswith(f"gs://{name['catalog']}/")):
            raise ApiError(404, f"Not found: Table {name[0]}")
        files = [Path(shutil.copy(path, self._folder)) for path in current_files(self._stage, table["metadata"])]
        return f"(FROM read_parquet({file_list(files)}, union_by_name = true))"

    def _tidy(self) -> None:
        """Deletes the files that no table lists. Only once per start, since a query may still be reading later ones."""
        if not self._tidied:
            self._folder.mkdir(exist_ok=True)
            listed = {name for table in self._tables.all() for name in table.files}
            for path in self._folder.iterdir():
                if path.name not in listed:
                    path.unlink()
            self._tidied = True

    def _get(self, request: Request, project: str, job_id: str) -> Json:
        # Only jobs in the US and EU multi-regions are found without their location.
        name = f"{project}:{request.query.get('location', 'US')}.{job_id}"
        with self._tables.lock:
            if job := self._records.get(_KIND, name):
                return job
        raise ApiError(404, f"Not found: Job {name}")

    def _get_results(self, request: Request, project: str, job_id: str) -> Json:
        job = self._get(request, project, job_id)
        if failure := job["status"].get("errorResult"):
            code = {"notFound": 404, "quotaExceeded": 403}.get(failure["reason"], 400)
            raise ApiError(code, failure["message"], reason=failure["reason"])
        answer = {"jobReference": job["jobReference"], "jobComplete": True}
        if changed := job["statistics"].get("query", {}).get("numDmlAffectedRows"):
            return answer | {"numDmlAffectedRows": changed}
        if job["statistics"].get("query", {}).get("statementType") != "SELECT":
            return answer
        if job["id"] not in self._results:
            raise ApiError(404, f"Not found: the results of job {job['id']} have expired.")
        return answer | _page(request, self._results[job["id"]])

    def _list_rows(self, request: Request, *names: str) -> Json:
        result = table_rows(self._tables.get(".".join(names)), self._folder)
        if selected := request.query.get("selectedFields"):
            places = [place for place, field in enumerate(result.fields) if field["name"] in selected.split(",")]
            rows = [{"f": [row["f"][place] for place in places]} for row in result.rows]
            result = Rows([result.fields[place] for place in places], rows)
        return _page(request, result)


def _page(request: Request, result: Rows) -> Json:
    start, size = request.number("pageToken") or request.number("startIndex") or 0, request.number("maxResults")
    end = start + (_PAGE_ROWS if size is None else size)
    page = {"schema": {"fields": result.fields}, "totalRows": str(len(result.rows))}
    more = {"pageToken": str(end)} if start < end < len(result.rows) else {}
    return page | more | ({"rows": result.rows[start:end]} if end > start else {})
