"""What the express lane does for rebuilds, unloads and compactions. The dispatcher gives a batch whatever is left."""

from datetime import datetime

from etl_core.config.stage import Stage
from etl_core.state.ledger import Ledger
from etl_trigger.dispatch.picking import Scope, pick
from etl_trigger.dispatch.settling import settle_without_batch
from etl_trigger.dispatch.task_work import Work
from etl_trigger.express.calling import FILES_IN_A_LOAD_JOB, call
from etl_trigger.runners.protocol import Runner
from etl_trigger.tasks.demand import due_steps, task_queues


def serve_tasks(stage: Stage, ledger: Ledger, runner: Runner, until: datetime) -> None:
    for active in due_steps(ledger, stage, express=True):
        call(ledger, runner, Work(stage.with_only(""), task=active))
    for own in (queue.ledger for queue in task_queues(ledger, stage) if queue.is_small):
        while ledger.clock.now() < until:
            selection = pick(own, stage, (), scope=Scope(own.queue, {}, FILES_IN_A_LOAD_JOB))
            changed = settle_without_batch(own, selection)
            if claims := tuple(selection.claims):
                call(ledger, runner, Work(stage.with_only(claims[0].ticket.load.feed), claims))
            elif not changed:
                break
