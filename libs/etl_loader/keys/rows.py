"""The rules of `current.py` applied to Arrow tables, since batches have no SQL engine.

Tests compare it with `view.py`.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property, reduce
from typing import Any
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from etl_loader.keys.current import TIME_SPELLINGS, Current, Order, Unchanged, Value, compared_with
from etl_loader.keys.fields import PRESENT
from etl_loader.streams.events import CREATE, DELETE, TRUNCATE
from etl_loader.streams.unwrapper import PLACEHOLDER

Numbers = NDArray[np.int64]
Flags = NDArray[np.bool_]
# Where the rows that count begin: the newest delivery's time, or the last truncate's time and position.
Start = tuple[int | str | None, int | str | None]
NO_START: Start = (None, None)


def start_of(rows: pa.Table, current: Current) -> Start:
    if current.snapshot:
        return pc.max(_column(rows, current.snapshot).cast(pa.int64())).as_py(), None
    if not (log := current.changes):
        return NO_START
    truncates = rows.filter(pc.equal(_column(rows, log.op), TRUNCATE))
    return pc.max(_column(truncates, log.changed_at)).as_py(), pc.max(_position(truncates, current)).as_py()


def latest(starts: Iterable[Start]) -> Start:
    both = zip(NO_START, *starts, strict=True)
    time, place = (max((one for one in some if one is not None), default=None) for some in both)
    return time, place


def counted(rows: pa.Table, current: Current, start: Start) -> pa.Table:
    """The rows that have a key, and that no truncate or newer delivery follows."""
    keep = np.ones(len(rows), bool)
    for key in _keys(rows, current):
        keep &= _true(key.is_valid())
    if current.snapshot:
        keep &= _true(pc.equal(_column(rows, current.snapshot).cast(pa.int64()), pa.scalar(start[0], pa.int64())))
    elif (log := current.changes) and start != NO_START:
        time, position = _column(rows, log.changed_at), _position(rows, current)
        cut = pa.scalar(start[0], time.type)
        by_time, by_place = pc.less_equal(time, cut), pc.less_equal(position, pa.scalar(start[1], pa.string()))
        if log.orders:
            keep &= ~_true(pc.if_else(pc.equal(position, ""), by_time, by_place))
        else:
            keep &= ~(_true(pc.less(time, cut)) | _true(by_time) & _true(by_place))
    return rows.filter(keep)


def part_numbers(rows: pa.Table, current: Current, parts: int) -> Numbers:
    """Spreads the rows over the parts by their keys' text, so a key stays in its part when its column widens."""
    hashes = [0] * len(rows)
    for key in (_keys(rows, current) or [rows["_source_record"]]) if parts > 1 else ():
        texts = key if pa.types.is_binary(key.type) else key.cast(pa.string()).cast(pa.binary())
        hashes = list(map(crc32, texts.to_pylist(), hashes))
    return np.array(hashes, np.int64) % parts


class Versions:
    """All versions of each key, from the rows that `counted` keeps.

    Its arrays are sorted by key, then by the feed's order.
    """

    def __init__(self, rows: pa.Table, current: Current) -> None:
        self._table, self._current, self._log = rows, current, current.changes
        key = reduce(lambda a, b: _ranks(pa.array(a * (len(rows) + 1) + b)), map(_ranks, _keys(rows, current)))
        terms = [_term(rows, order) for order in current.order]
        # For each row, the one whose time it is ordered by.
        self._timed_by = np.arange(len(rows))
        if self._log and self._log.orders:
            position, time = _position(rows, current), _ranks(_column(rows, self._log.changed_at))
            in_log = ~_true(pc.equal(position, ""))
            by = np.lexsort((-time, _ranks(position), key))
            greatest = _running_max(key[by], (time * in_log)[by])
            rises = _firsts(key[by]) | _firsts(greatest)
            self._timed_by[by] = np.where(in_log[by], by[np.maximum.accumulate(np.arange(len(by)) * rises)], by)
            terms.insert(0, pa.array(time[self._timed_by]))
        named = pa.table({str(number): term for number, term in enumerate(terms)})
        order = pc.sort_indices(named, [(name, "ascending") for name in named.column_names], null_placement="at_start")
        rank = np.argsort(order.to_numpy())
        self._rows = np.lexsort((rank, key))
        self._key, self._rank = key[self._rows], rank[self._rows]

    def current(self, first: int | None = None) -> pa.Table:
        """The current rows. With `first`, only those that are among so many of the table's first rows."""
        deleted = np.zeros(len(self._rows), bool)
        for marks in self._current.deletes:
            deleted |= np.logical_and.reduce([_has(self._table, *mark) for mark in marks])
        winners = _lasts(self._key)
        winners = winners[~deleted[self._rows[winners]]]
        winners = winners if first is None else winners[self._rows[winners] < first]
        rows = self._table.take(self._rows[winners])
        for column in self._unchanged:
            values = self._table[column.name].take(self._rows[self._sources(column, winners)])
            rows = rows.set_column(rows.column_names.index(column.name), rows.field(column.name), values)
        return rows

    def needed(self) -> pa.Table:
        """The rows on which the current ones can still depend, whatever else arrives. See also `splits_a_life`."""
        kept = [_lasts(self._life)]
        if self._log:
            in_log = ~self._sorted(pc.equal(_position(self._table, self._current), ""))
            for kind in in_log, ~in_log:
                kept += [_lasts(self._life, kind), *(_lasts(self._life, kind & self._real(c)) for c in self._unchanged)]
        if self._unchanged:
            kept.append(np.flatnonzero(self._is(CREATE) | self._is(DELETE)))
        rows = self._rows[np.concatenate(kept)]
        return self._table.take(np.union1d(rows, self._timed_by[rows]))

    def splits_a_life(self, known: int) -> bool:
        """Whether a late insert sorts before some of the first `known` rows.

        If so, `needed` assigned those rows to the wrong life (see `_life`).

        That life's values may then be gone, which matters only if its row went on under another key.
        """
        if not self._unchanged:
            return False
        is_known, inserts = self._rows < known, self._is(CREATE)
        begun_late = np.setdiff1d(self._life[inserts & ~is_known], self._life[inserts & is_known])
        return bool(np.isin(self._life[is_known], begun_late).any())

    def moves(self) -> list[str]:
        """The log positions of the key changes that omit unchanged values."""
        return (
            sorted(set(self._places.take(self._rows[self._moved]).drop_null().to_pylist())) if self._unchanged else []
        )

    def moved_at(self, places: Iterable[str]) -> pa.Table:
        """All the rows of the keys that were inserted or deleted at these positions."""
        at_one = self._sorted(pc.is_in(self._places, pa.array(places, pa.string())))
        keys = self._key[at_one & (self._is(CREATE) | self._is(DELETE))]
        return self._table.take(self._rows[np.isin(self._key, keys)])

    def _sources(self, column: Unchanged, winners: Numbers) -> Numbers:
        """For each winner, the row that has its value of the column."""
        newest, real = np.full(len(self._rows), -1), _lasts(self._life, self._real(column))
        newest[self._life[real]] = real
        sources = newest[self._life[winners]]
        for index in np.flatnonzero((sources < 0) & np.isin(self._life[winners], list(self._earlier))):
            lives, left = set[int](), [self._life[winners[index]]]
            while left:
                lives |= (found := self._earlier.get(left.pop(), set()) - lives)
                left += found
            rows = [newest[life] for life in lives if newest[life] >= 0]
            sources[index] = max(rows, key=self._rank.__getitem__, default=-1)
        return np.where(sources < 0, winners, sources)

    @cached_property
    def _earlier(self) -> dict[int, set[int]]:
        """For each life that began with a change of key, the lives of the old key that it continues."""
        deletes, earlier = defaultdict(list), defaultdict[int, set[int]](set)
        for row in np.flatnonzero(self._is(DELETE) & np.isin(self._place, self._inserted[self._moved])):
            deletes[self._place[row]].append(row)
        for row in np.flatnonzero(self._moved):
            at = self._inserted[row]
            earlier[self._life[row]].update(self._life[one] for one in deletes[at] if self._inserted[one] < at)
        return earlier

    @property
    def _unchanged(self) -> tuple[Unchanged, ...]:
        return self._log.unchanged if self._log else ()

    @cached_property
    def _life(self) -> Numbers:
        """Each row's life number.

        A life is a key's rows from one insert to the next, and matters only for unchanged values.
        """
        return np.cumsum(_firsts(self._key) | _firsts(self._inserted)) - 1 if self._unchanged else self._key

    @cached_property
    def _places(self) -> pa.Array:
        return _position(self._table, self._current)

    @cached_property
    def _place(self) -> Numbers:
        return np.where(self._sorted(pc.not_equal(self._places, "")), _ranks(self._places)[self._rows], 0)

    @cached_property
    def _inserted(self) -> Numbers:
        return _running_max(self._key, self._place * self._is(CREATE))

    @cached_property
    def _moved(self) -> Flags:
        moved: Flags = self._is(CREATE) & ~np.logical_and.reduce(list(map(self._real, self._unchanged)))
        return moved

    def _real(self, column: Unchanged) -> Flags:
        lacks = self._is(DELETE) | self._sorted(_column(self._table, column.flag).is_valid())
        if column.may_hold_placeholder:
            values = self._table[column.name]
            lacks |= self._sorted(pc.equal(pc.binary_join(values, ",") if column.repeated else values, PLACEHOLDER))
        return ~lacks

    def _is(self, op: str) -> Flags:
        assert self._log
        return self._sorted(pc.equal(_column(self._table, self._log.op), op))

    def _sorted(self, test: pa.Array) -> Flags:
        return np.asarray(_true(test)[self._rows])


def _column(rows: pa.Table, value: Value) -> pa.Array:
    return reduce(pc.struct_field, value.names[1:], rows[value.names[0]].combine_chunks())


def _position(rows: pa.Table, current: Current) -> pa.Array:
    log = current.changes
    return _column(rows, log.position) if log and log.position else pa.repeat("", len(rows))


def _keys(rows: pa.Table, current: Current) -> list[pa.Array]:
    fields = ([_column(rows, value) for value in values] for values in current.key)
    return [pc.coalesce(*(one.cast(pa.string()) for one in some)) if some[1:] else some[0] for some in fields]


def _term(rows: pa.Table, order: Order) -> pa.Array:
    values = _column(rows, order.value)
    if not order.as_time:
        return values
    encoded = pc.if_else(pc.match_like(values, "____-__-__%"), values, None).dictionary_encode()
    texts = encoded.dictionary
    for pattern, replacement in TIME_SPELLINGS:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return pa.array(map(_time, texts.to_pylist()), pa.timestamp("us", "UTC")).take(encoded.indices)


def _time(text: str) -> datetime | None:
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text.rstrip())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None


def _has(rows: pa.Table, values: tuple[Value, ...], wanted: Any) -> Flags:
    found = np.zeros(len(rows), bool)
    for value in values:
        column, operand = _column(rows, value), compared_with(value, wanted)
        if wanted == PRESENT:
            found |= _true(column.is_valid())
        else:
            found |= _true(pc.equal(column.cast(pa.string()) if isinstance(operand, str) else column, operand))
    return found


def _true(test: pa.Array) -> Flags:
    return np.asarray(test.fill_null(False), bool)


def _ranks(values: pa.Array) -> Numbers:
    """Numbers that compare as the values do: 0 for null, and at most their count."""
    distinct = values.dictionary_encode()
    ranks = pc.rank(distinct.dictionary).cast(pa.int64())
    return np.asarray(ranks.take(distinct.indices).fill_null(0), np.int64)


def _running_max(groups: Numbers, ranks: Numbers) -> Numbers:
    """Within each run of the rising `groups`."""
    floor = groups * (len(groups) + 1)
    return np.asarray(np.maximum.accumulate(floor + ranks) - floor)


def _firsts(values: Numbers) -> Flags:
    return np.asarray(np.diff(values, prepend=-1) != 0)


def _lasts(groups: Numbers, among: Flags | None = None) -> Numbers:
    """The index of the last in each run of equal `groups`."""
    indexes = np.arange(len(groups)) if among is None else np.flatnonzero(among)
    lasts: Numbers = indexes[np.diff(groups[indexes], append=-1) != 0]
    return lasts
