"""What the tasks under way need from the scheduler: steps to run, and queues of their own loads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from etl_core.config.stage import Stage
from etl_core.model.history import Cause
from etl_core.model.tasks import ActiveTask, Setback, Task
from etl_core.state.documents import skipping_unreadable
from etl_core.state.ledger import Ledger
from etl_core.state.plans import Plan
from etl_trigger.retries import backoff

# More are read faster by batches, and could use up a BigQuery table's load jobs.
_MOST_FILES_OF_A_SMALL_QUEUE = 500


@dataclass(frozen=True)
class TaskQueue:
    # It holds the task's tickets and journals.
    ledger: Ledger
    # Whether a feed's new files wait for these loads.
    is_urgent: bool
    # Whether they may take the express lane.
    is_small: bool


def due_steps(ledger: Ledger, stage: Stage, *, express: bool) -> Iterator[ActiveTask]:
    """The tasks whose step should run now, on the express lane or else on Spark."""
    for active in ledger.tasks.recent().active:
        with skipping_unreadable():
            if active.is_due and not active.is_outdated(stage) and _should_run(ledger, stage, active, express=express):
                yield active


def task_queues(ledger: Ledger, stage: Stage) -> Iterator[TaskQueue]:
    """The queues of loads that must end before a step is due. They load under the deployed feed, like any others."""
    for active in ledger.tasks.recent().active:
        if not active.is_due and not active.is_outdated(stage) and (own := ledger.of_task(active)):
            yield TaskQueue(own, bool(active.held_table), active.step.files <= _MOST_FILES_OF_A_SMALL_QUEUE)


def note_failed_step(ledger: Ledger, plan: Plan, cause: Cause, reason: str) -> None:
    """Records a setback for a plan that is over, unless its step was concluded."""
    assert plan.task
    task, step, tasks = plan.task.task, plan.task.step, ledger.tasks
    if tasks.latest_step(task.id, step) == step:
        earlier = [setback.cause for setback in tasks.setbacks(task.id, step)]
        tasks.note_setback(task.id, step, plan.id, Setback(plan.cause_of(cause, earlier), reason, ledger.clock.now()))


def _should_run(ledger: Ledger, stage: Stage, active: ActiveTask, *, express: bool) -> bool:
    if ledger.tasks.latest_step(active.task.id, active.step) != active.step:
        return False
    setbacks = ledger.tasks.setbacks(active.task.id, active.step)
    if _takes_express(stage, active.task, setbacks) != express:
        return False
    return not setbacks or ledger.clock.now() >= setbacks[-1].at + backoff(len(setbacks), stage.settings)


def _takes_express(stage: Stage, task: Task, setbacks: Sequence[Setback]) -> bool:
    """Whether the step should try the express lane.

    Any step may, as none runs a transform. One that outgrows a call gets a batch the next time.
    """
    feeds = [stage.feeds.get(task.feed.name, task.feed)] if task.spec.is_of_one_feed else stage.feeds.values()
    is_wanted = bool(stage.express_url) and any(feed.engine == "auto" for feed in feeds)
    return is_wanted and all(setback.cause != "needs_spark" for setback in setbacks)
