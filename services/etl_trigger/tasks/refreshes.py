"""Asks for the refreshes of stored current tables that are due."""

from dataclasses import replace

from etl_core.config.feed import duration
from etl_core.config.stage import Stage
from etl_core.model.tasks import Task
from etl_core.state.current import RefreshRecord
from etl_core.state.documents import skipping_unreadable
from etl_core.state.ledger import Ledger


def request_refreshes(stage: Stage, ledger: Ledger) -> None:
    """Requests a refresh for each feed whose table has changed, checking at most once in its `refresh_every`."""
    for feed, interval in ((feed, every) for feed in stage.feeds.values() if (every := duration(feed.refresh_every))):
        with skipping_unreadable():
            record, now = RefreshRecord(ledger.state, feed), ledger.clock.now()
            if record.last.checked_at and now - record.last.checked_at < interval:
                continue
            tasks = (task for task, _ in ledger.tasks.requests().tasks.values())
            if any(task.kind == "refresh" and task.feed.table_id == feed.table_id for task in tasks):
                continue
            if not record.is_behind():
                record.replace(replace(record.last, checked_at=now, read_at=now))
            elif record.replace(replace(record.last, checked_at=now)):
                ledger.tasks.request(Task.new("refresh", now, feed=feed))
