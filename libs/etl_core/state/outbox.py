"""Lineage and messages that have still to be delivered. Each receiver has its own folder, so none waits for another."""

from dataclasses import dataclass
from datetime import UTC, datetime

from etl_core import objects
from etl_core.config.feed import DestinationName
from etl_core.config.lineage import Receiver
from etl_core.model.history import Entry
from etl_core.model.loads import Load, digest
from etl_core.model.tasks import TaskOutcome
from etl_core.state.bucket import Stored
from etl_core.state.documents import decode

OUTBOX = objects.LINEAGE.prefix()
MESSAGES = objects.MESSAGES.prefix()


@dataclass(frozen=True)
class Announcement:
    """A lineage event that is still to be sent. The load's manifest holds the rest of it."""

    receiver: Receiver
    load: Load
    started_at: datetime
    batch_id: str | None
    # Outranks the manifest, which does not know when BigQuery has refused its rows.
    error: str | None = None

    @property
    def name(self) -> str:
        return objects.LINEAGE.name(self.receiver, self.load.id)


@dataclass(frozen=True)
class Announcements:
    """Announcements for one receiver, of loads that shared a commit."""

    items: tuple[Announcement, ...]

    @property
    def name(self) -> str:
        return objects.LINEAGE_PAGE.name(self.items[0].receiver, digest([item.load.id for item in self.items]))


@dataclass(frozen=True)
class RefreshAnnouncement:
    """The lineage event of a stored current table's refresh, which is still to be sent."""

    task_id: str
    feed: str
    destination: DestinationName
    at: datetime


def announcements_in(stored: Stored) -> tuple[Announcement, ...]:
    if stored.name.endswith(".page"):
        return decode(Announcements, stored.text, stored.name).items
    return (decode(Announcement, stored.text, stored.name),)


@dataclass(frozen=True)
class EndedTask:
    id: str
    kind: str
    at: datetime
    outcome: TaskOutcome
    feeds: tuple[str, ...]
    # The first of the names that an unload was given.
    files: tuple[str, ...] = ()


@dataclass(frozen=True)
class Endings:
    """Ended loads and tasks whose Pub/Sub messages are sent in one request."""

    loads: tuple[Entry, ...] = ()
    tasks: tuple[EndedTask, ...] = ()

    @property
    def name(self) -> str:
        """The object's name, which sorts oldest first."""
        first = min([last.at for last in self.loads] + [task.at for task in self.tasks])
        ids = digest([last.load.id for last in self.loads], [task.id for task in self.tasks])
        return objects.MESSAGES.name(f"{first.astimezone(UTC):%Y%m%dT%H%M%S%f}", ids)
