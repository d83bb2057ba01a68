"""Switches that make the local services fail the ways Google's do."""

import threading
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase

CPU_QUOTA_MESSAGE = "Insufficient 'CPUS' quota. Requested 12.0, available 0.0."


@dataclass
class Failure:
    method: str
    status: int
    message: str
    reason: str | None
    times: int | None
    after: bool


@dataclass
class Faults:
    # New batches stay PENDING and start no Spark, until `cloud.batches.release` or `.end`.
    hold_batches: bool = False
    # Listings of batches show how things stood this many seconds ago.
    listing_lag_seconds: float = 0
    # Compute Engine's limits, such as {"CPUS": 24}. A batch that they have no room for is accepted, and fails.
    quotas: dict[str, int] = field(default_factory=dict)
    batch_environment: dict[str, str] = field(default_factory=dict)
    spark_master: str | None = None
    # A second write to one object within a second gets a 429.
    throttle_object_writes: bool = False
    # As under a customer-managed key, listings of objects have no checksums.
    omit_listed_checksums: bool = False
    # This many of the next BigQuery jobs are accepted and then fail with quotaExceeded.
    bigquery_jobs_over_quota: int = 0
    # A BigQuery load job whose files hold more rows than this fails with resourcesExceeded.
    bigquery_rows_in_memory: int | None = None
    # Eventarc forgets each event, or delivers it this many times more.
    drop_events: bool = False
    repeat_events: int = 0
    pause_scheduler: bool = False

    def __post_init__(self) -> None:
        self._failures: list[Failure] = []
        self._lock = threading.Lock()

    def fail(
        self,
        method: str,
        status: int,
        *,
        times: int | None = 1,
        after: bool = False,
        message: str = "The service failed on request.",
        reason: str | None = None,
    ) -> None:
        """Fails calls whose name matches `method`, such as dataproc.batches.create or storage.*.

        `times=None` lasts until `clear`. With `after`, the call takes effect and only its answer is lost.
        """
        with self._lock:
            self._failures.append(Failure(method, status, message, reason, times, after))

    def disable_data_lineage(self) -> None:
        message = "Data Lineage API has not been used in this project before or it is disabled."
        self.fail("datalineage.*", 403, times=None, message=message, reason="SERVICE_DISABLED")

    def deny_data_lineage(self, permission: str = "datalineage.locations.searchLinks") -> None:
        message = f"Permission '{permission}' denied on resource (or it may not exist)."
        self.fail("datalineage.*", 403, times=None, message=message, reason="IAM_PERMISSION_DENIED")

    def clear(self) -> None:
        """Resets every switch, and forgets the failures set by `fail`."""
        fresh = Faults()
        with self._lock:
            self._failures.clear()
            for switch in fields(self):
                setattr(self, switch.name, getattr(fresh, switch.name))

    def take_failure(self, method: str) -> Failure | None:
        """The failure that `fail` has set for this call, if any. Each use counts against its `times`."""
        with self._lock:
            for failure in self._failures:
                if failure.times != 0 and fnmatchcase(method, failure.method):
                    if failure.times is not None:
                        failure.times -= 1
                    return failure
        return None
