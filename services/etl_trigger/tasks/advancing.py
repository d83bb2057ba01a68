"""The sweep's part in a task: it admits the request, says when each step is due, and ends it."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from etl_core.config.stage import Stage
from etl_core.logs import log
from etl_core.model.tasks import BEFORE_THE_SWAP, ActiveTask, Setback, Step, Task, TaskList, TaskOutcome
from etl_core.state.ledger import Ledger
from etl_core.state.plans import Plan
from etl_core.state.tasks import Requests
from etl_core.state.unreadable import skipping_unreadable
from etl_trigger.tasks.ending import end_tasks


@dataclass(frozen=True)
class Advance:
    """One pass. `plans` are those that hold slots."""

    stage: Stage
    ledger: Ledger
    plans: Collection[Plan]
    problems: list[str]

    def run(self) -> bool:
        """True when the list of tasks has changed."""
        tasks = self.ledger.tasks
        # The list comes first: if a task ends after this, the write below fails, and cannot admit it again.
        before, stored = tasks.read_list()
        requests = tasks.requests()
        followed = [self._follow(active, requests) for active in before.active]
        swapped = {active.task.feed.table_id: active.task.id for active in followed if _has_swapped(active)}
        active = [active for active in followed if active.step.action != "end"]
        ended = [(one.task, one.step) for one in followed if one.step.action == "end"]
        for task, step in self._not_admitted(before, requests):
            new = ActiveTask(replace(task, loads=(), release=task.release or self.stage.release), step)
            if step.action == "end":
                ended.append((task, step))
            elif not any(_excludes(other, new) for other in active):
                active.append(new)
        due = (replace(one, is_due=one.is_due or self._is_ready(one, before, active)) for one in active)
        after = TaskList(tuple(due), before.versions | swapped)
        if after != before and not tasks.write_list(after, stored):
            return False
        end_tasks(self.ledger, ended, requests, had_tasks=stored is not None)
        return after != before

    def _follow(self, active: ActiveTask, requests: Requests) -> ActiveTask:
        task, tasks = active.task, self.ledger.tasks
        step = tasks.latest_step(task.id, active.step)
        setbacks = tasks.setbacks(task.id, step)
        if outcome := _reason_to_stop(task, step, task.id in requests.cancelled, setbacks, self.stage):
            # This competes with the step's own conclusion, so a swap is either decided or never made.
            step = tasks.conclude(task.id, step.then("discard" if task.kind == "rebuild" else "end", outcome=outcome))
        elif setbacks:
            waiting = " The feed's new files wait for it." * bool(ActiveTask(task, step).held_table)
            self.problems.append(f"{task.title} is held up, and will be tried again.{waiting} {setbacks[-1].reason}")
            log("sweep_problem", self.problems[-1], level=logging.WARNING, task=task.id)
        return active if step == active.step else ActiveTask(task, step, is_due=step.action == "swap")

    def _not_admitted(self, before: TaskList, requests: Requests) -> Iterator[tuple[Task, Step]]:
        for task, _ in requests.tasks.values():
            if not before.find(task.id):
                with skipping_unreadable():
                    yield task, self.ledger.tasks.latest_step(task.id, Step.first(task))

    def _is_ready(self, active: ActiveTask, before: TaskList, others: Collection[ActiveTask]) -> bool:
        task, step = active.task, active.step
        for load in step.waits_for:
            if not ((progress := self.ledger.of(load).progress(load)) and progress.ended):
                return False
        loads = [plan.claims[0].ticket.load for plan in self.plans if plan.claims]
        if any(load.rebuild == task.id for load in loads):
            return False
        if (own := self.ledger.of_rebuild(active)) and any(own.queue):
            return False
        rivals = [other for other in others if other.shares_a_table_with(active)]
        if not (table_id := active.held_table):
            return not any(rival.is_due and rival.held_table for rival in rivals)
        # The hold began a sweep ago at least, and no other task is changing the table.
        return (
            any(earlier.held_table == table_id for earlier in before.active)
            and all(load.table_id != table_id for load in loads)
            and not rivals
        )


def _excludes(active: ActiveTask, new: ActiveTask) -> bool:
    """Tasks of one kind take turns on a table, and none starts on a table that is held."""
    return active.shares_a_table_with(new) and (bool(active.held_table) or active.task.kind == new.task.kind)


def _has_swapped(active: ActiveTask) -> bool:
    outcome = active.step.outcome
    return active.task.kind == "rebuild" and active.step.action == "end" and bool(outcome and outcome.state == "done")


def _reason_to_stop(
    task: Task, step: Step, cancelled: bool, setbacks: list[Setback], stage: Stage
) -> TaskOutcome | None:
    """Never for an unload or a swap that has begun: that could leave the table at odds with the ledger."""
    if step.action not in (*BEFORE_THE_SWAP, "compact"):
        return None
    if cancelled:
        return TaskOutcome("cancelled", f"{task.title} was cancelled. The table is as it was.")
    if sum(setback.cause == "crash" for setback in setbacks) >= stage.settings.max_attempts:
        return TaskOutcome("failed", f"{task.title} was given up after {len(setbacks)} attempts. {setbacks[-1].reason}")
    return None
