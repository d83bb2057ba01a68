"""Takes a plan from its slot to its end. Every step can be repeated, by any instance, at any later time."""

import logging
from datetime import timedelta
from functools import partial
from itertools import compress

from etl_core.logs import log
from etl_core.state.ledger import Ledger
from etl_core.state.plans import Accepted, Claim, Ended, Plan, Plans
from etl_core.state.unreadable import skipping_unreadable
from etl_trigger.dispatch.settling import settle
from etl_trigger.dispatch.task_work import settle_step
from etl_trigger.runners.protocol import RefusedError, Runner, Stopped

# Google does not promise that a new batch can be read at once.
_TIME_TO_APPEAR = timedelta(minutes=2)


def claim_first_loads(ledger: Ledger, plan: Plan) -> list[Claim]:
    """Claims the first file of each name, and returns those that are the plan's. The job claims the others in turn."""
    first_claims = list({claim.ticket.load.file.name: claim for claim in reversed(plan.claims)}.values())
    return list(compress(first_claims, ledger.state.each(partial(_claim, ledger, plan), first_claims)))


def _claim(ledger: Ledger, plan: Plan, claim: Claim) -> bool:
    """Whether the load is running in this plan. The position is fixed, so a claim that was lost stays lost."""
    load = claim.ticket.load
    if ledger.append(plan.running_entry(claim, ledger.clock.now()), claim.position):
        return True
    with skipping_unreadable():
        progress = ledger.progress(load)
        return progress is not None and progress.is_running_in(plan.id)
    return False


class Launcher:
    def __init__(self, ledger: Ledger, plans: Plans, runner: Runner) -> None:
        self._ledger = ledger
        self._plans = plans
        self._runner = runner

    def advance(self, plan: Plan) -> Ended | None:
        """Does what is due for the plan. None while it still needs its slot."""
        # The marks come first: a 404 means "vanished" only if the batch had been accepted before the call.
        marks = self._plans.marks(plan.id)
        if marks.ended:
            return marks.ended
        if not marks.accepted:
            return self.launch(plan)
        status = self._runner.status(plan)
        if status is None and self._ledger.clock.now() - marks.accepted.at > _TIME_TO_APPEAR:
            status = Stopped("crash", f"Batch {plan.batch_id} has vanished.")
        return self._end(plan, status, batch_id_spent=True) if isinstance(status, Stopped) else None

    def launch(self, plan: Plan) -> Ended | None:
        """Claims the plan's files and starts it."""
        claimed = claim_first_loads(self._ledger.of_plan(plan), plan)
        if claimed or not plan.claims:
            self._plans.save(plan)
            try:
                self._runner.start(plan)
            except RefusedError as error:
                log("batch_refused", str(error), level=logging.ERROR, batch=plan.batch_id)
                return self._end(plan, Stopped("refused", str(error)), batch_id_spent=False)
        elif not self._runner.status(plan):
            return self._end(plan, Stopped("crash", ""), batch_id_spent=False)
        self._plans.mark(plan.id, Accepted(self._ledger.clock.now()))
        for claim in claimed:
            name = claim.ticket.load.file.name
            log("file_started", f"{name} is in batch {plan.batch_id}", file=name, batch=plan.batch_id)
        return None

    def _end(self, plan: Plan, stopped: Stopped, *, batch_id_spent: bool) -> Ended:
        if plan.claims:
            settle(self._ledger.of_plan(plan), plan, stopped.cause, stopped.reason)
        else:
            settle_step(self._ledger, plan, stopped)
        # The next file would meet the same fault of the environment, so the slot rests too.
        rest = 0 if stopped.cause == "crash" else plan.stage.settings.retry_backoff_seconds
        ended = Ended(self._ledger.clock.now() + timedelta(seconds=rest), batch_id_spent)
        self._plans.mark(plan.id, ended)
        return ended
