"""The records that one call of a reader gives: as Python values, as Arrow batches, or as rejects."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from etl_loader.errors import BadRecordError
from etl_loader.reading.arrays import arrow, chosen
from etl_loader.reading.arrow_values import python_values
from etl_loader.reading.batches import BatchRules
from etl_loader.reading.records import Added, RecordRules, with_added
from etl_loader.reading.tables import RECORD, RESCUED
from etl_loader.schema.paths import Path
from etl_loader.schema.stats import StatsCollector


class Record(NamedTuple):
    number: int
    value: Any
    # The reader's marks.
    start: int
    end: int
    # In CSV, the text of the values that were read as something else. A text column gets that in their place.
    written: Mapping[str, str] | None = None


class Reject(NamedTuple):
    number: int
    reason: str
    start: int
    end: int
    # The mark of the fault itself.
    at: int


class ArrowRows(NamedTuple):
    """Rows that are already in the table's columns."""

    # Without the columns that none of them has.
    table: pa.Table
    # The JSON text of the values in its `_rescued` column, by path.
    rescued: Sequence[tuple[Path, pa.Array]] = ()


class Chunk:
    """Numbers the records that a reader adds, and puts them through the feed's rules."""

    def __init__(
        self, number: int, capacity: int, rules: RecordRules | None, batches: BatchRules | None, weight: float = 1
    ) -> None:
        """`number` is that of the first record, and `weight` is that of each record's statistics.

        Without `batches`, every record takes the exact path. Without `rules`, it is only given its envelope's fields.
        """
        self.records: list[Record] = []
        self.rejects: list[Reject] = []
        self.arrow_rows: ArrowRows | None = None
        self.tombstones = 0
        # Values that a reader parsed one at a time and that are no records, such as envelopes.
        self.other_values = 0
        self.next_number = number
        self.batches = batches
        self._full_at = number + capacity
        self._rules = rules
        self._weight = weight

    @property
    def room(self) -> int:
        """How many more records it takes."""
        return 0 if self.arrow_rows else self._full_at - self.next_number

    @property
    def collector(self) -> StatsCollector | None:
        return self._rules.collector if self._rules else None

    def add_record(
        self, value: Any, start: int, end: int, added: Added, written: Mapping[str, str] | None = None
    ) -> None:
        """Adds a value of the types that `schema.values.scan` gives. `added` has the fields of its envelope."""
        try:
            if self._rules:
                values = self._rules.apply(value, added, start, self._weight)
            else:
                values = [with_added(value, added) if added and value is not None else value]
        except BadRecordError as error:
            self.add_reject(str(error), start, end, start)
            return
        self.tombstones += not values
        for each in values:
            self.records.append(Record(self.next_number, each, start, end, written))
        self.next_number += 1

    def add_specimen(self, value: dict[str, Any]) -> None:
        """Announces the file's own schema, as a record that has a value for each of its fields."""
        if self._rules:
            self._rules.expect(value)

    def add_reject(self, reason: str, start: int, end: int, at: int) -> None:
        self.rejects.append(Reject(self.next_number, reason, start, end, at))
        self.next_number += 1

    def add_batch(self, batch: pa.RecordBatch, first: int, rejects: Mapping[int, str]) -> None:
        """Adds many records at once, as the last thing in this chunk. Only doubtful rows become Python values.

        The records are marked `first`, `first + 1` and so on, and each ends where the next starts. `rejects` has the
        reason for each mark that has no row in the batch.

        The batch may have any of Arrow's types but unions, dictionaries, and those named large or fixed-size.
        """
        count, shift = len(batch) + len(rejects), self.next_number - first
        marks = np.delete(np.arange(first, first + count), [mark - first for mark in rejects])
        self.rejects += [Reject(mark + shift, reason, mark, mark + 1, mark) for mark, reason in rejects.items()]
        columns, taken = dict[str, pa.Array](), np.zeros(len(batch), np.bool_)
        if self.batches and not self.batches.rules.unwrapper and len(set(batch.schema.names)) == batch.num_columns:
            columns, taken = self.batches.take(batch)
        if taken.any():
            own = {RECORD: arrow(marks[taken] + shift), RESCUED: pa.nulls(np.count_nonzero(taken), pa.string())}
            self.arrow_rows = ArrowRows(pa.table(columns | own))
        if not taken.all():
            others = python_values(chosen(batch.to_struct_array(), ~taken))
            for mark, value in zip(marks[~taken].tolist(), others, strict=True):
                self.next_number = mark + shift
                self.add_record(value, mark, mark + 1, {})
        self.next_number = first + count + shift
