"""What a stage has loaded, from the index of ended loads and the queue. Each refresh reads only what is new."""

from collections.abc import Iterator
from datetime import datetime
from itertools import chain, islice

from etl_core.model.history import Entry
from etl_core.state.ended_index import EndedIndex, last_entries
from etl_core.state.journal import JOURNALS
from etl_core.state.ledger import Ledger
from etl_core.state.queue import Ticket
from etl_core.state.sweep_record import last_sweep
from etl_core.state.unreadable import skipping_unreadable

# Loads run from the head of the queue. One that ends further down is seen once the trigger has removed its ticket.
_TICKETS_LOOKED_UP = 500


class Activity:
    """With `since`, it has every load that ended after that time, and may have earlier ones."""

    def __init__(self, ledger: Ledger, since: datetime | None = None) -> None:
        self._ledger = ledger
        self._index = EndedIndex(ledger.state)
        self._read_until = since
        self._has_unindexed = False
        # The last entry of each ended load, by load id.
        self.ended: dict[str, Entry] = {}
        # For a load whose rows were replaced, the id of the load that did so.
        self.replaced_by: dict[str, str] = {}
        # The loads that have not ended.
        self.waiting: list[Ticket] = []
        # The latest entry of those of them that have started, by load id. Only the head of the queue is looked up.
        self.unfinished: dict[str, Entry] = {}

    def reconnect(self, ledger: Ledger) -> None:
        """Keeps what it has read, and reads on through another connection to the same stage."""
        self._ledger, self._index.state = ledger, ledger.state

    def refresh(self) -> list[Entry]:
        """Returns the last entries that it did not have yet."""
        started = self._ledger.clock.now()
        # The queue comes first, so that a load which leaves it meanwhile is found in the index.
        tickets = [ticket for ticket in self._ledger.queue if not ticket.load.is_scratch]
        news = {}
        for entry in chain(self.indexed(), self._ended_in_queue(tickets)):
            if entry.load.id not in self.ended:
                news[entry.load.id] = self.ended[entry.load.id] = entry
                self.replaced_by.update(dict.fromkeys(entry.supersedes, entry.load.id))
        self.waiting = [ticket for ticket in tickets if ticket.load.id not in self.ended]
        self._read_until = started
        return list(news.values())

    def indexed(self) -> Iterator[Entry]:
        """The last entries of the loads that have left the queue, apart from those that it has read before."""
        return chain(self._unindexed(), self._index.unread(self._read_until))

    def live(self) -> Iterator[Entry]:
        """The loads whose rows are in a table."""
        return (entry for load_id, entry in self.ended.items() if entry.adds_rows and load_id not in self.replaced_by)

    def _unindexed(self) -> Iterator[Entry]:
        """The journals that the sweep has still to copy into the index. They are read only once."""
        if self._has_unindexed:
            return
        cursor: str | None = ""
        with skipping_unreadable():
            if (record := last_sweep(self._ledger.state)) and record.indexing:
                cursor = record.indexing.cursor
        if cursor is not None:
            yield from last_entries(self._ledger.state.documents(JOURNALS, start=cursor))
        self._has_unindexed = True

    def _ended_in_queue(self, tickets: list[Ticket]) -> Iterator[Entry]:
        def look_up(ticket: Ticket) -> Entry | None:
            with skipping_unreadable():
                progress = self._ledger.progress(ticket.load)
                return progress.last if progress else None
            return None

        unknown = (ticket for ticket in tickets if ticket.load.id not in self.ended)
        latest = list(filter(None, self._ledger.state.each(look_up, islice(unknown, _TICKETS_LOOKED_UP))))
        self.unfinished = {entry.load.id: entry for entry in latest if not entry.is_last}
        yield from (entry for entry in latest if entry.is_last)
