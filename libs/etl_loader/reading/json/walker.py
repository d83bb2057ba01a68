"""Which values of a file are its records. This is the exact path: it defines the result of reading."""

import re
from dataclasses import dataclass
from typing import Any, Protocol

from etl_loader.errors import BadFileError, CutOffError, MalformedError, TooLongError
from etl_loader.reading.json.boundaries import PIECE, broken_value, check_nothing_follows, is_piece, piece_after
from etl_loader.reading.json.cursor import BLANK, BLANK_BETWEEN_VALUES, MAX_RECORD_BYTES, Cursor
from etl_loader.reading.json.envelopes import Added, Envelope
from etl_loader.reading.json.syntax_errors import cause

# An array of objects or an envelope up to this size is checked whole, so a broken one is rejected like any line.
CHECKED_BYTES = 2**20
# Any other array may be one record, which is only known at its end. Past this size it is unpacked.
WHOLE_ARRAY_BYTES = 8 * 2**20


# What the walker can be inside of: an array, an envelope that has shown its records, and one that has yet to.
_ARRAY, _ENVELOPE, _SEARCHED = "[", "{", "?"
_OBJECTS_FOLLOW = re.compile(rb"\[\s*\{")


@dataclass(frozen=True)
class Position:
    """All that a walker needs in order to go on where another stopped."""

    offset: int
    inside: str = ""
    # The state of the envelope that it is in.
    envelope: str = ""

    @property
    def in_array(self) -> bool:
        return self.inside.endswith(_ARRAY)


class Sink(Protocol):
    def is_full(self) -> bool: ...

    def record(self, value: Any, start: int, end: int, added: Added) -> None: ...

    def reject(self, reason: str, start: int, end: int, at: int) -> None: ...

    def read_with_arrow(self, stop: int, added: Added, *, in_array: bool) -> bool:
        """May take whole records that start before `stop` off the cursor by faster means. True if it did."""

    def sound_page(self, stop: int, limit: int) -> tuple[Any, int] | None:
        """If faster means show the array or envelope at the cursor to be JSON: it without its records, and its end."""


class Walker:
    def __init__(
        self,
        cursor: Cursor,
        envelope: Envelope,
        *,
        lines: bool,
        resume: Position | None = None,
        no_pieces: bool = False,
    ) -> None:
        """`resume` is the position to go on from, when the cursor is not at the start of the file.

        With `no_pieces`, a value that may be the inside of a broken record is rejected.
        """
        envelope.resume(resume.envelope if resume else "")
        self._cursor = cursor
        self._envelope = envelope
        self._path = envelope.path
        self._lines = lines
        self._no_pieces = no_pieces
        self._inside = resume.inside if resume else ""
        self._checked_until = 0
        self._first = ""
        self._values = 0 if resume is None else 1

    @property
    def position(self) -> Position | None:
        """None at the end of the file."""
        following = self._cursor.skip(BLANK if self._inside else BLANK_BETWEEN_VALUES)
        if not following and self._inside:
            raise CutOffError(self._cursor.offset)
        envelope = self._envelope.state if self._depth else ""
        return Position(self._cursor.offset, self._inside, envelope) if following else None

    @property
    def layout(self) -> str:
        """The name of the layout, as far as the values read one by one show it."""
        if self._values > 1 or (self._values and not self._inside and self.position):
            return "lines" if self._lines else "concatenated"
        return {"": "empty", "[": "array", "{": "object"}.get(self._first, "value")

    def walk(self, sink: Sink, stop: int) -> None:
        """Reads the records that start before `stop`, or until the sink is full."""
        cursor = self._cursor
        while first := cursor.skip(BLANK if self._inside else BLANK_BETWEEN_VALUES):
            if sink.is_full() or cursor.offset >= max(stop, self._checked_until):
                return
            if not self._inside:
                self._first, self._values = self._first or first, self._values + 1
            if self._inside.endswith((_ENVELOPE, _SEARCHED)):
                entered = self._member(sink)
            elif self._depth < len(self._path) or (first == "[" and not self._inside):
                entered = self._container(sink, first, stop)
            else:
                entered, added = False, self._envelope.added
                if not (first == "{" and sink.read_with_arrow(stop, added, in_array=bool(self._inside))):
                    self._record(sink)
            if self._inside:
                self._move_on(entered)

    @property
    def _depth(self) -> int:
        return len(self._inside) - self._inside.count(_ARRAY)

    def _record(self, sink: Sink) -> None:
        start = self._cursor.offset
        if found := self._read(sink, MAX_RECORD_BYTES):
            sink.record(found[0], start, found[1], self._envelope.added)
            self._cursor.offset = found[1]

    def _container(self, sink: Sink, first: str, stop: int) -> bool:
        """An array at the top of the file, or what should be an envelope. True when it is entered."""
        cursor, start = self._cursor, self._cursor.offset
        enterable = first == "{" or (first == "[" and not self._inside)
        streams = first == "{" or _OBJECTS_FOLLOW.match(cursor.bytes(start, start + 256))
        limit = CHECKED_BYTES if streams else WHOLE_ARRAY_BYTES
        page = None if self._inside else sink.sound_page(stop, CHECKED_BYTES)
        try:
            # The envelope's fields may follow its records.
            reach = MAX_RECORD_BYTES if first == "{" and self._envelope.wanted else limit
            if not (found := self._read(sink, reach, page)):
                return False
        except TooLongError:
            if not enterable:
                raise
            self._envelope.begin(None)
            return self._enter(first)
        value, cursor.offset = found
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
            sink.record(value, start, found[1], self._envelope.added)
        elif value is not None:
            sink.reject(self._envelope.why_no_records(value), start, found[1], start)
        return False

    def _member(self, sink: Sink) -> bool:
        """One key of an envelope, with its value. True when the value is entered."""
        cursor = self._cursor
        if cursor.skip() != '"':
            raise self._unexpected("Expecting property name")
        key, cursor.offset = cursor.value(cursor.offset)
        if cursor.skip() != ":":
            raise self._unexpected("Expecting ':' delimiter")
        cursor.offset += 1
        if not (first := cursor.skip()):
            raise CutOffError(cursor.offset)
        depth, envelope, start, after_records = (
            self._depth,
            self._envelope,
            cursor.offset,
            self._inside[-1] == _ENVELOPE,
        )
        is_last = depth == len(self._path)
        if envelope.follow(depth, key):
            is_entry = envelope.takes_every_key(depth)
            is_empty = first == "n" and not is_entry and (is_last or envelope.takes_every_key(depth + 1))
            if is_last or is_entry or is_empty or first == "{":
                self._inside = self._inside[:-1] + _ENVELOPE
                if first == ("[" if is_last else "{"):
                    return self._enter(first)
                if not is_empty:
                    self._record(sink)
                    return False
        value, cursor.offset = cursor.value(start)
        envelope.pass_over(depth, key, value, start, after_records=after_records)
        return False

    def _enter(self, bracket: str) -> bool:
        self._inside += _ARRAY if bracket == "[" else _SEARCHED
        self._cursor.offset += 1
        return True

    def _move_on(self, entered: bool) -> None:
        """Passes the closing brackets and the comma that lie before the next element or key."""
        cursor = self._cursor
        while self._inside:
            closer = "]" if self._inside.endswith(_ARRAY) else "}"
            if (following := cursor.skip()) == closer:
                if self._inside.endswith(_SEARCHED) and not self._envelope.takes_every_key(self._depth):
                    raise BadFileError(self._envelope.why_no_records(None), cursor.offset)
                self._inside, entered = self._inside[:-1], False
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

    def _read(self, sink: Sink, limit: int, known: tuple[Any, int] | None = None) -> tuple[Any, int] | None:
        """The value at the cursor, and its end. None when it was rejected, and the cursor has moved past it."""
        start = self._cursor.offset
        try:
            value, end = known or self._cursor.value(start, limit)
            if not self._inside and not isinstance(value, dict):
                check_nothing_follows(self._cursor, start, end, is_array=isinstance(value, list))
        except MalformedError as error:
            if self._inside:
                raise
            reason, end, at = broken_value(self._cursor, error, lines=self._lines, is_first=self._values == 1)
            sink.reject(reason, start, end, at)
            self._cursor.offset = end
            if self._no_pieces and (piece_end := piece_after(self._cursor, start)):
                self._reject_piece(sink, piece_end)
            return None
        if self._no_pieces and not self._inside and is_piece(self._cursor, end):
            self._reject_piece(sink, end)
            return None
        return value, end

    def _reject_piece(self, sink: Sink, end: int) -> None:
        sink.reject(PIECE, self._cursor.offset, end, self._cursor.offset)
        self._cursor.offset = end

    def _unexpected(self, fault: str) -> MalformedError:
        at = self._cursor.offset
        if not (rest := self._cursor.bytes(at, at + 64).decode(errors="replace")):
            return CutOffError(at)
        return MalformedError(cause("[" + rest, 1, fault), at)
