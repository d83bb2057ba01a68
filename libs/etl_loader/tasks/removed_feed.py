"""What dropping the table of a removed feed takes, beyond what a scratch feed's does."""

from dataclasses import replace

from etl_core import objects
from etl_core.config.feed import Feed
from etl_core.errors import UnavailableError
from etl_core.model.history import Entry
from etl_core.model.loads import Load
from etl_core.model.unloads import drop_entries
from etl_core.state.activity import Activity, EndedIndex
from etl_core.state.bucket import delete_prefix
from etl_core.state.ledger import Ledger
from etl_loader.destinations.bigquery.destination import BigQueryDestination
from etl_loader.destinations.parquet import ParquetDestination
from etl_loader.keys.view import view_name
from etl_loader.run import JobRun


def unload_all(ledger: Ledger, feed: Feed, task_id: str) -> list[Load]:
    """Records that the feed's table has no file's rows any more, or returns the loads that must end first."""
    activity = Activity(ledger)
    activity.refresh()
    loads = [*(entry.load for entry in activity.ended.values()), *(ticket.load for ticket in activity.waiting)]
    names = sorted({load.file.name for load in loads if load.table_id == feed.table_id})
    if unfinished := [one.unfinished.load for one in ledger.state.each(ledger.history, names) if one.unfinished]:
        return unfinished

    def mark(name: str) -> list[Entry]:
        # In this order: if the journal grows between the two, its position is taken and no mark is written.
        journal, history = ledger.journal(name), ledger.history(name)
        marks = drop_entries(history, feed.table_id, task_id, ledger.clock.now())
        if history.unfinished or ledger.end(journal, marks) < len(marks):
            raise UnavailableError(f"{name} is being loaded.")
        return [entry for entry in (*history.entries, *marks) if entry.unloaded_by == task_id]

    EndedIndex(ledger.state).add([one for marks in ledger.state.each(mark, names) for one in marks], ledger.clock.now())
    return []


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
