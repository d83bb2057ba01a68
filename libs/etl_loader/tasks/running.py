"""Runs the step of a task that a plan names."""

from collections.abc import Iterator
from contextlib import contextmanager

from etl_core.model.tasks import Setback, Step, Task, TaskOutcome
from etl_loader.destinations.protocol import Maintained
from etl_loader.run import JobRun, error_summary
from etl_loader.tasks.rebuilding import Rebuild
from etl_loader.tasks.swapping import discard, swap
from etl_loader.tasks.unloading import unload


def run_step(job: JobRun) -> None:
    assert job.plan.task
    task, step, tasks = job.plan.task.task, job.plan.task.step, job.ledger.tasks
    while tasks.latest_step(task.id, step) == step:
        with _reporting_errors(job, task, step):
            step = tasks.conclude(task.id, _perform(job, task, step))
        # The table is held meanwhile, so the swap does not wait for another batch.
        if step.action != "swap":
            return


def _perform(job: JobRun, task: Task, step: Step) -> Step:
    """Returns the step that should follow."""
    match step.action:
        case "survey":
            return Rebuild(job, task, step).survey()
        case "infer":
            return Rebuild(job, task, step).infer()
        case "fill":
            return Rebuild(job, task, step).fill()
        case "check":
            return Rebuild(job, task, step).check()
        case "swap":
            return swap(job, task, step)
        case "discard":
            discard(job, task)
        case "unload":
            return unload(job, task, step)
        case "compact":
            return step.then("end", outcome=_compact(job, task))
    return step.then("end", outcome=step.outcome)


def _compact(job: JobRun, task: Task) -> TaskOutcome:
    if not isinstance(job.destination, Maintained):
        return TaskOutcome("failed", f"{task.feed.name} is not an Iceberg table, and only those are compacted.")
    return TaskOutcome("done", job.destination.maintain())


@contextmanager
def _reporting_errors(job: JobRun, task: Task, step: Step) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        reason = f"{job.plan.title} stopped: {error_summary(error)}"
        setback = Setback(job.plan.cause_of("crash"), reason, job.ledger.clock.now())
        job.ledger.tasks.note_setback(task.id, step, job.plan.id, setback)
        raise
