"""Where a file's table starts, and whether its first row is a header."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from etl_core.config.csv import CsvSettings
from etl_loader.errors import BadFileError
from etl_loader.reading.csv.dialect import Row, usual_width
from etl_loader.reading.csv.names import KnownKeys, folded, numbered
from etl_loader.schema.readings import is_missing

_MOST_NOTES = 100
_ROWS_COMPARED = 100
# What a value may look like and a column's name seldom does. The first that matches is its shape.
_SHAPES = re.compile(
    r"(?P<time>\d{1,4}[-/.]\d\d?[-/.]\d{1,4}([T ].*)?|\d\d?:\d\d.{0,16}"
    r"|\d\d?[-/ ]\w{3,9}\.?[-/ ]\d{2,4}(\W.*)?|\d{4}-\d\d)"
    r"|(?P<number>[-+(]?[$£€¥]? ?-?[.,]?\d[\d.,' \xa0\u202f]*+([eE][-+]?\d+)? ?[$£€%)]?)"
    r"|(?P<flag>(?i:true|false))"
    r"|(?P<address>[^@\s]++@[^@\s]++|https?://\S++)"
    r"|(?P<code>[A-Z]{0,5}[-_/#]?\d[-_/:.\dA-Z]++|(?=.{0,9}\d)[-\da-f]{8,}+)"
)
_NAMES_OVER_VALUES = {("time", "number"), ("code", "number"), ("number", "flag")}
_YEAR = re.compile(r"(19|20)\d\d")
_COMMON_NAMES = re.compile(
    r"(?i)(^|[^a-z])(id|name|date|time|type|code|key|value|title|description|status|city|country|email|category)s?$"
)


class Start(NamedTuple):
    """The top of the table, as indexes of the file's rows."""

    first: int
    is_header: bool
    # False if only custom speaks for the header: its cells are text, and so is everything below them.
    is_sure: bool = True


def shape(cell: str) -> str | None:
    """The kind of value that the cell looks like. None if it is empty or stands for a missing value."""
    if not (text := cell.strip()) or is_missing(text):
        return None
    found = _SHAPES.fullmatch(text) if len(text) < 300 else None
    return found.lastgroup or "text" if found else "text"


def column_shapes(rows: Sequence[Row], width: int) -> list[str | None]:
    """The shape that most of each column's values have. It is "text" where many are text, and None without any."""
    shapes: list[str | None] = []
    for index in range(width):
        counts = Counter(filter(None, (shape(row.cells[index]) for row in rows if index < len(row.cells))))
        is_text = counts["text"] > 0.4 * counts.total()
        shapes.append("text" if is_text else next((name for name, _ in counts.most_common() if name != "text"), None))
    return shapes


class _Top:
    """The first rows of a file, compared with the rows below them."""

    def __init__(self, rows: Sequence[Row], known: KnownKeys, names: Sequence[str]) -> None:
        self.rows, self.width = rows, usual_width(rows)
        self._known, self._given = known, set(map(folded, names))
        regular = [row for row in rows if len(row.cells) == self.width and row.filled]
        self.body = regular[max(1, min(len(regular) // 3, _MOST_NOTES)) :][:_ROWS_COMPARED]
        self._shapes = column_shapes(self.body, self.width)
        # The columns in use, which leaves out the empty ones that a spreadsheet adds.
        self.extent = max((len(row.filled) for row in self.body or regular), default=self.width)

    def votes(self, row: Row) -> tuple[int, int]:
        """How many of the row's cells look like the names of their columns, and how many like their values."""
        cells = [cell.strip() for cell in row.cells]
        years = [int(cell) for cell in cells if _YEAR.fullmatch(cell)]
        steps = {later - earlier for earlier, later in pairwise(years)}
        names = values = 0
        for index, (cell, usual) in enumerate(zip(cells, self._shapes, strict=False)):
            own = shape(cell)
            if not own or usual in (None, "text"):
                continue
            below = (each.cells[index].strip() for each in self.body)
            if (
                (_YEAR.fullmatch(cell) and (steps or names) and len(steps) < 2 and not any(map(_YEAR.fullmatch, below)))
                or own == "text"
                or (own, usual) in _NAMES_OVER_VALUES
            ):
                names += 1
            else:
                values += 1
        return names, values

    def has_known_names(self, row: Row) -> bool:
        given = sum(folded(cell) in self._given for cell in row.filled)
        return 2 * max(given, self._known.count(row.filled)) > len(row.filled) >= min(2, self.extent)

    def is_wide(self, row: Row) -> bool:
        """Whether the row fills enough of the table to be its header or a record. A title does not."""
        # pandas gives its index no name.
        filled = len(row.filled) + (len(row.cells) == self.width > 1 and not row.cells[0] and bool(row.cells[1]))
        return 2 * filled > self.extent and not (row.cells[0].startswith("#") and len(row.cells) != self.width)

    def is_header(self, row: Row) -> bool:
        names, values = self.votes(row)
        return self.is_wide(row) and ((names > values and len(row.cells) >= self.extent) or self.has_known_names(row))

    def is_record(self, row: Row) -> bool:
        names, values = self.votes(row)
        return len(row.cells) == self.width and self.is_wide(row) and values > names and not _is_label(row)

    def is_sparse_record(self, row: Row) -> bool:
        names, values = self.votes(row)
        return len(row.cells) == self.width and values > 0 and not names and not _is_label(row)

    def repeats_below(self, index: int) -> bool:
        """Whether a cell of the row comes again in its column, as a value may and a name does not."""
        row = self.rows[index]
        others = [each for each in self.rows[index + 1 :] if each.cells != row.cells]
        return any(
            cell.strip() and any(each.cells[column : column + 1] == [cell] for each in others)
            for column, cell in enumerate(row.cells[:_ROWS_COMPARED])
        )

    def is_set_apart(self, index: int) -> bool:
        """Whether an empty row comes before this one."""
        before = self.rows[index - 1]
        return index > 0 and (before.end < self.rows[index].start or (bool(before.cells) and not before.filled))


def find_start(rows: Sequence[Row], given: CsvSettings, known: KnownKeys) -> Start:
    """Finds where the table starts. Raises BadFileError if that is ambiguous. `rows` are not all empty."""
    top = _Top(rows, known, given.column_names)
    filled = [index for index, row in enumerate(rows) if row.filled or not row.cells][:_MOST_NOTES]
    candidates = filled[:1] if given.skip_rows is not None else filled
    if given.header is not False and (header := _plain_header(top, candidates)) is not None:
        return Start(header, True)
    first = next((index for index in candidates if rows[index].filled and top.is_wide(rows[index])), candidates[0])
    regular = next((index for index in candidates if index >= first and len(rows[index].cells) == top.width), first)
    if top.is_set_apart(regular) and len(rows[first].cells) < top.extent:
        first = regular
    row = rows[first]
    names, values = top.votes(row)
    if not top.body:
        values = sum(shape(cell) not in (None, "text") for cell in row.cells)
    is_numbered = known.stored[:1] == [numbered(0)] and numbered(1) in known.stored
    is_common = any(_COMMON_NAMES.search(cell) for cell in row.filled) or (known.count(row.filled) > 0)
    is_record = values > names or (not is_common and (is_numbered or top.repeats_below(first)))
    is_record = is_record or bool(given.column_names and not names)
    is_header = not is_record if given.header is None else given.header
    if is_header and given.header is None and names == values > 0 and not is_common:
        raise _doubt("Cannot tell whether the first row is a header.", row)
    above = [index for index in candidates if index < first]
    if above and not top.is_set_apart(first) and not rows[first - 1].cells:
        if is_header or given.header is None:
            raise BadFileError(
                "The header has a broken quote. Correct it, or give the feed csv.skip_rows.", rows[first - 1].start
            )
        return Start(first - 1, False)
    if is_header:
        if above and not top.is_set_apart(first) and not is_common and _may_be_header(rows[first - 1], top, given):
            raise _doubt("Cannot tell whether this line is a title or the header.", rows[first - 1])
        return Start(first, True, is_common or given.header is True)
    while first - 1 in above and top.is_sparse_record(rows[first - 1]):
        first -= 1
    if first - 1 in above and not top.is_set_apart(first) and _may_be_header(rows[first - 1], top, given):
        raise _doubt("Cannot tell whether this line is a title, or a header with too few names.", rows[first - 1])
    return Start(first, False)


def _plain_header(top: _Top, candidates: Sequence[int]) -> int | None:
    """The row that is plainly a header, if no record comes before it."""
    best: int | None = None
    records = 0
    for index in candidates:
        row = top.rows[index]
        if not row.filled:
            continue
        if top.is_record(row):
            # Lines such as `Serial,1234` above the header look like records of a narrow table.
            records += 1
            if (best is not None and records > 1) or records > 10 or index == candidates[0]:
                break
        elif top.is_header(row) and (not records or top.is_set_apart(index)):
            if best is None or _outranks(top, index, best):
                best, records = index, 0
        elif best is not None and len(row.cells) == top.width and top.is_wide(row) and not any(top.votes(row)):
            break
        if best is not None and top.has_known_names(top.rows[best]):
            break
    return best


def _outranks(top: _Top, index: int, earlier: int) -> bool:
    """Whether the earlier row is a note, such as `Report,Sales`, or names groups of this row's columns."""
    row, other = top.rows[index], top.rows[earlier]
    if list(map(folded, row.filled)) == list(map(folded, other.filled)):
        return False
    adjoins_rows = index + 1 < len(top.rows) and not top.is_set_apart(index + 1)
    is_as_full = len(row.filled) == len(other.filled) and top.is_set_apart(index) and adjoins_rows
    is_better = (is_as_full or len(row.filled) > len(other.filled)) and not top.votes(row)[1]
    return is_better or _is_label(other) or top.has_known_names(row)


def _is_label(row: Row) -> bool:
    return bool(row.filled) and (row.filled[0].endswith(":") or row.filled[0].startswith("# "))


def _may_be_header(row: Row, top: _Top, given: CsvSettings) -> bool:
    if given.header is False or given.column_names or not row.filled or re.match(r"[#;%/*\[]", row.filled[0]):
        return False
    are_names = all(shape(cell) == "text" and not re.search("[:=]", cell) for cell in row.filled)
    return are_names and len(row.cells) != top.width and (len(row.filled) > 1 or top.width == 2)


def _doubt(what: str, row: Row) -> BadFileError:
    return BadFileError(
        f"{what} Give the feed csv.header = true or false, and csv.skip_rows for the lines above the table.", row.start
    )
