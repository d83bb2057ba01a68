"""Starts queued files, never with more batches alive than spark_max_concurrent_batches."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from etl_core.clock import WRITE_INTERVAL
from etl_core.config.stage import Stage
from etl_core.errors import OutOfTimeError, UnavailableError
from etl_core.logs import log
from etl_core.model.engines import why_spark
from etl_core.model.loads import digest
from etl_core.state.bucket import Bucket
from etl_core.state.ledger import Ledger
from etl_core.state.plans import Batch, Claim, Ended, Plan, Plans, Slot
from etl_core.state.queue import Ticket
from etl_trigger.dispatch.fairness import SlotUse
from etl_trigger.dispatch.launcher import Launcher
from etl_trigger.dispatch.picking import Scope, pick
from etl_trigger.dispatch.settling import settle_without_batch
from etl_trigger.dispatch.task_work import Work, task_work
from etl_trigger.runners.protocol import BatchRunner


@dataclass
class SlotSurvey:
    """What one pass of the dispatcher knows."""

    slots: dict[int, Slot] = field(default_factory=dict)
    # By slot: the plans that are under way, and how the others ended.
    active: dict[int, Plan] = field(default_factory=dict)
    ended: dict[int, Ended] = field(default_factory=dict)
    # Slots that count against the limit with no known batch: not to be taken yet, or unreadable.
    resting: set[int] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)
    # Whether the pass stopped for lack of room, and not for lack of files.
    full: bool = False
    # The feed of the newest plan.
    last_started: str = ""

    @property
    def use(self) -> SlotUse:
        return SlotUse([plan.feed.name for plan in self.active.values()], self.last_started)

    @property
    def claims(self) -> list[Claim]:
        """Those of the stage's own queue, without a rebuild's."""
        return [claim for plan in self.active.values() for claim in plan.claims if not claim.ticket.load.rebuild]


def free_slot(taken: Collection[int], limit: int) -> int | None:
    """Always the lowest, so that rivals meet at one compare-and-swap. Slots left from a higher limit count too."""
    return next(index for index in count() if index not in taken) if len(taken) < limit else None


@contextmanager
def _noting_problems(survey: SlotSurvey) -> Iterator[None]:
    """The next pass looks again, and repeats what is needed."""
    try:
        yield
    except OutOfTimeError:
        raise
    except UnavailableError as error:
        log("dispatch_deferred", str(error), level=logging.WARNING)
        survey.problems.append(str(error))


class Dispatcher:
    def __init__(self, stage: Stage, ledger: Ledger, runner: BatchRunner, raw: Bucket | None = None) -> None:
        self.raw = raw
        # Ids of small loads that need Spark after all. Only their journals say so, and the express lane reads those.
        self.handed_over: set[str] = set()
        self._stage = stage
        self._ledger = ledger
        self._runner = runner
        self._plans = Plans(ledger.state)
        self._launcher = Launcher(ledger, self._plans, runner)
        # A plan stays ended, so an idle slot costs no calls.
        self._ended: dict[int, tuple[str, Ended]] = {}

    def dispatch(self) -> SlotSurvey:
        """Settles finished batches and fills the free slots. It never waits."""
        while True:
            survey = self._survey_slots()
            with _noting_problems(survey):
                if not self._fill(survey):
                    continue
            return survey

    def _survey_slots(self) -> SlotSurvey:
        slots = self._plans.slots()
        survey = SlotSurvey({index: slot for index, slot in slots.items() if slot})
        survey.resting = slots.keys() - survey.slots.keys()
        if survey.slots:
            survey.last_started = max(survey.slots.values(), key=lambda slot: slot.written_at).plan.feed.name
        for index, slot in survey.slots.items():
            ended = self._advance(slot, survey)
            if ended is None:
                survey.active[index] = slot.plan
            elif self._ledger.clock.now() < max(ended.reusable_at, slot.written_at + WRITE_INTERVAL):
                survey.resting.add(index)
            else:
                survey.ended[index] = ended
        return survey

    def _advance(self, slot: Slot, survey: SlotSurvey) -> Ended | None:
        plan_id, known = self._ended.get(slot.index, (None, None))
        if plan_id == slot.plan.id:
            return known
        # If this fails, the slot stays taken and the others go on.
        with _noting_problems(survey):
            if ended := self._launcher.advance(slot.plan):
                self._ended[slot.index] = slot.plan.id, ended
                return ended
        return None

    def _fill(self, survey: SlotSurvey) -> bool:
        """False when a rival took a slot first, which makes `survey` stale."""
        limit = self._stage.settings.spark_max_concurrent_batches
        listed = None
        while (index := free_slot(survey.active.keys() | survey.resting, limit)) is not None:
            for_task = partial(task_work, self._ledger, self._stage, survey.active.values())
            if not (work := for_task(urgent=True) or self._queued_files(survey) or for_task(urgent=False)):
                return True
            if listed is None:
                over = {survey.slots[i].plan.batch_id for i, ended in survey.ended.items() if ended.batch_id_spent}
                listed = self._runner.unfinished() - over
            # The listing finds batches that no slot knows of. It can forbid a start, but never frees a slot.
            if len(listed | {plan.batch_id for plan in survey.active.values()}) >= limit:
                break
            plan = self._plan(index, survey, work)
            if not self._plans.take(index, survey.slots.get(index), plan):
                return False
            survey.active[index], survey.last_started = plan, plan.feed.name
            if self._launcher.launch(plan):
                del survey.active[index]
                survey.resting.add(index)
        survey.full = True
        return True

    def _queued_files(self, survey: SlotSurvey) -> Work | None:
        busy_names = {claim.ticket.load.file.name for claim in survey.claims}
        while True:
            selection = pick(self._ledger, self._stage, busy_names, self.raw, survey.use, Scope(self._tickets()))
            queue_changed = settle_without_batch(self._ledger, selection)
            if claims := tuple(selection.claims):
                return Work(self._stage.with_only(claims[0].ticket.load.feed), claims)
            if not queue_changed:
                return None

    def _tickets(self) -> Iterator[Ticket]:
        feeds = self._stage.loading_feeds
        for ticket in self._ledger.queue:
            if (load := ticket.load).feed in feeds and (load.id in self.handed_over or why_spark(self._stage, load)):
                yield ticket

    def _plan(self, index: int, survey: SlotSurvey, work: Work) -> Plan:
        slot = survey.slots.get(index)
        step = (work.task.task.id, work.task.step.number) if work.task else ()
        plan_id = digest(index, slot and slot.generation, [(c.ticket.load.id, c.position) for c in work.claims], *step)
        if slot and not survey.ended[index].batch_id_spent:
            batch_id = slot.plan.batch_id
        else:
            batch_id = f"etl-{self._stage.prefix}-{plan_id[:16]}"
        request = self._runner.request(plan_id, batch_id)
        return Plan(plan_id, batch_id, work.stage, Batch(request), work.typed)
