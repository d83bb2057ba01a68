"""Retention (`keep`): requests each day's expiry task, and counts the rows of a load that have expired."""

from datetime import UTC, date
from typing import Literal

from etl_core.config.feed import Feed
from etl_core.config.stage import Stage
from etl_core.model.history import Entry
from etl_core.model.loads import digest
from etl_core.model.tasks import Task
from etl_core.state.bucket import Bucket
from etl_core.state.ledger import Ledger
from etl_core.state.partitions import landing_day, partitions_of


def request_expiries(stage: Stage, ledger: Ledger) -> None:
    """Asks for the expiries that are due. Each has the same id whoever asks, so it runs once."""
    now, tasks = ledger.clock.now(), ledger.tasks
    for feed in stage.feeds.values():
        if first_day := feed.first_kept_day(now):
            # A rebuild may swap in rows that have expired since it read them.
            version = tasks.recent().versions.get(feed.table_id)
            task_id = f"{now.astimezone(UTC):%Y%m%d}_000000_{digest(feed.table_id, str(first_day), version)[:8]}"
            if not tasks.outcome(task_id) and not tasks.requested(task_id):
                tasks.request(Task(task_id, "expire", now, feed))


def expired_part(loaded: Entry, state: Bucket, feed: Feed, first_day: date) -> Literal["all", "some", "none"]:
    """How many of a load's rows are from before that day."""
    load = loaded.load
    if not loaded.counts.rows:
        return "all" if loaded.counts.expired else "none"
    days = partitions_of(load, state).days if feed.partition_by else ()
    are_old = [(day or landing_day(load)) < first_day.isoformat() for day in days or [None]]
    return "all" if all(are_old) else "some" if any(are_old) else "none"
