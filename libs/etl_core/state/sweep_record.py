"""What the last sweep saw, and how far it has come in comparing the raw bucket with the ledger."""

from dataclasses import dataclass, field
from datetime import datetime

from etl_core import objects
from etl_core.errors import FormatError
from etl_core.model.snapshots import DeliveredFile
from etl_core.state.bucket import Bucket, NameRange
from etl_core.state.documents import decode

SWEEP_RECORD = objects.SWEEP.name()


@dataclass(frozen=True)
class Scan:
    """One pass over the raw bucket, which may take many sweeps."""

    started_at: datetime
    # Objects that landed before this were covered by an earlier pass, or are older than the stage.
    since: datetime
    # Every name before this one is done; None once the pass is over.
    cursor: str | None = ""
    # What is left of the pass.
    ranges: tuple[NameRange, ...] = ()
    # Names that divide the bucket into the next pass's ranges.
    boundaries: tuple[str, ...] = ()


@dataclass(frozen=True)
class Indexing:
    """The copying of earlier loads from the journals into the index of ended loads."""

    not_before: datetime
    # The first object of the ledger that is not done; None once all are.
    cursor: str | None


@dataclass(frozen=True)
class Landings:
    """When each feed's newest file landed, as far as the sweep has read the index of ended loads."""

    latest: dict[str, datetime] = field(default_factory=dict)
    cursor: str = ""


@dataclass(frozen=True)
class Deliveries:
    """The files of each snapshot feed's last deliveries, as far as the sweep has read the index of ended loads."""

    # By feed, then by load id.
    files: dict[str, dict[str, DeliveredFile]] = field(default_factory=dict)
    # By feed, what has been logged about its newest delivery.
    reported: dict[str, str] = field(default_factory=dict)
    cursor: str = ""


@dataclass(frozen=True)
class SweepRecord:
    at: datetime
    queued: int = 0
    running: int = 0
    oldest_queued_seconds: int = 0
    problems: tuple[str, ...] = ()
    scan: Scan | None = None
    # How many objects it passed over. The first of them are named in `problems`.
    unreadable: int = 0
    indexing: Indexing | None = None
    landings: Landings = field(default_factory=Landings)
    deliveries: Deliveries = field(default_factory=Deliveries)
    # When a release with an older format last swept.
    older_release_at: datetime | None = None


def last_sweep(state: Bucket) -> SweepRecord | None:
    stored = state.read(SWEEP_RECORD)
    return decode(SweepRecord, stored.text, stored.name) if stored else None


def last_problems(state: Bucket) -> tuple[str, ...]:
    try:
        record = last_sweep(state)
    except FormatError as error:
        return (str(error),)
    return record.problems if record else ()
