"""A CSV file's dialect (delimiter, quote, escape), and its detection from the first rows."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from etl_core.config.csv import CsvSettings
from etl_loader.errors import BadFileError

LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n|\Z)")

DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_ROWS_TRIED = 200
# Another delimiter in a field, where neither a number nor a sentence would have it.
_STRAY_DELIMITER = re.compile(r"[\t|]|;(?! )|,(?![ \d])|(?<!\d),\d|,\d+,|^\"|\"$")


class Row(NamedTuple):
    start: int
    end: int
    # Empty if a quote is broken.
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [text for cell in self.cells if (text := cell.strip())]


@dataclass(frozen=True)
class Dialect:
    delimiter: str = ","
    # "" for none.
    quote: str = '"'
    has_escapes: bool = False
    # Spaces around a field are layout, as in `a, b, c`.
    is_padded: bool = False

    def __str__(self) -> str:
        marks = {"": "no quotes", "'": "single quotes"}.get(self.quote), "backslash escapes" * self.has_escapes
        return ", ".join(filter(None, (DELIMITERS.get(self.delimiter, repr(self.delimiter)), *marks)))

    @cached_property
    def record(self) -> re.Pattern[bytes]:
        """A record of any width, with its line end."""
        return self._compiled(r"{field}(?:{delimiter}{field})*+{end}")

    @cached_property
    def up_to_broken_field(self) -> re.Pattern[bytes]:
        """The sound fields of a broken record. The group is the rest up to a closing quote, if there is one."""
        return self._compiled(r"(?:{field}{delimiter})*+ *+(?=({quoted})?)")

    def standard_record(self, width: int) -> re.Pattern[bytes]:
        """A record of this width that Arrow reads as it stands."""
        if self.is_padded:
            return re.compile(b"(?!)")
        other = r"\\" * self.has_escapes
        quoted = f'"[^"{other}]*+(?:""[^"{other}]*+)*+"'.replace('"', self.quote)
        bare = rf"[^{re.escape(self.delimiter)}\r\n{other}]*+"
        field = f"(?:{quoted}|(?!{self.quote}){bare})" if self.quote else f'(?!"){bare}'
        return re.compile(rf"{field}(?:{re.escape(self.delimiter)}{field}){{{width - 1}}}+(?:\r\n?|\n)".encode())

    def fields(self, record: bytes) -> list[bytes | None]:
        """The values of a sound record. An empty field without quotes is None."""
        quote, line = self.quote.encode(), record.rstrip(b"\r\n")
        if self.delimiter == " ":
            line = line.rstrip(b" ")
        values: list[bytes | None] = []
        for field in self._fields.findall(line + self.delimiter.encode()):
            field = field.strip(b" ") if self.is_padded else field
            is_quoted = bool(quote) and field.startswith(quote)
            field = field.rstrip(b" ")[1:-1] if is_quoted else field
            if self.has_escapes and b"\\" in field:
                field = self._escaped[is_quoted].sub(lambda found: found[0][1:], field)
            elif is_quoted:
                field = field.replace(quote * 2, quote)
            values.append(field if field or is_quoted else None)
        return values

    def cells(self, record: bytes) -> list[str]:
        return [(field or b"").decode(errors="replace") for field in self.fields(record)]

    def rows(self, text: bytes, start: int) -> Iterator[Row]:
        """The rows of a text, without its empty lines."""
        while start < len(text):
            sound = self.record.match(text, start)
            found = sound or LINE.match(text, start)
            assert found
            if found[0].strip(b" \r\n"):
                yield Row(start, found.end(), self.cells(found[0]) if sound else [])
            start = found.end()

    @cached_property
    def _fields(self) -> re.Pattern[bytes]:
        return self._compiled("({field}){delimiter}")

    @cached_property
    def _escaped(self) -> tuple[re.Pattern[bytes], ...]:
        """Patterns for an escape sequence, outside quotes and inside.

        It stands for its second character, and any other backslash is text.
        """
        escape = r"\\[\\{quote}{delimiter}\r\n]"
        return self._compiled(escape), self._compiled(escape + "|{quote}{quote}" * bool(self.quote))

    def _compiled(self, pattern: str) -> re.Pattern[bytes]:
        quote, delimiter = self.quote, re.escape(self.delimiter)
        inside, bare = '[^"]*+(?:""[^"]*+)*+', rf"[^{delimiter}\r\n]*+"
        if self.has_escapes:
            inside, bare = r'(?:[^"\\]++|\\.|"")*+', rf"(?:[^{delimiter}\r\n\\]++|\\[^\r\n]?+)*+"
        quoted = f'"{inside}"'.replace('"', quote)
        spaces = "" if self.delimiter == " " else " *+"
        field = " *+" * self.is_padded + (f"(?>{quoted}{spaces}|(?!{quote}){bare})" if quote else bare)
        parts = {"field": field, "quoted": quoted, "quote": quote, "delimiter": delimiter, "end": r"(?:\r\n?|\n|\Z)"}
        return re.compile(pattern.format(**parts).encode(), re.DOTALL)


def usual_width(rows: Sequence[Row]) -> int:
    """The commonest number of fields. The more fields a row fills, the likelier it is to belong to the table."""
    votes = Counter[int]()
    for row in rows:
        votes[len(row.cells)] += min(len(row.filled), 4) ** 2
    return max(votes, key=votes.__getitem__, default=0)


class _Trial(NamedTuple):
    """How well a dialect reads the first rows."""

    dialect: Dialect
    width: int
    # The shares of the rows that are split at all, that have the usual width, and that seem to hold another delimiter.
    split: float
    regular: float
    stray: float

    @property
    def score(self) -> float:
        return self.split + self.regular - self.stray / 2


def find_dialect(head: bytes, start: int, given: CsvSettings) -> Dialect:
    """The dialect of the rows from `start` on. Raises BadFileError if two delimiters serve equally well."""
    delimiters = [given.delimiter] if given.delimiter else [each for each in DELIMITERS if each.encode() in head]
    trials = [_best_trial(head, start, delimiter, given) for delimiter in delimiters or ","]
    best, *others = sorted(trials, key=lambda trial: (trial.width > 1, trial.score, trial.width), reverse=True)
    if given.delimiter or not delimiters:
        return best.dialect
    if best.width <= 1 or best.split < 0.25:
        return next((each.dialect for each in trials if each.dialect.delimiter == ","), Dialect())
    rivals = [each for each in others if each.width > 1 and each.regular >= best.regular and each.stray <= best.stray]
    # Text seldom holds a tab, or the same number of any mark on every line.
    rivals = [each for each in rivals if each.width > best.width - 2 or each.dialect.delimiter == "\t"]
    if tabs := [each for each in (best, *rivals) if each.dialect.delimiter == "\t"]:
        return tabs[0].dialect
    if rivals:
        one, other = best.dialect.delimiter, rivals[0].dialect.delimiter
        raise BadFileError(
            f"The delimiter is ambiguous: the rows split as evenly at {DELIMITERS[one]} as at {DELIMITERS[other]}. "
            f'Give the feed csv.delimiter = "{one}" or "{other}".'
        )
    return best.dialect


def _best_trial(head: bytes, start: int, delimiter: str, given: CsvSettings) -> _Trial:
    """The trial of this delimiter, with the quotes, escapes and padding that suit it."""
    mark, opening = re.escape(delimiter).encode(), head[start : start + 2**15]
    lines = [line for line in opening.splitlines()[:_ROWS_TRIED] if delimiter.encode() in line]

    def quoted_fields(quote: bytes) -> int:
        return len(re.findall(rb"(?<![^%b\r\n ])%b[^%b]{0,999}+%b(?![^%b\r\n])" % (mark, *[quote] * 3, mark), opening))

    def better(one: _Trial, dialect: Dialect, *, in_a_tie: bool = False) -> _Trial:
        other = _trial(head, start, dialect)
        return other if other.regular > one.regular or (in_a_tie and other.regular == one.regular) else one

    quote, is_padded = '"' if given.quote is None else given.quote, delimiter == " " or _is_padded(lines, mark)
    best = _trial(head, start, Dialect(delimiter, quote, given.escape == "\\", is_padded))
    if given.quote is None and quoted_fields(b'"') < (singles := quoted_fields(b"'")) / 2:
        best = better(best, replace(best.dialect, quote="'"), in_a_tie=singles >= max(2, len(lines) - 1))
    elif given.quote is None and delimiter in "\t|" and b'"' in head and not quoted_fields(b'"'):
        best = better(best, replace(best.dialect, quote=""))
    if given.escape is None and re.search(rb"\\[\"'%b]" % mark, head):
        # Outside quotes, an escaped quote breaks no row. It shows by there being no other kind.
        inner_quotes = set(re.findall(rb'(?<=([^%b\r\n]))"(?=[^%b\r\n])' % (mark, mark), head))
        best = better(best, replace(best.dialect, has_escapes=True), in_a_tie=inner_quotes == {b"\\"})
    return best


def _is_padded(lines: Sequence[bytes], mark: bytes) -> bool:
    """Whether every line ends in a space, or every field without quotes has one between it and a delimiter."""
    bare = [re.sub(rb'"[^"]*+"', b'"', line) for line in lines]
    is_tight = any(re.search(rb'(?<! )%b(?![ "%b]|$)' % (mark, mark), line) for line in bare)
    spaced = sum(bool(re.search(rb" %b|%b " % (mark, mark), line)) for line in bare)
    return len(bare) > 1 and (all(line.endswith(b" ") for line in bare) or (not is_tight and spaced > 0.9 * len(bare)))


def _trial(head: bytes, start: int, dialect: Dialect) -> _Trial:
    # One backslash may settle the matter, wherever it is.
    tried = islice(dialect.rows(head, start), 10 * _ROWS_TRIED if b"\\" in head else _ROWS_TRIED)
    rows = [row for row in tried if row.filled or not row.cells]
    width, count = usual_width(rows), len(rows) or 1
    regular = [row for row in rows if len(row.cells) == width]
    quoted = re.compile(
        rf'(?<![^{re.escape(dialect.delimiter)}]) *+"(?:[^"]++|"")*+"(?![^{re.escape(dialect.delimiter)}])'
    )
    bare = [
        quoted.sub("", head[row.start : row.end].decode(errors="replace").rstrip()) for row in regular[:_ROWS_TRIED]
    ]
    stray = sum(any(map(_STRAY_DELIMITER.search, line.split(dialect.delimiter))) for line in bare)
    split = sum(len(row.cells) > 1 for row in rows)
    return _Trial(dialect, width, split / count, len(regular) / count, stray / (len(bare) or 1))
