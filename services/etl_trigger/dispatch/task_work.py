"""What the tasks that are under way want a slot for: a step, or files that a rebuild reads."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from etl_core.config.stage import Stage
from etl_core.model.tasks import ActiveTask
from etl_core.state.ledger import Ledger
from etl_core.state.plans import Claim, LoadFiles, Plan, RunStep
from etl_trigger.dispatch.picking import pick
from etl_trigger.dispatch.settling import settle_without_batch
from etl_trigger.runners.protocol import Stopped
from etl_trigger.tasks.demand import due_steps, note_failed_step, task_queues


@dataclass(frozen=True)
class Work:
    """What a plan is made of."""

    stage: Stage
    claims: tuple[Claim, ...] = ()
    task: ActiveTask | None = None

    @property
    def typed(self) -> LoadFiles | RunStep:
        return RunStep(self.task) if self.task else LoadFiles(self.claims)


def task_work(ledger: Ledger, stage: Stage, plans: Collection[Plan], *, urgent: bool) -> Work | None:
    """Steps are urgent, and so are the files for which a table is held. A rebuild's others come after new files."""
    for active in due_steps(ledger, stage, express=False) if urgent else ():
        if not any(plan.task and plan.task.task.id == active.task.id for plan in plans):
            return Work(stage.with_only(""), task=active)
    for queue in task_queues(ledger, stage):
        own = [plan for plan in plans if ledger.of_plan(plan).root == queue.ledger.root]
        # One slot stays free for new files, unless there is no other.
        if queue.is_urgent != urgent or len(own) >= max(1, stage.settings.spark_max_concurrent_batches - 1):
            continue
        busy_names = {claim.ticket.load.file.name for plan in own for claim in plan.claims}
        while True:
            selection = pick(queue.ledger, stage if queue.is_small else replace(stage, express_url=""), busy_names)
            if not settle_without_batch(queue.ledger, selection) or selection.claims:
                break
        if selection.claims:
            return Work(stage.with_only(selection.claims[0].ticket.load.feed), tuple(selection.claims))
    return None


def settle_step(ledger: Ledger, plan: Plan, stopped: Stopped) -> None:
    note_failed_step(ledger, plan, stopped.cause, stopped.reason)
