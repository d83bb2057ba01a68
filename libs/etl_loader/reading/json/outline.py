"""The brackets, colons and commas of many JSON texts, by which a key's values are found in all of them at once."""

import json
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from etl_loader.reading.arrays import Codes, Flags, Offsets, laid_out, stretches
from etl_loader.schema.values import MAX_NESTING

_QUOTE, _BACKSLASH, _COLON, _COMMA, _OPEN, _CLOSE = b'"\\:,{}'
_IS_BLANK = np.isin(np.arange(256), list(b" \t\r\n"))
_MOST_BLANKS = 32


class Spans(NamedTuple):
    starts: Offsets
    ends: Offsets

    def where(self, flags: Flags) -> "Spans":
        return Spans(self.starts[flags], self.ends[flags])

    def holding(self, offsets: Offsets) -> Offsets:
        """The index of the span that holds each offset, or -1."""
        indexes = self.starts.searchsorted(offsets, side="right") - 1
        return np.where(offsets < np.append(self.ends, 0)[indexes], indexes, -1)


class Outline:
    """An index of texts that each end with a line break. Its answers are right for those that are valid JSON."""

    def __init__(self, texts: pa.Array) -> None:
        self.codes, self.offsets = codes, offsets = laid_out(texts)
        self._in_string = in_strings(codes, line_ends=offsets[1:] - 1)
        # With this bit set, square brackets are braces.
        folded = codes | np.uint8(32)
        is_mark = (folded == _OPEN) | (folded == _CLOSE) | (codes == _COLON) | (codes == _COMMA)
        marks = np.flatnonzero(is_mark > self._in_string)
        found = folded.take(marks)
        closes = found == _CLOSE
        depths = np.cumsum((found == _OPEN).view(np.int8) - closes.view(np.int8), dtype=np.int32)
        bounds = marks.searchsorted(offsets)
        before = np.concatenate(([0], depths), dtype=np.int32)[bounds]
        levels = depths + closes
        if before.any() or levels.max(initial=0) >= MAX_NESTING:
            # Nothing is to be found in a text whose brackets do not close, or go too deep.
            owners = np.repeat(np.arange(len(texts)), np.diff(bounds))
            levels -= before[owners]
            is_unsound = np.diff(before) != 0
            is_unsound[owners[levels >= MAX_NESTING]] = True
            levels[is_unsound[owners]] = 0
        self._marks, self._levels = marks, levels
        self._by_level: dict[int, Offsets] = {}

    def marks(self, level: int) -> Offsets:
        """The brackets, colons and commas of the objects and arrays at this level. The outermost is 1."""
        if level not in self._by_level:
            self._by_level[level] = self._marks[np.flatnonzero(self._levels == level)]
        return self._by_level[level]

    def values(self, key: str, level: int, within: Spans | None) -> Spans:
        """Where the values of this key are, in the objects at this level. A key with needless escapes is missed."""
        marks, colons = self._colons(level)
        last = trimmed(self.codes, marks[colons - 1], marks[colons]).ends - 1
        is_found = np.zeros(len(colons), np.bool_)
        for spelled in {json.dumps(key).encode(), json.dumps(key, ensure_ascii=False).encode()}:
            alike = np.flatnonzero(~self._in_string.take(last - len(spelled), mode="clip"))
            for back, code in enumerate(reversed(spelled)):
                alike = alike[self.codes.take(last[alike] - back, mode="clip") == code]
            is_found[alike] = True
        colons = colons[is_found]
        found = trimmed(self.codes, marks[colons] + 1, marks[colons + 1])
        return found if within is None else found.where(within.holding(found.starts) >= 0)

    def opening_with(self, spans: Spans, bracket: str) -> Spans:
        return spans.where(self.codes[spans.starts] == ord(bracket))

    def top_keys(self) -> set[str]:
        marks, colons = self._colons(1)
        keys = set()
        for text in stretches(self.codes, marks[colons - 1] + 1, marks[colons]).unique().to_pylist():
            with suppress(ValueError, RecursionError):
                keys.add(str(json.loads(text)))
        return keys

    def _colons(self, level: int) -> tuple[Offsets, Offsets]:
        marks = self.marks(level)
        return marks, np.flatnonzero(self.codes.take(marks) == _COLON)


def trimmed(codes: Codes, starts: Offsets, ends: Offsets) -> Spans:
    """The spans without the blanks at either end, unless there are very many."""
    for _ in range(_MOST_BLANKS):
        if not (trailing := (starts < ends) & _IS_BLANK.take(codes.take(ends - 1))).any():
            break
        ends = ends - trailing
    for _ in range(_MOST_BLANKS):
        if not (leading := (starts < ends) & _IS_BLANK.take(codes.take(starts))).any():
            break
        starts = starts + leading
    return Spans(starts, ends)


def in_strings(codes: Codes, line_ends: Offsets | None = None) -> Flags:
    """True from each opening quote up to its closing one. A string that is left open ends at the next line end."""
    is_quote = codes == _QUOTE
    if len(backslashes := np.flatnonzero(codes[:-1] == _BACKSLASH)):
        counted = np.arange(len(backslashes))
        run_starts = np.maximum.accumulate(np.where(np.diff(backslashes, prepend=-2) > 1, counted, 0))
        is_quote[backslashes[(counted - run_starts) % 2 == 0] + 1] = False
    inside = _odd_so_far(is_quote)
    if line_ends is None or not inside[line_ends].any():
        return inside
    is_quote[line_ends] = np.diff(inside[line_ends], prepend=False)
    return _odd_so_far(is_quote)


def _odd_so_far(flags: Flags) -> Flags:
    """A running exclusive or, 64 flags at a time, which is ten times as quick as numpy's own."""
    packed = np.packbits(flags, bitorder="little")
    words = np.append(packed, np.zeros(-len(packed) % 8, np.uint8)).view("<u8")
    for shift in (1, 2, 4, 8, 16, 32):
        words ^= words << np.uint64(shift)
    words[1:] ^= -np.bitwise_xor.accumulate(words[:-1] >> np.uint64(63))
    return np.unpackbits(words.view(np.uint8), count=len(flags), bitorder="little").view(np.bool_)
