"""Finds which values of a JSON file are its records, and parses them one by one. This defines what a file holds."""

import re
from typing import Any

from etl_loader.errors import BadFileError, CutOffError, MalformedError, TooLongError
from etl_loader.reading.chunk import Chunk
from etl_loader.reading.json.arrow_reader import ArrowReader
from etl_loader.reading.json.boundaries import (
    LINE_CUT_OFF,
    PIECE,
    broken_value,
    check_nothing_follows,
    is_piece,
    piece_after,
)
from etl_loader.reading.json.cursor import BLANK, BLANK_BETWEEN_VALUES, Cursor
from etl_loader.reading.json.envelopes import Envelope
from etl_loader.reading.json.syntax_errors import cause
from etl_loader.reading.protocol import Position
from etl_loader.reading.records import Added
from etl_loader.reading.window import MAX_RECORD_BYTES

# An array of objects or an envelope up to this size is checked whole, so a broken one is rejected like any line.
CHECKED_BYTES = 2**20
# Any other array may be one record, which is only known at its end. Past this size it is unpacked.
WHOLE_ARRAY_BYTES = 8 * 2**20
# A file's limits are checked between chunks, so one must end even if it meets no record.
_OTHER_VALUES_A_CHUNK = 50_000

# What the walker can be inside of: an array, an envelope that has shown its records, and one that has yet to.
_ARRAY, _ENVELOPE, _SEARCHED = "[", "{", "?"
_OBJECTS_FOLLOW = re.compile(rb"\[\s*\{")


class Walker:
    def __init__(
        self, cursor: Cursor, envelope: Envelope, *, lines: bool, redacts: bool, resume: Position | None = None
    ) -> None:
        """`resume` is the position to go on from, when the cursor is not at the start of the file.

        With `redacts`, a value that may be the inside of a broken record is rejected.
        """
        inside, envelope_state = resume.state if resume else ("", "")
        envelope.resume(envelope_state)
        # The arrays and envelopes that are open at the cursor, the outermost first.
        self.inside: str = inside
        self.ends_mid_record = False
        # Where the first record or reject starts, with the fields that its envelope gives it.
        self.first_record: tuple[int, Added] | None = None
        # The number and the end of the last record that could be parsed.
        self.last_record = (0, 0)
        self._fast: ArrowReader | None = None
        self._cursor = cursor
        self._envelope = envelope
        self._path = envelope.path
        self._lines = lines
        self._redacts = redacts
        self._checked_until = 0
        self._first = ""
        self._values = 0 if resume is None else 1

    @property
    def position(self) -> Position | None:
        """Where the next value is, or None at the end of the file."""
        following = self._cursor.skip(BLANK if self.inside else BLANK_BETWEEN_VALUES)
        if not following and self.inside:
            raise CutOffError(self._cursor.offset)
        envelope = self._envelope.state if self._depth else ""
        return Position(self._cursor.offset, (self.inside, envelope)) if following else None

    @property
    def in_array(self) -> bool:
        return self.inside.endswith(_ARRAY)

    @property
    def layout(self) -> str:
        """The name of the layout, as far as the values read one by one show it."""
        if self._values > 1 or (self._values and not self.inside and self.position):
            return "lines" if self._lines else "concatenated"
        return {"": "empty", "[": "array", "{": "object"}.get(self._first, "value")

    def walk(self, chunk: Chunk, stop: int, fast: ArrowReader | None) -> None:
        """Reads the records that start before `stop`, or until the chunk is full."""
        cursor, self._fast = self._cursor, fast
        while first := cursor.skip(BLANK if self.inside else BLANK_BETWEEN_VALUES):
            if chunk.room <= 0 or (fast and fast.is_spent) or cursor.offset >= max(stop, self._checked_until):
                return
            if chunk.other_values >= _OTHER_VALUES_A_CHUNK:
                return
            start, number = cursor.offset, chunk.next_number
            if not self.inside:
                self._first, self._values = self._first or first, self._values + 1
            if self.inside.endswith((_ENVELOPE, _SEARCHED)):
                entered = self._member(chunk)
            elif self._depth < len(self._path) or (first == "[" and not self.inside):
                entered = self._container(chunk, first, stop)
            else:
                entered = False
                if first == "{" and fast and fast.take(stop, in_array=bool(self.inside)):
                    self.last_record = (chunk.next_number - 1, cursor.offset)
                else:
                    self._record(chunk)
            if not self.first_record and chunk.next_number > number:
                self.first_record = (start, self._envelope.added)
            if self.inside:
                self._move_on(entered)

    @property
    def _depth(self) -> int:
        return len(self.inside) - self.inside.count(_ARRAY)

    def _record(self, chunk: Chunk) -> None:
        start = self._cursor.offset
        if found := self._read(chunk, MAX_RECORD_BYTES):
            chunk.add_record(found[0], start, found[1], self._envelope.added)
            self._cursor.offset = found[1]
            self.last_record = (chunk.next_number - 1, found[1])

    def _container(self, chunk: Chunk, first: str, stop: int) -> bool:
        """Reads a top-level array, or what should be an envelope. Returns whether the cursor is now inside it."""
        cursor, start = self._cursor, self._cursor.offset
        enterable = first == "{" or (first == "[" and not self.inside)
        streams = first == "{" or _OBJECTS_FOLLOW.match(cursor.bytes(start, start + 256))
        limit = CHECKED_BYTES if streams else WHOLE_ARRAY_BYTES
        page = self._fast.parsed_page(stop, CHECKED_BYTES) if self._fast and not self.inside else None
        try:
            # The envelope's fields may follow its records.
            reach = MAX_RECORD_BYTES if first == "{" and self._envelope.wanted else limit
            if not (found := self._read(chunk, reach, page)):
                return False
        except TooLongError:
            if not enterable:
                raise
            self._envelope.begin(None)
            return self._enter(first)
        value, cursor.offset = found
        chunk.other_values += 1
        if first == "[" and enterable:
            is_alone = self._values == 1 and self.position is None
            enterable = is_alone or all(isinstance(item, dict) for item in value)
        elif enterable:
            enterable = self._envelope.has_records(value)
        if enterable:
            cursor.offset = start
            if found[1] - start <= limit:
                self._checked_until = max(self._checked_until, found[1])
            self._envelope.begin(value)
            return self._enter(first)
        if not self._path:
            chunk.add_record(value, start, found[1], self._envelope.added)
            self.last_record = (chunk.next_number - 1, found[1])
        elif value is not None:
            chunk.add_reject(self._envelope.why_no_records(value), start, found[1], start)
        return False

    def _member(self, chunk: Chunk) -> bool:
        """Reads one key of an envelope. Returns whether the cursor is now inside its value, rather than past it."""
        cursor = self._cursor
        if cursor.skip() != '"':
            raise self._unexpected("Expecting property name")
        key, cursor.offset = cursor.value(cursor.offset)
        chunk.other_values += 1
        if cursor.skip() != ":":
            raise self._unexpected("Expecting ':' delimiter")
        cursor.offset += 1
        if not (first := cursor.skip()):
            raise CutOffError(cursor.offset)
        depth, envelope, start, after_records = (
            self._depth,
            self._envelope,
            cursor.offset,
            self.inside[-1] == _ENVELOPE,
        )
        is_last = depth == len(self._path)
        if envelope.follow(depth, key):
            is_entry = envelope.takes_every_key(depth)
            is_empty = first == "n" and not is_entry and (is_last or envelope.takes_every_key(depth + 1))
            if is_last or is_entry or is_empty or first == "{":
                self.inside = self.inside[:-1] + _ENVELOPE
                if first == ("[" if is_last else "{"):
                    return self._enter(first)
                if not is_empty:
                    self._record(chunk)
                    return False
        value, cursor.offset = cursor.value(start)
        envelope.pass_over(depth, key, value, start, after_records=after_records)
        return False

    def _enter(self, bracket: str) -> bool:
        self.inside += _ARRAY if bracket == "[" else _SEARCHED
        self._cursor.offset += 1
        return True

    def _move_on(self, entered: bool) -> None:
        """Passes the closing brackets and the comma that lie before the next element or key."""
        cursor = self._cursor
        while self.inside:
            closer = "]" if self.inside.endswith(_ARRAY) else "}"
            if (following := cursor.skip()) == closer:
                if self.inside.endswith(_SEARCHED) and not self._envelope.takes_every_key(self._depth):
                    raise BadFileError(self._envelope.why_no_records(None), cursor.offset)
                self.inside, entered = self.inside[:-1], False
                cursor.offset += 1
            elif entered:
                return
            elif following == ",":
                cursor.offset += 1
                if cursor.skip() == closer:
                    raise MalformedError(cause("," + closer, 1), cursor.offset)
                return
            else:
                raise self._unexpected("Expecting ',' delimiter")

    def _read(self, chunk: Chunk, limit: int, known: tuple[Any, int] | None = None) -> tuple[Any, int] | None:
        """The value at the cursor, and its end. None when it was rejected, and the cursor has moved past it."""
        start = self._cursor.offset
        try:
            value, end = known or self._cursor.value(start, limit)
            if not self.inside and not isinstance(value, dict):
                check_nothing_follows(self._cursor, start, end, is_array=isinstance(value, list))
        except MalformedError as error:
            if self.inside:
                raise
            reason, end, at = broken_value(self._cursor, error, lines=self._lines, is_first=self._values == 1)
            chunk.add_reject(reason, start, end, at)
            self.ends_mid_record = reason == LINE_CUT_OFF and not self._cursor.bytes(end, end + 1)
            self._cursor.offset = end
            if self._redacts and (piece_end := piece_after(self._cursor, start)):
                self._reject_piece(chunk, piece_end)
            return None
        if self._redacts and not self.inside and is_piece(self._cursor, end):
            self._reject_piece(chunk, end)
            return None
        return value, end

    def _reject_piece(self, chunk: Chunk, end: int) -> None:
        chunk.add_reject(PIECE, self._cursor.offset, end, self._cursor.offset)
        self._cursor.offset = end

    def _unexpected(self, fault: str) -> MalformedError:
        at = self._cursor.offset
        if not (rest := self._cursor.bytes(at, at + 64).decode(errors="replace")):
            return CutOffError(at)
        return MalformedError(cause("[" + rest, 1, fault), at)
