"""Waiting for a BigQuery job, and what its failure or a refused call means."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from google.api_core.exceptions import Forbidden
from tenacity import Retrying, retry_if_result, wait_exponential

from etl_core.deadline import call_timeout
from etl_core.gcp.clients import unavailable_on_error
from etl_loader.destinations.protocol import QuotaError

_QUOTA_REASONS = ("quotaExceeded", "rateLimitExceeded")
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
    # The SQL of a query job.
    query: str | None = None


@contextmanager
def calling(action: str) -> Iterator[None]:
    """Turns the client's errors into QuotaError or UnavailableError."""
    with unavailable_on_error(action):
        try:
            yield
        except Forbidden as error:
            if any(detail.get("reason") in _QUOTA_REASONS for detail in error.errors):
                raise QuotaError(f"{action} failed: {error.message}") from error
            raise


def wait_for(job: Any) -> JobFailure | None:
    """Waits until the job has ended, and returns its failure, if any."""

    def is_running() -> bool:
        if job.state != "DONE":
            job.reload(timeout=call_timeout())
        return bool(job.state != "DONE")

    Retrying(retry=retry_if_result(bool), wait=wait_exponential(0.1, _LONGEST_POLL_SECONDS))(is_running)
    if not (error := job.error_result):
        return None
    reason = error.get("reason")
    return JobFailure(
        error.get("message", ""),
        quota=reason in _QUOTA_REASONS,
        invalid=reason == "invalid",
        too_large=reason == "resourcesExceeded",
    )
