"""The records of one stretch of a range, as the exact path and the fast path bring them in."""

from typing import Any, NamedTuple

from etl_loader.errors import BadRecordError
from etl_loader.keys.checks import is_delete, require_fields
from etl_loader.keys.debezium import unwrap
from etl_loader.keys.fields import KeyFields
from etl_loader.reading.json.arrow_reader import ArrowReader
from etl_loader.reading.json.envelopes import Added, with_added
from etl_loader.schema.declarations.enforcer import Enforcer
from etl_loader.schema.stats import StatsCollector


class Record(NamedTuple):
    number: int
    value: Any
    start: int
    end: int


class Reject(NamedTuple):
    number: int
    reason: str
    start: int
    end: int
    at: int


class RecordChunk:
    def __init__(
        self,
        number: int,
        capacity: int,
        collector: StatsCollector,
        enforcer: Enforcer,
        arrow_reader: ArrowReader | None,
        weight: float,
        keys: KeyFields,
    ) -> None:
        """`number` is that of the first record, and `weight` is that of each record's statistics."""
        self.records: list[Record] = []
        self.rejects: list[Reject] = []
        self.tombstones = 0
        self.next_number = number
        self._full_at = number + capacity
        self._collector = collector
        self._enforcer = enforcer
        self._arrow_reader = arrow_reader
        self._weight = weight
        self._keys = keys

    def is_full(self) -> bool:
        return self.next_number >= self._full_at or (self._arrow_reader is not None and self._arrow_reader.is_spent)

    def record(self, value: Any, start: int, end: int, added: Added) -> None:
        try:
            if self._keys.unwrap and (value := unwrap(value)) is None:
                self.tombstones += 1
                self.next_number += 1
                return
            if added:
                value = with_added(value, added)
            if self._keys.key:
                require_fields(value, self._keys)
        except BadRecordError as error:
            self.reject(str(error), start, end, start)
            return
        if self._enforcer.declared.declarations:
            if reason := self._enforcer.fault(value, is_delete=is_delete(value, self._keys)):
                self.reject(reason, start, end, start)
                return
            value = self._enforcer.redacted(value, start)
        self._collector.add(value, self._weight)
        self.records.append(Record(self.next_number, value, start, end))
        self.next_number += 1

    def reject(self, reason: str, start: int, end: int, at: int) -> None:
        self.rejects.append(Reject(self.next_number, reason, start, end, at))
        self.next_number += 1

    def read_with_arrow(self, stop: int, added: Added, *, in_array: bool) -> bool:
        if self._arrow_reader is None:
            return False
        room = self._full_at - self.next_number
        taken = self._arrow_reader.take(self.next_number, stop, room, added, in_array=in_array)
        self.next_number += taken
        return taken > 0

    def sound_page(self, stop: int, limit: int) -> tuple[Any, int] | None:
        return self._arrow_reader.sound_page(stop, limit) if self._arrow_reader else None
