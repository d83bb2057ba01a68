"""The scheduled pass that does whatever no event did. Its cost follows the queue, not the history."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import cache
from itertools import groupby, islice

from etl_core.clock import WRITE_INTERVAL
from etl_core.config.stage import Stage
from etl_core.deadline import deadline
from etl_core.errors import LakedropError, OutOfTimeError
from etl_core.logs import log
from etl_core.model.loads import STAGING
from etl_core.state.bucket import ABSENT, Bucket
from etl_core.state.documents import decode, encode
from etl_core.state.ledger import Ledger
from etl_core.state.sweep_record import SWEEP_RECORD, SweepRecord
from etl_core.state.unreadable import collecting_unreadable, skipping_unreadable
from etl_trigger.dispatch.dispatcher import Dispatcher
from etl_trigger.express.lane import LONGEST_SWEEP_SECONDS, ExpressLane
from etl_trigger.sweep.faults import queue_faults
from etl_trigger.sweep.indexing import index_earlier_loads
from etl_trigger.sweep.lateness import watch_landings
from etl_trigger.sweep.reconciling import due_scan, reconcile
from etl_trigger.tasks.lifecycle import advance_tasks

# The queue is counted up to here. New files sort first, so the oldest of them is always among these.
_MOST_COUNTED = 10_000
_MOST_UNREADABLE_NAMED = 10


class Sweep:
    def __init__(
        self,
        stage: Stage,
        ledger: Ledger,
        dispatcher: Dispatcher,
        express: ExpressLane,
        raw: Bucket,
        deliver: Callable[[], None],
    ) -> None:
        self._stage = stage
        self._ledger = ledger
        self._dispatcher = dispatcher
        self._express = express
        self._raw = raw
        self._deliver = deliver

    def run(self) -> SweepRecord:
        state = self._ledger.state
        with collecting_unreadable() as unreadable:
            stored, previous = state.read(SWEEP_RECORD), SweepRecord(self._ledger.clock.now())
            if stored:
                with skipping_unreadable():
                    previous = decode(SweepRecord, stored.text, stored.name)
            record = self._take_steps(previous)
        problems = (*record.problems, *_report_unreadable(unreadable))
        record = replace(record, problems=problems, unreadable=len(unreadable))
        if not stored or record.at - stored.written_at >= WRITE_INTERVAL:
            state.write(SWEEP_RECORD, encode(record), replacing=stored.generation if stored else ABSENT)
        log(
            "sweep",
            f"{record.queued} queued, {record.running} running",
            queued=record.queued,
            running=record.running,
            oldest_queued_seconds=record.oldest_queued_seconds,
            problems=len(record.problems),
            unreadable=record.unreadable,
        )
        return record

    def _take_steps(self, previous: SweepRecord) -> SweepRecord:
        """Each step has its own time, and one that fails does not stop the next."""
        clock = self._ledger.clock
        problems: list[str] = []
        running: set[str] = set()
        scan, indexing, landings = previous.scan, previous.indexing, previous.landings

        with _step(5, problems), suppress(OutOfTimeError):
            for progress in index_earlier_loads(self._ledger, indexing):
                indexing = progress
        with _step(30, problems):
            if due := due_scan(scan, clock.now(), self._ledger, self._stage):
                for position in reconcile(due, self._raw, self._ledger, self._stage):
                    scan = position
        with _step(LONGEST_SWEEP_SECONDS, problems):
            problems += self._express.sweep()
        with _step(45, problems):
            dispatched = self._dispatcher.dispatch()
            running = {claim.ticket.load.id for claim in dispatched.claims}
            problems += dispatched.problems
            loads = [claim.ticket.load for plan in dispatched.active.values() for claim in plan.claims]
            if advance_tasks(self._stage, self._ledger, loads, problems):
                running = {claim.ticket.load.id for claim in self._dispatcher.dispatch().claims}
        with _step(20, problems):
            self._deliver()
        with _step(10, problems):
            self._remove_abandoned_staging(running)

        tickets = list(islice((ticket for ticket in self._ledger.queue if not ticket.load.is_scratch), _MOST_COUNTED))
        queued = [ticket.load for ticket in tickets]
        with _step(5, problems):
            for fault in queue_faults(self._ledger, queued, self._stage.feeds):
                log("sweep_problem", fault, level=logging.WARNING)
                problems.append(fault)
        # The newest files are at the end of the queue, where a long one is cut off.
        if len(tickets) < _MOST_COUNTED or tickets[-1].files_per_batch:
            with _step(5, problems), suppress(OutOfTimeError):
                for known in watch_landings(self._ledger, list(self._stage.feeds.values()), queued, landings):
                    landings = known

        waiting = [ticket.queued_at for ticket in tickets if ticket.load.id not in running]
        now = clock.now()
        return SweepRecord(
            now,
            len(waiting),
            len(running),
            _age(waiting, now),
            tuple(problems),
            scan,
            indexing=indexing,
            landings=landings,
        )

    def _remove_abandoned_staging(self, running: Collection[str]) -> None:
        """Only an ended load's staging is abandoned: until then, a manifest may name it or be about to."""
        state, history = self._ledger.state, cache(self._ledger.history_by_digest)
        for (name_digest, load_id), names in groupby(state.names(STAGING), _staged_load):
            if load_id in running:
                continue
            with skipping_unreadable():
                progress = history(name_digest).loads.get(load_id)
                if progress and progress.ended:
                    state.each(state.delete, list(names))


def _report_unreadable(messages: Collection[str]) -> list[str]:
    named = sorted(messages)[:_MOST_UNREADABLE_NAMED]
    if more := len(messages) - len(named):
        named.append(f"{more:,} more objects of the state bucket cannot be read.")
    for message in named:
        log("sweep_problem", message, level=logging.WARNING)
    return named


def _staged_load(name: str) -> tuple[str, str]:
    name_digest, _, rest = name.removeprefix(STAGING).partition("/")
    return name_digest, rest.partition("/")[0]


def _age(times: Collection[datetime], now: datetime) -> int:
    return max(0, int((now - min(times, default=now)).total_seconds()))


@contextmanager
def _step(seconds: float, problems: list[str]) -> Iterator[None]:
    try:
        with deadline(seconds):
            yield
    except LakedropError as error:
        log("sweep_problem", str(error), level=logging.WARNING)
        problems.append(str(error))
