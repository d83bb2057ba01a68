"""The extra steps for dropping a removed feed's table, which a scratch feed's does not need."""

from collections.abc import Sequence
from dataclasses import replace

from etl_core import objects
from etl_core.config.feed import Feed
from etl_core.errors import UnavailableError
from etl_core.model.history import Entry
from etl_core.model.unloads import drop_entries
from etl_core.state.activity import Activity, EndedIndex
from etl_core.state.bucket import delete_prefix
from etl_core.state.ledger import Ledger
from etl_loader.destinations.bigquery.destination import BigQueryDestination
from etl_loader.destinations.parquet import ParquetDestination
from etl_loader.keys.view import view_name
from etl_loader.run import JobRun


def names_sent(ledger: Ledger, feed: Feed) -> list[str]:
    """The names of the files that were ever queued for the feed's table."""
    activity = Activity(ledger)
    activity.refresh()
    loads = [*(entry.load for entry in activity.ended.values()), *(ticket.load for ticket in activity.waiting)]
    return sorted({load.file.name for load in loads if load.table_id == feed.table_id})


def unload_all(ledger: Ledger, feed: Feed, names: Sequence[str], task_id: str) -> tuple[str, ...]:
    """Records that the feed's table has no rows of these names any more. Returns the ids of the loads that had."""

    def mark(name: str) -> list[Entry]:
        # In this order: if the journal grows between the two, its position is taken and no mark is written.
        journal, history = ledger.journal(name), ledger.history(name)
        marks = drop_entries(history, feed.table_id, task_id, ledger.clock.now())
        if history.unfinished or ledger.end(journal, marks) < len(marks):
            raise UnavailableError(f"{name} is being loaded.")
        return [entry for entry in (*history.entries, *marks) if entry.unloaded_by == task_id]

    written = [one for marks in ledger.state.each(mark, names) for one in marks]
    EndedIndex(ledger.state).add(written, ledger.clock.now())
    return tuple(load_id for one in written for load_id in one.supersedes)


def drop_current(job: JobRun, feed: Feed) -> None:
    """Deletes `<feed>_current`, whether it is a view or a stored table, with the parts that it was made of."""
    table, state = job.open_table(feed), job.ledger.state
    if isinstance(table, ParquetDestination):
        own = job.processed.names(f"{view_name(table.location.folder)}/lakedrop-")
        job.processed.each(job.processed.delete, list(own))
    elif isinstance(table, BigQueryDestination):
        parts = (name.rpartition("/")[2] for name in state.names(objects.CURRENT_PART.prefix(feed.table_id)))
        for name in (view_name(table.location.table), *parts):
            table.table.discard_beside(name)
    else:
        from etl_loader.current.iceberg import IcebergOutput
        from etl_loader.destinations.iceberg.destination import IcebergDestination

        assert isinstance(table, IcebergDestination)
        replace(table, committer=IcebergOutput.of(job.open_table, feed).current).drop()
    for kind in objects.CURRENT_PART, objects.OUTDATED, objects.REFRESHED:
        delete_prefix(state, kind.prefix(feed.table_id))
