"""Takes small files to the express service as they come. No slot is involved, so no batch holds them up."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from itertools import islice

from etl_core.config.stage import Stage
from etl_core.errors import FormatError, UnavailableError
from etl_core.logs import log
from etl_core.model.engines import may_use_express, why_spark
from etl_core.model.history import Entry
from etl_core.model.loads import Load
from etl_core.state.journal import Journal
from etl_core.state.ledger import Ledger
from etl_core.state.plans import Claim
from etl_core.state.queue import Ticket
from etl_trigger.dispatch.dispatcher import Dispatcher
from etl_trigger.dispatch.picking import Scope, Selection, pick
from etl_trigger.dispatch.settling import settle_without_batch
from etl_trigger.dispatch.task_work import Work
from etl_trigger.express.calling import FILES_IN_A_CALL, FILES_IN_A_LOAD_JOB, call
from etl_trigger.express.pacing import Pace
from etl_trigger.express.table_tasks import serve_tasks
from etl_trigger.express.waiting import Waiting
from etl_trigger.runners.express import CALL_SECONDS
from etl_trigger.runners.protocol import RefusedError, Runner

_MOST_LISTED = 10_000
# For how long a request goes on starting calls. The last of them must still fit in the request's own time.
_EVENT_SECONDS = 140
_SWEEP_SECONDS = 30
LONGEST_SWEEP_SECONDS = _SWEEP_SECONDS + CALL_SECONDS + 10
# The sweep waits for a BigQuery turn that is this near, so that no file waits for two more sweeps.
_SWEEP_PATIENCE_SECONDS = 20


@dataclass(frozen=True)
class _Request:
    """The event or the sweep on whose time calls are made."""

    until: datetime
    patience_seconds: float = 0
    # By load id, the latest entries of the loads in its calls.
    entries: dict[str, Entry] = field(default_factory=dict)


class ExpressLane:
    def __init__(self, stage: Stage, ledger: Ledger, runner: Runner, dispatcher: Dispatcher) -> None:
        self._stage = stage
        self._ledger = ledger
        self._runner = runner
        self._dispatcher = dispatcher
        # By table.
        self._waiting: dict[str, Waiting] = {}

    def takes(self, load: Load) -> bool:
        return load.feed in self._stage.loading_feeds and not why_spark(self._stage, load)

    def start(self, ticket: Ticket, journal: Journal | None) -> Entry | None:
        """For a file that has just been recorded. Returns its last entry, if a call of this request ended it."""
        request = _Request(self._in(_EVENT_SECONDS))
        _problem_of(partial(self._serve, request, [ticket], journal))
        entry = request.entries.get(ticket.load.id)
        return entry if entry and entry.is_last else None

    def sweep(self) -> list[str]:
        """Tries whatever is due, for all tables and tasks at once. Returns the problems that it met."""
        if not self._stage.express_url:
            return []
        request = _Request(self._in(_SWEEP_SECONDS), _SWEEP_PATIENCE_SECONDS)
        jobs: list[Callable[[], None]] = [partial(self._serve, request, tickets) for tickets in self._queued_by_table()]
        jobs.append(partial(serve_tasks, self._stage, self._ledger, self._runner, request.until))
        return list(dict.fromkeys(filter(None, self._ledger.state.each(_problem_of, jobs))))

    def _in(self, seconds: float) -> datetime:
        return self._ledger.clock.now() + timedelta(seconds=seconds)

    def _queued(self) -> Iterator[Ticket]:
        return islice((ticket for ticket in self._ledger.queue if self.takes(ticket.load)), _MOST_LISTED)

    def _queued_by_table(self) -> list[list[Ticket]]:
        queued = list(self._queued()) if any(map(may_use_express, self._stage.feeds.values())) else []
        self._dispatcher.handed_over &= {ticket.load.id for ticket in queued}
        tables = defaultdict(list)
        for ticket in queued:
            if ticket.load.id not in self._dispatcher.handed_over:
                tables[ticket.load.table_id].append(ticket)
        return list(tables.values())

    def _serve(self, request: _Request, tickets: Sequence[Ticket], journal: Journal | None = None) -> None:
        """The tickets are of one table. If another request is serving that, they are left to it."""
        load = tickets[0].load
        waiting = self._waiting.setdefault(load.table_id, Waiting())
        if not waiting.add(tickets, journal):
            return
        is_drained = False
        try:
            if load.destination == "bigquery" and (interval := self._stage.settings.bigquery_interval_seconds):
                self._serve_in_turn(request, Pace(self._ledger, load.table_id, interval))
            else:
                is_drained = self._drain(request, waiting)
        finally:
            if not is_drained:
                waiting.leave()

    def _drain(self, request: _Request, waiting: Waiting) -> bool:
        """False when time ran out first."""
        while self._ledger.clock.now() < request.until:
            tickets, journals = waiting.next_round()
            if not tickets:
                return True
            selection, changed = self._pick(Scope(tickets, journals, FILES_IN_A_CALL))
            skipped = [ticket for skips in selection.skips.values() for ticket in skips.entries]
            done = [*selection.ended, *selection.for_spark, *skipped]
            tried = self._call(request, selection.claims) if selection.claims else []
            names = [*selection.skips, *(claim.ticket.load.file.name for claim in selection.claims)]
            # A round with nothing to do has found that all its tickets wait for a retry, or for another run.
            waiting.remove([*done, *tried] if changed or done or names else tickets, names)
        return False

    def _serve_in_turn(self, request: _Request, pace: Pace) -> None:
        """One call, with the files that any instance has recorded since the last."""
        if (turn := pace.await_turn(request.patience_seconds)) is None:
            return
        while self._ledger.clock.now() < request.until:
            tickets = [ticket for ticket in self._queued() if ticket.load.table_id == pace.table_id]
            # Each further generation of a name would be a load job of its own.
            selection, changed = self._pick(Scope(tickets, {}, FILES_IN_A_LOAD_JOB, one_of_a_name=True))
            if selection.claims and pace.take_turn(turn):
                self._call(request, selection.claims)
            if selection.claims or not changed:
                return

    def _pick(self, scope: Scope) -> tuple[Selection, bool]:
        """Also does what needs no call, and tells whether picking again may find more."""
        selection = pick(self._ledger, self._stage, (), self._dispatcher.raw, scope=scope)
        self._hand_over([ticket.load for ticket in selection.for_spark])
        return selection, settle_without_batch(self._ledger, selection)

    def _call(self, request: _Request, claims: Sequence[Claim]) -> list[Ticket]:
        result = call(
            self._ledger, self._runner, Work(self._stage.with_only(claims[0].ticket.load.feed), tuple(claims))
        )
        request.entries.update((entry.load.id, entry) for entry in result.entries)
        self._hand_over([entry.load for entry in result.entries if entry.cause == "needs_spark"])
        return result.tried

    def _hand_over(self, loads: Sequence[Load]) -> None:
        if new := {load.id for load in loads} - self._dispatcher.handed_over:
            self._dispatcher.handed_over |= new
            self._dispatcher.dispatch()


def _problem_of(job: Callable[[], None]) -> str | None:
    """Runs the job. What it leaves undone stays in the queue."""
    try:
        job()
    except (RefusedError, UnavailableError, FormatError) as error:
        log("dispatch_deferred", str(error), level=logging.WARNING)
        return str(error)
    return None
