"""What a field's text stands for. `Notation.value` defines it, and `in_bulk` is quicker for plain spellings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_loader.reading.arrays import Flags, arrow, bitmap, laid_out, matching, of_bytes, true_flags, validity
from etl_loader.schema.values import read_fraction


class NotANumber(Enum):
    """Text that looks like a number and must stay as written, so that one such value makes its column text."""

    # 007, +4712345678, 12E3, or more digits than an integer holds.
    CODE = 1
    # 1,234.
    AMBIGUOUS = 2


_BOOLEANS = {spell(str(value)): value for value in (True, False) for spell in (str, str.lower, str.upper)}
_MINUS = "\u2212"
_SPACES = " \xa0\u202f"
_WORDS = "|".join(_BOOLEANS)
# Every field that is more than text matches these. Python's is written so that it never backtracks.
NUMBERLIKE = rf"^[{_SPACES}]*([-{_MINUS}+.,'0-9{_SPACES}]*([0-9][eE][-+]?[0-9]+)?|{_WORDS})[{_SPACES}]*$"
_is_numberlike = re.compile(
    rf"[{_SPACES}]*+([-{_MINUS}+.,'0-9{_SPACES}]*+((?<=[0-9])[eE][-+]?[0-9]+)?|{_WORDS})[{_SPACES}]*+"
).fullmatch
_is_integer = re.compile(r"-?(?:0|[1-9][0-9]{0,18})").fullmatch
_is_code = re.compile(r"[-+]?(?:[0-9]+(?:[eE][0-9]+)?|0[0-9]+[.,][0-9]+)").fullmatch
_is_ambiguous = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}").fullmatch


def _fraction(mark: str) -> re.Pattern[str]:
    whole = "(?:0|[1-9][0-9]*)"
    return re.compile(rf"[-+]?(?:{whole}?[{mark}][0-9]+(?:[eE][-+]?[0-9]+)?|{whole}[eE][-+][0-9]+)")


def _grouped(mark: str, separator: str) -> re.Pattern[str]:
    groups = rf"[1-9][0-9]{{0,2}}(?P<separator>[{separator}'{_SPACES}])[0-9]{{3}}(?:(?P=separator)[0-9]{{3}})*"
    return re.compile(rf"[-+]?{groups}(?P<fraction>[{mark}][0-9]+)?")


_FRACTIONS = {mark: _fraction(mark) for mark in ".,"}
_GROUPED = {".": _grouped(".", ","), ",": _grouped(",", ".")}


@dataclass(frozen=True)
class Notation:
    """How one column writes its numbers."""

    # None where the file does not tell, so that each value must speak for itself.
    decimal: str | None = "."
    # Whether 1,234 or 1.234, with the mark that is not the decimal one, is known to be a thousand and more.
    has_groups: bool = False

    def value(self, text: str) -> Any:
        """The number or boolean as JSON would give it, None for blanks, a NotANumber, or else the text."""
        if _is_integer(text):
            return number if -(2**63) <= (number := int(text)) < 2**63 else NotANumber.CODE
        if not _is_numberlike(text):
            return text
        if (bare := text.strip(_SPACES).replace(_MINUS, "-")) != text:
            return text if type(value := self.value(bare)) is str else value
        if not text or text in _BOOLEANS:
            return _BOOLEANS.get(text)
        if _is_code(text):
            return NotANumber.CODE
        if _is_ambiguous(text) and not (self.decimal and (self.has_groups or self.decimal in text)):
            return NotANumber.AMBIGUOUS
        for mark in self.decimal or ".,":
            if _FRACTIONS[mark].fullmatch(text):
                return _fraction_of(text.replace(mark, "."))
            if (found := _GROUPED[mark].fullmatch(text)) and (found["fraction"] or self.has_groups):
                plain = text.replace(found["separator"], "").replace(mark, ".").removeprefix("+")
                return _fraction_of(plain) if found["fraction"] else Notation().value(plain)
        return NotANumber.AMBIGUOUS if any(each.fullmatch(text) for each in _FRACTIONS.values()) else text

    def in_bulk(self, texts: pa.Array, kind: str) -> pa.Array:
        """The values for a column of this type, with null where `value` must decide. Decimals stay text."""
        if kind == "boolean":
            words = of_bytes(*(word.encode() for word, value in _BOOLEANS.items() if value))
            known = true_flags(pc.is_in(texts, of_bytes(*map(str.encode, _BOOLEANS))))
            return only(pc.is_in(texts, words), known)
        if kind == "integer":
            return _cast(texts, pa.int64(), r"0|-?[1-9]\d{0,17}")
        if self.decimal != "." or self.has_groups:
            texts = self._with_points(texts)
        if kind != "float":
            return only(texts, matching(texts, f"^({_PLAIN_FRACTION})$"))
        floats = _cast(texts, pa.float64(), _PLAIN_FRACTION)
        # A double holds any 15 digits. Longer text must be what the double prints as.
        if (is_long := np.diff(laid_out(texts)[1]) > 15).any():
            return only(floats, ~is_long | true_flags(pc.equal(only(floats, is_long).cast(pa.string()), texts)))
        return floats

    def _with_points(self, texts: pa.Array) -> pa.Array:
        is_plain = matching(texts, self._bulk_pattern)
        if self.has_groups:
            texts = pc.replace_substring(texts, "," if self.decimal == "." else ".", "")
        return only(texts if self.decimal == "." else pc.replace_substring(texts, ",", "."), is_plain)

    @cached_property
    def _bulk_pattern(self) -> str:
        if not self.decimal:
            return r"^-?\d+([.,](\d\d?|\d{4,}))?$"
        groups = rf"|[1-9]\d{{0,2}}([{',' if self.decimal == '.' else '.'}]\d{{3}})+" * self.has_groups
        return rf"^-?(\d+{groups})([{self.decimal}]\d+)?$"


_PLAIN_FRACTION = r"-?(0|[1-9]\d{0,17})(\.\d+)?"


def _fraction_of(text: str) -> Any:
    """Parses a decimal number, also with a leading `+` or `.`, which JSON does not allow."""
    return read_fraction(re.sub(r"^(-?)\.", r"\g<1>0.", text.removeprefix("+")) if text[0] in "+-." else text)


def only(array: pa.Array, flags: Flags) -> pa.Array:
    """The array with nulls where the flag is not set."""
    if array.offset:
        array = array.take(arrow(np.arange(len(array))))
    return pa.Array.from_buffers(array.type, len(array), [bitmap(flags & validity(array)), *array.buffers()[1:]])


def _cast(texts: pa.Array, target: pa.DataType, pattern: str) -> pa.Array:
    """The texts that match, as numbers. Arrow takes more than that, such as 007, 0x1F and 1e5."""
    codes, offsets = laid_out(texts)
    starts, lengths = offsets[:-1], np.diff(offsets)
    # Looking at the bytes is several times quicker than the pattern.
    if len(codes) and codes.min() >= ord("-") and codes.max() <= ord("9"):
        signs = codes.take(starts, mode="clip") == ord("-")
        first, second = (codes.take(starts + signs + step, mode="clip") for step in (0, 1))
        is_padded = (first == ord("0")) & (lengths > signs + 1) & (second != ord("."))
        ends_well = codes.take(starts + lengths - 1, mode="clip") >= ord("0")
        try:
            return only(texts, (lengths > 0) & (first >= ord("0")) & ~is_padded & ends_well).cast(target)
        except pa.ArrowInvalid:
            pass
    return only(texts, matching(texts, f"^({pattern})$")).cast(target)


def find_notations(
    columns: Sequence[Sequence[str]], kinds: Sequence[str], delimiter: str, given: str | None
) -> list[Notation]:
    """The notation of each column, from its first values. `kinds` has the types that the columns are known to have."""
    if given:
        return [Notation(given, has_groups=True)] * len(columns)
    shown = [_marks_shown(column) for column in columns]
    if delimiter == "," and "." in shown:
        # Then "1,5" is more likely a list.
        shown = ["." if mark == "." else None for mark in shown]
    in_file = {mark for mark in shown if mark}
    usual = next(iter(in_file)) if len(in_file) == 1 else None
    notations = []
    for column, mark, kind in zip(columns, shown, kinds, strict=True):
        is_numeric = kind in ("integer", "float") or kind.startswith("decimal")
        if mark:
            has_groups = is_numeric or any(_has_sure_groups(text, mark) for text in column)
            notations.append(Notation(mark, has_groups))
        elif usual:
            notations.append(Notation(usual, is_numeric))
        else:
            notations.append(Notation(None if delimiter == ";" or in_file else "."))
    return notations


def _marks_shown(column: Sequence[str]) -> str | None:
    """The decimal mark of a column of numbers, if some value leaves no doubt of it and none says otherwise."""
    marked = [text for text in map(str.strip, column) if "," in text or "." in text]
    marked = [text for text in marked if _is_numberlike(text) and not _is_ambiguous(text)]
    for mark in ".,":
        if marked and all(_FRACTIONS[mark].fullmatch(text) or _GROUPED[mark].fullmatch(text) for text in marked):
            # Without a fraction, 192.168.100.200 is as likely an address as a number.
            return mark if mark == "." or any(mark in text for text in marked) else None
    return None


def _has_sure_groups(text: str, mark: str) -> bool:
    return not _is_ambiguous(text.strip()) and bool(_GROUPED[mark].fullmatch(text.strip()))
