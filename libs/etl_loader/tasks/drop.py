"""A drop: deletes a feed's table, with its schema, its rejects and whatever of it is still queued."""

from dataclasses import replace
from typing import cast

from etl_core import objects
from etl_core.config.feed import is_scratch
from etl_core.destinations.locations import iceberg_location
from etl_core.errors import UnavailableError
from etl_core.model.tasks import Step, TableChange, TaskOutcome
from etl_core.state.bucket import delete_prefix
from etl_loader.destinations.bigquery.destination import BigQueryDestination
from etl_loader.tasks.removed_feed import drop_current, names_sent, unload_all
from etl_loader.tasks.steps import TaskRun

_MOST_AWAITED = 100


class Drop(TaskRun):
    def read(self) -> Step:
        """Puts the table's rows in the outcome, since whoever asks for the drop may have no right to read tables."""
        feed = self.task.feed
        done = f"The table of {feed.name} is dropped."
        if not is_scratch(feed.name):
            return self.step.then("drop", at_once=True, outcome=TaskOutcome("done", done))
        try:
            # Only the values that JSON can hold.
            rows = (
                {k: v for k, v in row.items() if isinstance(v, str | int | float)}
                for row in self.job.destination.rows()
            )
            contents = tuple(rows)
            outcome = TaskOutcome("done", done, contents=contents, query_error=self._try_bigquery(len(contents)))
        except UnavailableError as error:
            outcome = TaskOutcome("done", done, read_error=str(error))
        return self.step.then("drop", at_once=True, outcome=outcome)

    def _try_bigquery(self, rows: int) -> str | None:
        """Runs the shared job, or counts a BigLake table's rows through BigQuery. Returns what went wrong."""
        feed, stage = self.task.feed, self.job.plan.stage
        has_files = feed.destination == "iceberg" and rows
        iceberg = iceberg_location(stage, feed.name).in_bigquery(stage.project) if has_files else None
        if not (iceberg or self.task.shared_job):
            return None
        table = cast(BigQueryDestination, self.job.open_table(replace(feed, destination="bigquery"))).table
        try:
            if not iceberg:
                failure = table.run("SELECT 1 AS one", self.task.shared_job).failure
                return failure.message if failure else None
            if table.has_rows(f"SELECT COUNT(_load_id) AS n FROM `{iceberg}` HAVING COUNT(_load_id) = {rows}"):
                return None
        except UnavailableError as error:
            return str(error)
        return f"BigQuery does not find exactly {rows} rows in {iceberg}."

    def drop(self) -> Step:
        feed, ledger, state = self.task.feed, self.job.ledger, self.job.ledger.state
        outcome = self.step.outcome
        assert outcome
        if not is_scratch(feed.name):
            if feed.name in self.job.plan.stage.feeds:
                return self.step.end(TaskOutcome("failed", f"The feed {feed.name} is in use, so its table is kept."))
            names = names_sent(ledger, feed)
            if unfinished := [one.unfinished.load for one in state.each(ledger.history, names) if one.unfinished]:
                return self.step.then("drop", waits_for=tuple(unfinished[:_MOST_AWAITED]), outcome=outcome)
            # First, or the ledger would say that a table which is gone has the files' rows.
            removed = unload_all(ledger, feed, names, self.task.id)
            table = TableChange(feed.name, feed.destination, removed_loads=removed)
            outcome = replace(outcome, files=len(removed), tables=(table,))
            drop_current(self.job, feed)
        for ticket in ledger.queue:
            if ticket.load.feed == feed.name:
                delete_prefix(state, ticket.load.staging)
                ledger.queue.remove(ticket)
        self.job.destination.drop()
        delete_prefix(self.job.processed, feed.names.rejects_folder)
        events = (one.name for one in state.documents(objects.LINEAGE.prefix()) if f'"feed":"{feed.name}"' in one.text)
        requests = (
            one for one in state.names(objects.ICEBERG_MAINTENANCE.prefix()) if one.endswith(f"-{feed.name}.json")
        )
        state.each(state.delete, [*events, *requests, objects.ICEBERG_FOLDER.name(feed.name)])
        delete_prefix(state, objects.ALIGNED.prefix(feed.name))
        # The schema goes last, as it shows that there is something to drop.
        delete_prefix(state, feed.names.schema_folder)
        return self.step.end(outcome)
