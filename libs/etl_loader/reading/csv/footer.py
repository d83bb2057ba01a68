"""The totals and notes that follow a table's last record."""

import re
from decimal import Decimal

from etl_loader.reading.csv.dialect import Row
from etl_loader.reading.csv.header import shape
from etl_loader.reading.csv.layout import Layout

FOOTER_BYTES = 2**11

_MOST_ROWS = 10
_TOTAL = re.compile(r"(?i)\W*(grand |sub-?)?(totals?|sum|summe|gesamt(summe|betrag)?|totaa?le?|summa)(\W.{0,40})?")
_ONLY_TOTAL = re.compile(r"(?i)\W*(grand )?totals?\W*")
# As database clients count their rows, and as a code fence or a report ends.
_LAST_LINE = re.compile(r"(?i)\(?\d+ (rows?|records?)( affected| selected)?[.)]?|#\s.*|```|\W*end of \w+\W*|\x1a")
_NOTE = re.compile(r"(?i)(source|notes?|generated|exported|printed)\b.{3,}|[*©].* .*")


def is_footer(text: bytes, offset: int, layout: Layout) -> bool:
    """Whether the rest of the file, which starts at `offset`, has totals or notes and no record."""
    has_totals = is_apart = False
    count = at = 0
    for row in layout.dialect.rows(text, 0):
        is_apart, at = is_apart or row.start > at or bool(row.cells and not row.filled), row.end
        if row.cells and not row.filled:
            continue
        count += 1
        if count > _MOST_ROWS or not row.cells or len(layout.keys) < 2:
            return False
        if _is_totals(row, offset, layout):
            has_totals = True
        elif not _is_note(row, layout, is_apart=is_apart or has_totals):
            return False
    return count > 0 and offset > layout.start


def _is_note(row: Row, layout: Layout, *, is_apart: bool) -> bool:
    text = row.filled[0]
    # A spreadsheet fills a note's row up with empty fields. Otherwise, a note's commas may split it.
    is_alone = len(row.filled) == 1 or (len(row.cells) != layout.width and layout.shapes[0] != "text")
    if not (is_alone and row.cells[0].strip() and all(shape(cell) == "text" for cell in row.filled)):
        return False
    if _LAST_LINE.fullmatch(text) or (_NOTE.fullmatch(text) and (is_apart or ":" in text)):
        return True
    is_no_value = layout.shapes[0] != "text" or len(row.cells) != layout.width or len(text.split()) > 3
    return is_apart and " " in text and is_no_value


def _is_totals(row: Row, offset: int, layout: Layout) -> bool:
    """Whether the row has a label such as Total and sums. A record of a firm named Total has other text too."""
    shapes = [shape(cell) for cell in row.cells]
    labels = [index for index, own in enumerate(shapes) if own not in (None, "number")]
    amounts = [index for index, own in enumerate(shapes) if own == "number"]
    if not amounts or len(labels) > 1 or any(not _TOTAL.fullmatch(row.cells[index].strip()) for index in labels):
        return False
    is_misplaced = any(layout.shapes[index : index + 1] != ["text"] for index in labels)
    above = [each for each in layout.rows if each.end <= offset]
    gaps = [index for index in range(len(layout.keys)) if not "".join(row.cells[index : index + 1]).strip()]
    has_gaps = any(all("".join(each.cells[index : index + 1]).strip() for each in above) for index in gaps)
    if labels and (is_misplaced or (has_gaps and _ONLY_TOTAL.fullmatch(row.cells[labels[0]].strip()))):
        return True
    return len(above) > 1 and bool(labels or has_gaps) and any(_adds_up(above, row, index) for index in amounts)


def _adds_up(above: list[Row], row: Row, index: int) -> bool:
    cells = [each.cells[index] for each in above if index < len(each.cells) and shape(each.cells[index]) == "number"]
    return any(
        len(cells) > 1 and sum(_amount(cell, mark) for cell in cells) == _amount(row.cells[index], mark) != 0
        for mark in ".,"
    )


def _amount(cell: str, mark: str) -> Decimal:
    whole, _, fraction = (re.sub("[^0-9]", "", part) for part in cell.partition(mark))
    return Decimal(f"{'-' * bool(re.search('[-(]', cell))}0{whole}.{fraction}0")
