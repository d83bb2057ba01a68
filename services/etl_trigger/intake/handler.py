"""Records a landed file, then tries to start it."""

import logging
import threading
from datetime import timedelta
from typing import NamedTuple

from etl_core.config.feed import Feed
from etl_core.config.stage import Stage
from etl_core.errors import FormatError, UnavailableError
from etl_core.logs import log
from etl_core.model.history import Entry
from etl_core.model.loads import Load, SourceFile
from etl_core.model.routing import Ignored, route_event
from etl_core.state.journal import Journal
from etl_core.state.ledger import Ledger
from etl_core.state.queue import Ticket
from etl_trigger.dispatch.dispatcher import Dispatcher
from etl_trigger.express.lane import ExpressLane

_POLL_SECONDS = 2
# How long a burst may gather into one batch, and how long a lull ends it.
_GATHER_STEPS = 10
_LULL_SECONDS = 0.5


class Recorded(NamedTuple):
    ticket: Ticket
    journal: Journal | None


class Intake:
    """One request of an instance dispatches for all. The others leave word and return, which keeps threads free."""

    def __init__(self, stage: Stage, ledger: Ledger, dispatcher: Dispatcher, express: ExpressLane) -> None:
        self._stage = stage
        self._ledger = ledger
        self._dispatcher = dispatcher
        self._express = express
        self._dispatching = threading.Lock()
        self._news = False

    def route(self, name: str) -> Feed | Ignored:
        return route_event(self._stage, name)

    def ignore(self, ignored: Ignored) -> None:
        message = f"{ignored.name} is not loaded. {ignored.reason}"
        if ignored.expected:
            log("event_ignored", message, file=ignored.name)
        else:
            log("object_ignored", message, level=logging.WARNING, file=ignored.name)

    def record(self, file: SourceFile, feed: Feed) -> Recorded | None:
        """None for a repeat. Raises UnavailableError, and only then must the event come again."""
        tickets, journal = self._ledger.enqueue([file], feed)
        return Recorded(tickets[0], journal) if tickets else None

    def start(self, recorded: Recorded) -> Entry | None:
        """The file's latest entry, or None when it is left waiting in the queue."""
        load = recorded.ticket.load
        if self._express.takes(load):
            return self._express.start(*recorded)
        self._news = True
        if not self._dispatching.acquire(blocking=False):
            return None
        try:
            return self._dispatch(load)
        except (UnavailableError, FormatError) as error:
            log("dispatch_deferred", str(error), level=logging.WARNING, file=load.file.name)
            return None
        finally:
            self._dispatching.release()

    def _dispatch(self, load: Load) -> Entry | None:
        clock = self._ledger.clock
        give_up_at = clock.now() + timedelta(seconds=self._stage.settings.slot_wait_seconds)
        if self._stage.settings.max_files_per_batch > 1:
            self._gather()
        while True:
            self._news = False
            dispatched = self._dispatcher.dispatch()
            full = dispatched.full
            progress = self._ledger.progress(load)
            # After a problem, the file may be claimed with no batch behind it.
            entry = progress.last if progress and progress.last.state != "queued" and not dispatched.problems else None
            left = (give_up_at - clock.now()).total_seconds()
            waiting_for_slot = full and not progress
            if left <= 0 or not (waiting_for_slot or (self._news and not full)):
                return entry
            if waiting_for_slot:
                clock.sleep(min(_POLL_SECONDS, left))

    def _gather(self) -> None:
        for _ in range(_GATHER_STEPS):
            self._news = False
            self._ledger.clock.sleep(_LULL_SECONDS)
            if not self._news:
                return
