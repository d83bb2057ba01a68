"""A refresh: brings a feed's stored current table up to date."""

from etl_core.model.tasks import Step, TaskOutcome
from etl_loader.current.refresh import refresh
from etl_loader.destinations.ownership import ForeignTableError
from etl_loader.keys.view import view_name
from etl_loader.tasks.steps import TaskRun


class Refresh(TaskRun):
    def refresh(self) -> Step:
        feed, name = self.job.plan.stage.feeds.get(self.task.feed.name), view_name(self.task.feed.name)
        if not (feed and feed.refresh_every):
            return self.step.end(TaskOutcome("cancelled", f"{name} is no longer a stored table."))
        try:
            files = refresh(self.job, feed, self.task.id, lambda: self.is_current)
        except ForeignTableError as error:
            return self.step.end(TaskOutcome("failed", f"{name} was not refreshed. {error}"))
        return self.step.end(TaskOutcome("done", f"Refreshed {name}." if files else f"{name} is up to date.", files))
