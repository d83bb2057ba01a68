"""A compaction: merges an Iceberg table's small files, and deletes those that no snapshot names."""

from etl_core.model.tasks import Step, TaskOutcome
from etl_loader.destinations.protocol import Maintained
from etl_loader.tasks.steps import TaskRun


class Compaction(TaskRun):
    def compact(self) -> Step:
        if isinstance(table := self.job.destination, Maintained):
            if self.task.feed.refresh_every:
                from etl_loader.current.iceberg import IcebergOutput

                IcebergOutput.of(self.job.open_table, self.task.feed).clean_up()
            return self.step.end(TaskOutcome("done", table.maintain()))
        reason = f"{self.task.feed.name} is not an Iceberg table, and only those are compacted."
        return self.step.end(TaskOutcome("failed", reason))
