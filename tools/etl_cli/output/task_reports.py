"""How far a rebuild, an unload or a compaction has come, in the form that the commands print."""

from dataclasses import dataclass, replace
from itertools import islice

from etl_core.model.tasks import ActiveTask, FailedFile, Task
from etl_core.state.ledger import Ledger

_MOST_COUNTED = 100_000


@dataclass(frozen=True)
class TaskReport:
    id: str
    kind: str
    feed: str | None
    # queued, running, done, failed or cancelled.
    state: str
    message: str
    requested_at: str
    step: str | None = None
    files: int = 0
    # Of a rebuild: how many files its present step still waits for.
    files_left: int = 0
    rows: int = 0
    failed: tuple[FailedFile, ...] = ()

    @property
    def ended(self) -> bool:
        return self.state not in ("queued", "running")


def task_report(ledger: Ledger, task: Task) -> TaskReport:
    feed, requested_at = (
        task.feed.name if task.spec.is_of_one_feed else None,
        task.requested_at.isoformat("T", "seconds"),
    )
    report = TaskReport(task.id, task.kind, feed, "queued", f"{task.title} is queued.", requested_at)
    # The list comes first, so that a task which leaves it meanwhile is not taken for a queued one.
    active = ledger.tasks.current().find(task.id)
    if end := ledger.tasks.outcome(task.id):
        return replace(report, state=end.state, message=end.message, files=end.files, rows=end.rows, failed=end.failed)
    return _with_progress(ledger, report, active) if active else report


def unended_tasks(ledger: Ledger, feed: str | None = None) -> list[TaskReport]:
    tasks = (task for task, _ in ledger.tasks.requests().tasks.values())
    return [
        task_report(ledger, task) for task in tasks if feed in (None, task.feed.name) or not task.spec.is_of_one_feed
    ]


def _with_progress(ledger: Ledger, report: TaskReport, active: ActiveTask) -> TaskReport:
    step, own = active.step, ledger.of_task(active)
    left = sum(1 for _ in islice(own.queue, _MOST_COUNTED)) if own else 0
    message = f"{active.task.title} {active.spec.doing}"
    if own:
        message += f": {max(0, step.files - left):,} of {step.files:,} file(s) are done"
    if step.waits_for:
        message += f". It waits for the load of {step.waits_for[0].file.name} to end"
    return replace(report, state="running", message=f"{message}.", step=step.action, files=step.files, files_left=left)
