"""One call of the express service, from claiming its files to settling them."""

from dataclasses import dataclass, field
from datetime import timedelta

from etl_core.model.history import EXPRESS_CALL, Entry
from etl_core.model.loads import digest
from etl_core.state.ledger import Ledger
from etl_core.state.plans import ExpressCall, Plan
from etl_core.state.queue import Ticket
from etl_trigger.dispatch.launcher import claim_first_loads
from etl_trigger.dispatch.settling import settle
from etl_trigger.dispatch.task_work import Work, settle_step
from etl_trigger.runners.express import CALL_SECONDS
from etl_trigger.runners.protocol import RefusedError, Runner, Stopped

FILES_IN_A_CALL = 100
FILES_IN_A_LOAD_JOB = 500


@dataclass(frozen=True)
class CallResult:
    # The tickets that have had their attempt. A rival had claimed the others, or their turn never came.
    tried: list[Ticket] = field(default_factory=list)
    # For each load, its latest entry.
    entries: list[Entry] = field(default_factory=list)


def call(ledger: Ledger, runner: Runner, work: Work) -> CallResult:
    """Raises RefusedError, once the files are queued again."""
    plan = _plan(ledger, work)
    claimed = claim_first_loads(ledger.of_plan(plan), plan)
    if plan.claims and not claimed:
        return CallResult()
    try:
        runner.start(plan)
    except RefusedError as error:
        _settle(ledger, plan, Stopped("refused", str(error)))
        raise
    stopped = runner.status(plan)
    assert isinstance(stopped, Stopped), "an express call is over when it returns"
    latest = _settle(ledger, plan, stopped)
    in_turn = [ticket for ticket, entry in latest.items() if entry.plan_id == plan.id]
    return CallResult([*(claim.ticket for claim in claimed), *in_turn], list(latest.values()))


def _plan(ledger: Ledger, work: Work) -> Plan:
    deadline = ledger.clock.now() + timedelta(seconds=CALL_SECONDS)
    claims = [(claim.ticket.load.id, claim.position) for claim in work.claims]
    plan_id = digest(deadline.isoformat(), claims, work.task and work.task.task.id)
    return Plan(plan_id, EXPRESS_CALL + plan_id[:16], work.stage, ExpressCall(deadline), work.typed)


def _settle(ledger: Ledger, plan: Plan, stopped: Stopped) -> dict[Ticket, Entry]:
    if plan.claims:
        return settle(ledger.of_plan(plan), plan, stopped.cause, stopped.reason, stopped.ended)
    settle_step(ledger, plan, stopped)
    return {}
