"""What the job needs from a table in BigQuery."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

from google.api_core.exceptions import Conflict, Forbidden, NotFound, PreconditionFailed

from etl_core.deadline import call_timeout
from etl_core.destinations.locations import BigQueryLocation
from etl_core.errors import UnavailableError
from etl_core.gcp.clients import Google, unavailable_on_error
from etl_core.state.partitions import LANDED_AT, Partitions
from etl_loader.destinations.bigquery.fields import merge_fields, tagged_columns, with_descriptions
from etl_loader.destinations.bigquery.statements import Fields, delete_statements, drop_statement
from etl_loader.destinations.protocol import QuotaError

_QUOTA_REASONS = ("quotaExceeded", "rateLimitExceeded")
_SCHEMA_RACES = 20
_LONGEST_POLL_SECONDS = 5


@dataclass(frozen=True)
class JobFailure:
    message: str
    quota: bool = False
    # BigQuery will not take these files, however often it is asked.
    invalid: bool = False
    # BigQuery ran out of memory for them. It may take fewer at a time.
    too_large: bool = False


@dataclass(frozen=True)
class JobResult:
    failure: JobFailure | None
    # False when the job had been started by someone else.
    new: bool


@dataclass(frozen=True)
class Layout:
    """BigQuery copies a table over another only if they agree in this."""

    partition_column: str | None
    partition_type: str | None = None
    clustering: tuple[str, ...] = ()


@dataclass(frozen=True)
class Protections:
    """The access rules that people have put on the table itself, and whether all of it is theirs."""

    tagged_columns: tuple[str, ...] = ()
    has_row_policies: bool = False
    has_grants: bool = False
    is_foreign: bool = False


class Table(Protocol):
    """Every method may raise UnavailableError, after which it may or may not have taken effect.

    One that takes a job id starts its job unless one has that id, and waits for its end.
    """

    def grow(self, schema: Fields, partition_column: str = LANDED_AT, is_late: Callable[[], bool] = bool) -> None:
        """Creates the table, or adds the fields that it lacks; unless `is_late`, asked after reading the table."""

    def load(self, job_id: str, uris: Sequence[str]) -> JobResult: ...

    def delete(self, load_ids: Sequence[str], partitions: Partitions) -> None: ...

    def keep_view(self, name: str, query: Callable[[Fields], str]) -> None:
        """Creates or updates a view beside the table, with the query for the fields that the table has by then."""

    def layout(self) -> Layout | None:
        """None when there is no such table."""

    def row_count(self) -> int: ...

    def protections(self) -> Protections: ...

    def take_descriptions(self, source: BigQueryLocation) -> None:
        """Those of that table, and of its columns that this one has too."""

    def copy_over(self, job_id: str, target: BigQueryLocation) -> JobResult:
        """Replaces the target's rows and columns at one stroke, or creates it."""

    def drop(self, job_id: str) -> JobResult: ...

    def discard(self) -> None:
        """Deletes the table if it exists, with nothing to stop a repeat."""


@contextmanager
def _calling(action: str) -> Iterator[None]:
    with unavailable_on_error(action):
        try:
            yield
        except Forbidden as error:
            if any(detail.get("reason") in _QUOTA_REASONS for detail in error.errors):
                raise QuotaError(f"{action} failed: {error.message}") from error
            raise


def _fields(table: Any) -> Fields:
    return [field.to_api_repr() for field in table.schema]


def _is_foreign(fields: Fields) -> bool:
    return not any(field["name"] == "_load_id" for field in fields)


def _despite_rivals(action: str, change: Callable[[], None]) -> None:
    with _calling(action):
        for _ in range(_SCHEMA_RACES):
            try:
                return change()
            except (Conflict, PreconditionFailed):
                continue  # Another batch changed it first.
    raise UnavailableError(f"{action} failed, because other batches kept changing it.")


class BigQueryTable:
    """The client library is imported on first use, since that takes a large part of a second."""

    def __init__(self, google: Google, location: BigQueryLocation, labels: Mapping[str, str] | None = None) -> None:
        self._labels = dict(labels or {})
        self._google = google
        self._dataset = location.dataset
        self._id = location.address()

    @cached_property
    def _client(self) -> Any:
        return self._google.bigquery()

    @cached_property
    def _region(self) -> str:
        """A job can be found again only with its location."""
        return str(self._client.get_dataset(self._dataset, timeout=call_timeout()).location)

    def grow(self, schema: Fields, partition_column: str = LANDED_AT, is_late: Callable[[], bool] = bool) -> None:
        _despite_rivals(f"Updating the schema of {self._id}", partial(self._grow, schema, partition_column, is_late))

    def keep_view(self, name: str, query: Callable[[Fields], str]) -> None:
        view_id = f"{self._id.rpartition('.')[0]}.{name}"
        _despite_rivals(f"Updating the view {view_id}", partial(self._keep_view, view_id, query))

    def load(self, job_id: str, uris: Sequence[str]) -> JobResult:
        from google.cloud.bigquery import LoadJobConfig, ParquetOptions

        config = LoadJobConfig(source_format="PARQUET", write_disposition="WRITE_APPEND", labels=self._labels)
        config.create_disposition = "CREATE_NEVER"
        # The first that holds the file's precision and scale is used, as for the table's column.
        config.decimal_target_types = ["NUMERIC", "BIGNUMERIC"]
        # Without this, every array gains `list` and `element` levels.
        config.parquet_options = ParquetOptions.from_api_repr({"enableListInference": True})
        return self._run(job_id, partial(self._client.load_table_from_uri, uris, self._id, job_id, job_config=config))

    def delete(self, load_ids: Sequence[str], partitions: Partitions) -> None:
        from google.cloud.bigquery import ArrayQueryParameter, QueryJobConfig

        config = QueryJobConfig(query_parameters=[ArrayQueryParameter("load_ids", "STRING", list(load_ids))])
        config.labels = self._labels
        with _calling(f"Deleting replaced rows from {self._id}"):
            if self._find(self._id) is None:
                return  # Only files without rows have been loaded.
            for statement in delete_statements(self._id, partitions):
                self._client.query(statement, config, location=self._region, timeout=call_timeout()).result()

    def layout(self) -> Layout | None:
        with _calling(f"Reading {self._id}"):
            if (table := self._find(self._id)) is None:
                return None
        by_time, clustering = table.time_partitioning, tuple(table.clustering_fields or ())
        return Layout(by_time and by_time.field, by_time and by_time.type_, clustering)

    def row_count(self) -> int:
        with _calling(f"Reading {self._id}"):
            table = self._find(self._id)
        return 0 if table is None else int(table.num_rows)

    def protections(self) -> Protections:
        with _calling(f"Reading the access rules of {self._id}"):
            if (table := self._find(self._id)) is None:
                return Protections()
            grants = self._client.get_iam_policy(table, timeout=call_timeout()).bindings
            # The client has no method for this call.
            path = f"{table.path}/rowAccessPolicies"
            policies = self._client._connection.api_request("GET", path, timeout=call_timeout())
        fields, has_row_policies = _fields(table), bool(policies.get("rowAccessPolicies"))
        return Protections(tuple(tagged_columns(fields)), has_row_policies, bool(grants), _is_foreign(fields))

    def take_descriptions(self, source: BigQueryLocation) -> None:
        with _calling(f"Describing {self._id}"):
            table, described = self._find(self._id), self._find(source.address())
            if table is not None and described is not None:
                table.schema = with_descriptions(_fields(table), _fields(described))
                table.description = described.description
                self._client.update_table(table, ["schema", "description"], timeout=call_timeout())

    def copy_over(self, job_id: str, target: BigQueryLocation) -> JobResult:
        from google.cloud.bigquery import CopyJobConfig

        config = CopyJobConfig(write_disposition="WRITE_TRUNCATE", labels=self._labels)
        copy = partial(self._client.copy_table, self._id, target.address(), job_id=job_id, job_config=config)
        return self._run(job_id, copy)

    def drop(self, job_id: str) -> JobResult:
        from google.cloud.bigquery import QueryJobConfig

        statement, config = drop_statement(self._id), QueryJobConfig(labels=self._labels)
        return self._run(job_id, partial(self._client.query, statement, config, job_id=job_id, job_retry=None))

    def discard(self) -> None:
        with _calling(f"Deleting {self._id}"):
            self._client.delete_table(self._id, not_found_ok=True, timeout=call_timeout())

    def _run(self, job_id: str, start: Callable[..., Any]) -> JobResult:
        with _calling(f"Running BigQuery job {job_id}"):
            call = {"location": self._region, "timeout": call_timeout()}
            try:
                job, new = self._client.get_job(job_id, **call), False
            except NotFound:
                try:
                    job, new = start(**call), True
                except Conflict:
                    job, new = self._client.get_job(job_id, **call), False
            pause = 0.1
            while job.state != "DONE":
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_POLL_SECONDS)
                job.reload(timeout=call_timeout())
        if error := job.error_result:
            reason = error.get("reason")
            failure = JobFailure(
                error.get("message", ""),
                quota=reason in _QUOTA_REASONS,
                invalid=reason == "invalid",
                too_large=reason == "resourcesExceeded",
            )
            return JobResult(failure, new)
        return JobResult(None, new)

    def _find(self, table_id: str) -> Any:
        try:
            return self._client.get_table(table_id, timeout=call_timeout())
        except NotFound:
            return None

    def _keep_view(self, view_id: str, query: Callable[[Fields], str]) -> None:
        from google.cloud.bigquery import Table

        # The view is read first: if a rival changes it for fields that this call has not seen, its etag is stale.
        view = self._find(view_id)
        if (table := self._find(self._id)) is None:
            return
        if view is not None and view.table_type != "VIEW":
            raise UnavailableError(f"{view_id} is a table, and the feed's view needs that name. Rename the table.")
        if view is not None and self._id not in view.view_query:
            raise UnavailableError(f"{view_id} is someone else's view, and the feed's needs that name. Rename it.")
        wanted = query(_fields(table))
        if view is None:
            view = Table(view_id)
            view.view_query = wanted
            self._client.create_table(view, timeout=call_timeout())
        elif view.view_query != wanted:
            view.view_query = wanted
            self._client.update_table(view, ["view_query"], timeout=call_timeout())

    def _grow(self, schema: Fields, partition_column: str, is_late: Callable[[], bool]) -> None:
        from google.cloud.bigquery import SchemaField, Table, TimePartitioning

        if (table := self._find(self._id)) is None:
            table = Table(self._id, [SchemaField.from_api_repr(field) for field in schema])
            table.time_partitioning = TimePartitioning("DAY", partition_column)
            # Replacing a file's rows then reads little more than those rows.
            table.clustering_fields = ["_load_id"]
            table.labels = self._labels
            if not is_late():
                self._client.create_table(table, timeout=call_timeout())
            return
        existing = _fields(table)
        if _is_foreign(existing):
            raise UnavailableError(f"{self._id} is someone else's table: it has no _load_id. Rename it, or the feed.")
        if (merged := merge_fields(existing, schema)) != existing and not is_late():
            table.schema = [SchemaField.from_api_repr(field) for field in merged]
            # The client sends the table's etag, so a rival's new fields are never overwritten.
            self._client.update_table(table, ["schema"], timeout=call_timeout())
