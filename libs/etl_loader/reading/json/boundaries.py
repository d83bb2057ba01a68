"""Where records start and end when parsing cannot tell: in the middle of a file, and around broken text."""

import re
from contextlib import suppress

from etl_loader.errors import BadFileError, CutOffError, MalformedError, TooLongError
from etl_loader.reading.json.cursor import BLANK_BETWEEN_VALUES, Cursor
from etl_loader.reading.json.syntax_errors import CSV_QUOTED, cause
from etl_loader.schema.values import scan

# How far before a range its search for a first record begins.
LOOK_BACK_BYTES = 256

_HEAD_BYTES = 2**20
_LINES_TRIED = 1000
_SEARCH_BYTES = 8 * 2**20
_PROOF_BYTES = 2**16
# After a line that stops where a value is due, the next may be the inside of its record.
_CLOSED_LINE_END = re.compile(rb"[^\s:,\[]\s*\n")
# It starts at the line break because a search for one byte is quick.
_BETWEEN_LINES = re.compile(rb"\n(?:(?<=[}\]]\n)|(?<=[}\]]\r\n))[{\[]")
_BETWEEN_ELEMENTS = re.compile(rb"\}\s*,\s*(?=\{)")
_BETWEEN_OBJECTS = re.compile(rb"\}(?=\s*\{)")


def has_lines(cursor: Cursor) -> bool:
    """Whether records come a line at a time, so that a line break is where to go on after a bad one."""
    first = cursor.skip(BLANK_BETWEEN_VALUES)
    start = cursor.offset
    if b"\n" not in cursor.bytes(start, start + _HEAD_BYTES).rstrip():
        return first in ("{", "[") and bool(_BETWEEN_LINES.search(cursor.bytes(start, start + _SEARCH_BYTES)))
    try:
        for _ in range(2):
            if not cursor.skip(BLANK_BETWEEN_VALUES):
                break
            end = cursor.value(cursor.offset, _HEAD_BYTES)[1]
            if b"\n" in cursor.bytes(cursor.offset, end):
                return False
            cursor.offset = end
    except (MalformedError, TooLongError) as error:
        if cursor.offset == start:
            return not isinstance(error, CutOffError | TooLongError) and _goes_on_in_lines(cursor, first)
    finally:
        cursor.offset = start
    return True


def guess_start(cursor: Cursor, offset: int, *, in_array: bool, lines: bool) -> int | None:
    """The first record that starts at `offset` or later. The range before this one proves the guess or refutes it."""
    with suppress(BadFileError):
        if lines and not in_array:
            while cursor.offset < offset:
                cursor.offset = cursor.find(_CLOSED_LINE_END, cursor.offset)
                if not cursor.skip(BLANK_BETWEEN_VALUES):
                    break
            return cursor.offset
        while cursor.offset < offset + _SEARCH_BYTES:
            cursor.offset = cursor.find(_BETWEEN_ELEMENTS if in_array else _BETWEEN_OBJECTS, cursor.offset)
            if not cursor.skip():
                break
            if (candidate := cursor.offset) >= offset and _leads_a_run(cursor, in_array):
                return candidate
    return None


def _goes_on_in_lines(cursor: Cursor, first: str) -> bool:
    head = cursor.bytes(cursor.offset, cursor.offset + _HEAD_BYTES).decode(errors="replace")
    lines = [line.strip() for line in head.split("\n", _LINES_TRIED)[1:_LINES_TRIED] if line.strip()]
    whole = sum(map(_is_whole, lines))
    # A broken document has a few lines that are JSON by themselves too, such as the last element of an array.
    return whole > 0 and (first not in "[{" or 2 * whole >= len(lines))


def _is_whole(line: str) -> bool:
    try:
        return line.startswith(("{", "[")) and scan(line)[1] == len(line)
    except (ValueError, RecursionError):
        return False


def _leads_a_run(cursor: Cursor, in_array: bool) -> bool:
    """Whether a sequence of valid records starts at the cursor, which is left at the end of what was checked.

    Text in a string soon fails to parse, and an array inside a record soon closes.
    """
    enough = cursor.offset + _PROOF_BYTES
    with suppress(MalformedError):
        while cursor.offset < enough:
            cursor.offset = cursor.value(cursor.offset)[1]
            following = cursor.skip()
            if not in_array:
                return following in ("{", "")
            if following != ",":
                return cursor.bytes(cursor.offset, cursor.offset + 64).strip() == b"]"
            cursor.offset += 1
            cursor.skip()
        return True
    return False


LINE_CUT_OFF = "The line ends before its record does. It may have been cut off."
_OBJECT_CUT_OFF = "The object ends before all its brackets and quotes are closed. It may have been cut off."
PIECE = "The value may be a fragment of a broken record, where drop and hash cannot find their keys. Correct the text."

_LOOK_AHEAD_BYTES = 2**16
_LINE_END = re.compile(rb"(?=\r?\n)")
_ANY_LINE_END = re.compile(rb"(?=[\r\n])")
_LINE_BREAK = re.compile(rb"[\r\n]")
_INDENTED_KEY = re.compile(rb'\{[ \t]*\r?\n([ \t]{1,64})"')
_LINE_BEFORE_A_RECORD = re.compile(rb"[^\r\n]{2,}+(?=[\r\n]++\{[^\r\n]*+(?<=\})(?:[\r\n]|\Z))")
# Lines that can neither be a piece of a broken value nor lead into one, and then an object at the margin.
_STRAY_LINE = rb'[^\s,:"\[\]{}][^\r\n]*+(?<![,:\[])'
_STRAY_LINES = re.compile(rb"(?:%b[\r\n]++)+(?=\{)" % _STRAY_LINE)
_STRAY_LAST_LINES = re.compile(rb"(?:%b[\r\n]*+)++\Z" % _STRAY_LINE)
# `}{}` within a line is more likely to be in a string, such as a format, than to lead to an empty record.
_BEFORE_AN_OBJECT = re.compile(rb"\}(?=\s*+\{\s*+[^}]|[ \t]*+[\r\n]\s*+\{)")
_GOES_ON = re.compile(rb"\s*+[,}\]]")


def broken_value(cursor: Cursor, error: MalformedError, *, lines: bool, is_first: bool) -> tuple[str, int, int]:
    """Why the top-level value at the cursor is rejected, where it ends, and where its fault is.

    Raises `error` if there is no safe place to go on from.
    """
    start = cursor.offset
    reason, at = error.reason, error.at or start
    if isinstance(error, CutOffError) and not lines:
        raise error
    if end := _indented_object_end(cursor):
        if at >= end:
            reason = _OBJECT_CUT_OFF if cursor.bytes(end, end + 1) else LINE_CUT_OFF
    elif lines:
        end = cursor.find(_LINE_END, start)
        if at >= end:
            reason = LINE_CUT_OFF
    elif cursor.bytes(start, start + 1) == b"{":
        if end := _cut_line_end(cursor, at):
            reason, at = LINE_CUT_OFF, end
        else:
            end = cursor.find(_BEFORE_AN_OBJECT, start)
    elif _starts_stray_lines(cursor, is_first=is_first):
        end = cursor.find(_ANY_LINE_END, start)
    else:
        raise error
    return reason, end, min(at, end)


def check_nothing_follows(cursor: Cursor, start: int, end: int, *, is_array: bool) -> None:
    """Raises MalformedError if the value is only the start of other text, such as a date or a row of CSV."""
    after = cursor.bytes(end, end + 256)
    rest = after.lstrip(b" \t\x1a")
    if not rest or rest.startswith((b"\r", b"\n")) or (is_array and rest.startswith((b"[", b"{"))):
        return
    at = end + len(after) - len(rest)
    shown = cursor.bytes(max(start, end - 256), end).decode(errors="replace")
    text = shown + after.decode(errors="replace")
    if (at > end or rest.startswith((b"[", b"{", b'"'))) and not re.match(CSV_QUOTED, text):
        try:
            cursor.value(at)
            return
        except MalformedError:
            pass
    raise MalformedError(cause(text, len(shown) + at - end, "Extra data"), at)


def is_piece(cursor: Cursor, end: int) -> bool:
    """Whether a comma or a closing bracket follows `end`, so that the value before it lies inside another."""
    return _GOES_ON.match(cursor.bytes(end, end + 1024)) is not None


def piece_after(cursor: Cursor, start: int) -> int | None:
    """The end of the next object or array, if it seems to be a fragment of the broken text from `start` to the cursor.

    That is so when the text stops where a value is expected.
    """
    is_due = cursor.bytes(start, cursor.offset).rstrip().endswith((b":", b",", b"["))
    if is_due and cursor.skip(BLANK_BETWEEN_VALUES) in ("{", "["):
        with suppress(MalformedError):
            return cursor.value(cursor.offset)[1]
    return None


def _indented_object_end(cursor: Cursor) -> int | None:
    """For a pretty-printed object at the cursor: the next brace that stands further left than its keys."""
    start = cursor.offset
    if not (key := _INDENTED_KEY.match(cursor.bytes(start, start + 128))):
        return None
    margin = rb"\r?\n[ \t]{0,%d}" % (len(key[1]) - 1)
    return cursor.find(re.compile(rb"%b\}|(?=%b\{)" % (margin, margin)), start)


def _cut_line_end(cursor: Cursor, at: int) -> int | None:
    """The end of the cursor's line, if the parser got that far and the next line looks like a whole record."""
    start = cursor.offset
    if not _LINE_BREAK.search(cursor.bytes(start, at + 1)):
        return None
    line = _LINE_BEFORE_A_RECORD.match(cursor.bytes(start, at + _LOOK_AHEAD_BYTES))
    return start + line.end() if line else None


def _starts_stray_lines(cursor: Cursor, *, is_first: bool) -> bool:
    """Whether the cursor is at text between objects or after them, such as a program's log among its output."""
    if cursor.offset >= cursor.stray_until:
        ahead = cursor.bytes(cursor.offset, cursor.offset + _LOOK_AHEAD_BYTES)
        may_be_last = not is_first and len(ahead) < _LOOK_AHEAD_BYTES
        if found := _STRAY_LINES.match(ahead) or (may_be_last and _STRAY_LAST_LINES.match(ahead)):
            cursor.stray_until = cursor.offset + found.end()
    return cursor.offset < cursor.stray_until
