"""The one place where tasks end."""

import logging
from collections.abc import Iterable
from itertools import groupby, islice

from etl_core.clock import WRITE_INTERVAL
from etl_core.logs import log
from etl_core.model.loads import REBUILDS
from etl_core.model.tasks import Step, Task, TaskOutcome
from etl_core.state.documents import encode
from etl_core.state.ledger import Ledger
from etl_core.state.outbox import EndedTask, Endings
from etl_core.state.tasks import Requests

_LEFTOVERS_AT_ONCE = 200
_MOST_NAMED = 100


def end_tasks(ledger: Ledger, ended: Iterable[tuple[Task, Step]], requests: Requests, *, had_tasks: bool) -> None:
    """They have left the list of tasks. Each request goes last, so that the next sweep repeats what a crash cut off."""
    tasks, now = ledger.tasks, ledger.clock.now()
    for task, step in ended:
        assert step.outcome, "the last step has the outcome"
        _announce(ledger, task, step.outcome)
        tasks.record_outcome(task.id, step.outcome)
        tasks.remove_request(task.id)
    for task_id, written_at in requests.cancelled.items():
        if task_id not in requests.tasks and now - written_at >= WRITE_INTERVAL and tasks.outcome(task_id):
            tasks.remove_cancellation(task_id)
    if had_tasks:
        _remove_leftovers(ledger)


def _announce(ledger: Ledger, task: Task, outcome: TaskOutcome) -> None:
    """At least once for each task."""
    level = logging.ERROR if outcome.state == "failed" else logging.INFO
    feed = {} if task.kind == "unload" else {"feed": task.feed.name}
    log("task_ended", outcome.message, level=level, task=task.id, kind=task.kind, state=outcome.state, **feed)
    # A compaction changes no row.
    if task.kind != "compact":
        endings = Endings(tasks=(_ended(ledger, task, outcome),))
        ledger.state.write(endings.name, encode(endings))


def _ended(ledger: Ledger, task: Task, outcome: TaskOutcome) -> EndedTask:
    now = ledger.clock.now()
    if task.kind != "unload":
        return EndedTask(task.id, task.kind, now, outcome, (task.feed.name,))
    names = dict.fromkeys(load.file.name for load in (ledger.tasks.requested(task.id) or task).loads)
    return EndedTask(task.id, task.kind, now, outcome, outcome.feeds, tuple(islice(names, _MOST_NAMED)))


def _remove_leftovers(ledger: Ledger) -> None:
    """What a job that outlived its batch has written for a rebuild that is over."""
    state = ledger.state
    for task_id, names in groupby(islice(state.names(REBUILDS), _LEFTOVERS_AT_ONCE), lambda name: name.split("/")[1]):
        if ledger.tasks.outcome(task_id):
            state.each(state.delete, list(names))
