"""Brings a stored current table up to date: merges what is new into its parts, records them, and publishes them."""

from collections.abc import Callable
from dataclasses import replace

from etl_core.config.feed import Feed
from etl_core.errors import UnavailableError
from etl_core.state.activity import Activity
from etl_core.state.current import RefreshRecord, mark_outdated, rules_of_current
from etl_loader.current.bigquery import BigQueryCurrent
from etl_loader.current.parts import FileCurrent, Output
from etl_loader.current.protocol import StoredCurrent
from etl_loader.destinations.bigquery.destination import BigQueryDestination
from etl_loader.destinations.file_rewrite import RewriteRun, cluster_of
from etl_loader.destinations.parquet import ParquetDestination
from etl_loader.keys.view import view_name
from etl_loader.run import JobRun
from etl_loader.schema.store import SchemaStore


def refresh(job: JobRun, feed: Feed, run_id: str, is_wanted: Callable[[], bool] = lambda: True) -> int:
    """Returns how many of the stored table's parts have changed. Raises ForeignTableError if that is someone else's."""
    state, now = job.ledger.state, job.ledger.clock.now()
    record = RefreshRecord(state, feed)
    last, seen = record.last, set(record.last.seen)
    # Before the schema, which then has all their columns.
    ended = list(record.changes(Activity(job.ledger, last.read_at or now).refresh()))
    news = [entry for entry in ended if entry.load.id not in seen]

    def is_latest() -> bool:
        return is_wanted() and RefreshRecord(state, feed).last.parts == record.last.parts

    table = _open(job, feed, RewriteRun(run_id, is_latest, cluster_of(job.engine)))
    # A row that is taken out may uncover any older one.
    needs_all = bool(record.marks) or table.layout != last.layout or any(entry.supersedes for entry in news)
    is_behind = record.is_behind(news)
    merged = last
    if needs_all or news:
        start = replace(last, version=last.version + 1)
        found = None if needs_all else table.merge(start, [entry.load for entry in news])
        merged = found or table.merge(start, None) or start
    merged = replace(merged, rules=rules_of_current(feed), layout=table.layout, is_published=False)
    merged = replace(merged, read_at=now, seen=tuple(entry.load.id for entry in ended))
    if not (is_wanted() and record.replace(merged)):
        raise UnavailableError(f"Another run has refreshed {view_name(feed.name)} meanwhile.")
    state.each(state.delete, record.marks)
    written = table.publish(merged)
    # If this loses, a later refresh finds that there is nothing to write.
    record.replace(replace(merged, is_published=True))
    # An earlier attempt may have written them, and nobody has been told.
    return written or int(is_behind and bool(merged.parts))


def refresh_now(job: JobRun, feed: Feed, run_id: str, is_wanted: Callable[[], bool] = lambda: True) -> None:
    """Recreates the stored current table, if any. For a task that has changed rows without a ledger entry."""
    mark_outdated(job.ledger.state, feed, run_id)
    # A table that is no longer refreshed must not keep those rows either.
    if feed.refresh_every or RefreshRecord(job.ledger.state, feed).last.parts:
        refresh(job, feed, run_id, is_wanted)


def _open(job: JobRun, feed: Feed, run: RewriteRun) -> StoredCurrent:
    table, schemas = job.open_table(feed), SchemaStore.of_live_table(job.ledger.state, feed)
    if isinstance(table, BigQueryDestination):
        return BigQueryCurrent(table, feed, schemas, run)
    output: Output
    if isinstance(table, ParquetDestination):
        from etl_loader.current.parquet import ParquetOutput

        output = ParquetOutput(table)
    else:
        from etl_loader.current.iceberg import IcebergOutput

        output = IcebergOutput.of(job.open_table, feed)
    return FileCurrent(output, job.ledger.state, feed, schemas, run)
