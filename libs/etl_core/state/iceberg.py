"""What the trigger knows of Iceberg tables without asking their catalog: due maintenance, and folders."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from etl_core import objects
from etl_core.clock import WRITE_INTERVAL
from etl_core.state.bucket import ABSENT, Bucket
from etl_core.state.documents import decode, encode, skipping_unreadable

_MOST_AT_ONCE = 1000


@dataclass(frozen=True)
class MaintenanceRequest:
    feed: str
    due_at: datetime


@dataclass(frozen=True)
class MaintenanceSchedule:
    """A commit leaves a request, and the sweep queues it once it is due. An idle sweep pays for one listing."""

    state: Bucket

    def add(self, feed: str, due_at: datetime) -> None:
        name = objects.ICEBERG_MAINTENANCE.name(f"{due_at.astimezone(UTC):%Y%m%dT%H%M%S}", feed)
        self.state.write(name, encode(MaintenanceRequest(feed, due_at)))

    def due(self, now: datetime) -> Iterator[tuple[str, MaintenanceRequest]]:
        """The requests that are due, each with the name of its object, for the caller to delete."""
        for stored in self.state.documents(objects.ICEBERG_MAINTENANCE.prefix(), limit=_MOST_AT_ONCE):
            with skipping_unreadable():
                request = decode(MaintenanceRequest, stored.text, stored.name)
                if max(request.due_at, stored.written_at + WRITE_INTERVAL) <= now:
                    yield stored.name, request


@dataclass(frozen=True)
class TableFolder:
    """Where the catalog has put a table's files. Lineage names the table by it."""

    uri: str


def table_folder(state: Bucket, table: str) -> str | None:
    stored = state.read(objects.ICEBERG_FOLDER.name(table))
    return decode(TableFolder, stored.text, stored.name).uri if stored else None


def record_table_folder(state: Bucket, table: str, uri: str) -> None:
    stored, text = state.read(objects.ICEBERG_FOLDER.name(table)), encode(TableFolder(uri))
    if not stored or stored.text != text:
        state.write(objects.ICEBERG_FOLDER.name(table), text, replacing=stored.generation if stored else ABSENT)
