"""What the tasks that are under way want a slot for: a step, or files that a rebuild reads."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from etl_core.config.feed import Feed, FeedFile
from etl_core.config.stage import Stage
from etl_core.model.engines import is_express_step, is_small_rebuild
from etl_core.model.tasks import ActiveTask, Setback
from etl_core.state.ledger import Ledger
from etl_core.state.plans import Claim, LoadFiles, Plan, RebuildFiles, RunStep
from etl_core.state.unreadable import skipping_unreadable
from etl_trigger.dispatch.picking import pick
from etl_trigger.dispatch.retries import backoff
from etl_trigger.dispatch.settling import settle_without_batch
from etl_trigger.runners.protocol import Stopped


@dataclass(frozen=True)
class Work:
    """What a plan is made of."""

    stage: Stage
    claims: tuple[Claim, ...] = ()
    task: ActiveTask | None = None

    @property
    def typed(self) -> LoadFiles | RebuildFiles | RunStep:
        if not self.task:
            return LoadFiles(self.claims)
        return RebuildFiles(self.claims, self.task) if self.claims else RunStep(self.task)


def task_work(ledger: Ledger, stage: Stage, plans: Collection[Plan], *, urgent: bool) -> Work | None:
    """Steps are urgent, and so are the files for which a table is held. A rebuild's others come after new files."""
    for active in ledger.tasks.recent().active:
        own_plans = [plan for plan in plans if plan.task and plan.task.task.id == active.task.id]
        with skipping_unreadable():
            if urgent and active.is_due and not own_plans and may_run_step(ledger, stage, active, express=False):
                return Work(stage.with_only(""), task=active)
            wanted = not active.is_due and urgent == bool(active.held_table)
            if wanted and (claims := _rebuild_claims(ledger, stage, active, own_plans)):
                return Work(replace(stage.with_only(""), release=active.task.release), claims, active)
    return None


def settle_step(ledger: Ledger, plan: Plan, stopped: Stopped) -> None:
    assert plan.task
    task, step = plan.task.task, plan.task.step
    if ledger.tasks.latest_step(task.id, step) == step:
        ledger.tasks.note_setback(
            task.id, step, plan.id, Setback(plan.cause_of(stopped.cause), stopped.reason, ledger.clock.now())
        )


def may_run_step(ledger: Ledger, stage: Stage, active: ActiveTask, *, express: bool) -> bool:
    if ledger.tasks.latest_step(active.task.id, active.step) != active.step:
        return False
    setbacks = ledger.tasks.setbacks(active.task.id, active.step)
    if is_express_step(stage, active.task, setbacks) != express:
        return False
    return not setbacks or ledger.clock.now() >= setbacks[-1].at + backoff(len(setbacks), stage.settings)


def _rebuild_claims(ledger: Ledger, stage: Stage, active: ActiveTask, plans: Collection[Plan]) -> tuple[Claim, ...]:
    # One slot stays free for new files, unless there is no other.
    if not (own := ledger.of_rebuild(active)) or len(plans) >= max(1, stage.settings.spark_max_concurrent_batches - 1):
        return ()
    busy_names = {claim.ticket.load.file.name for plan in plans for claim in plan.claims}
    while True:
        selection = pick(own, stage_for_picking(stage, active), busy_names)
        if not settle_without_batch(own, selection) or selection.claims:
            return tuple(selection.claims)


def stage_for_picking(stage: Stage, active: ActiveTask) -> Stage:
    """A rebuild goes on if a deploy removes its feed. Unless it is small, all of its files go to Spark."""
    feed, engine = active.task.feed, "auto" if is_small_rebuild(stage, active) else "spark"
    return replace(stage, feed_file=FeedFile((Feed(feed.name, engine=engine),)))
