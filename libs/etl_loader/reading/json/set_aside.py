"""Takes out of the text the values that Arrow would refuse, so that it can parse the rest of their records.

Those are the values of json columns, which Arrow reads as `true`, and values that will be rescued, read as `null`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from etl_loader.reading.arrays import (
    Codes,
    Flags,
    Offsets,
    arrow,
    chosen,
    joined,
    laid_out,
    matching,
    of_bytes,
    spread,
    stretches,
    strings,
    true_flags,
)
from etl_loader.reading.arrow_fields import ArrowField
from etl_loader.reading.conversions import by_value
from etl_loader.reading.counting import count_strings, distinct
from etl_loader.reading.json.outline import Outline, Spans, in_strings
from etl_loader.reading.json.parser import Parser
from etl_loader.reading.tuning import Tuning
from etl_loader.schema.columns import Column
from etl_loader.schema.paths import Path, spell
from etl_loader.schema.readings import Read, TypeCounts
from etl_loader.schema.stats import FieldStats
from etl_loader.schema.values import json_text, scan

# How the values start that an undeclared column does not hold, unless it converts them. For json, any value but null.
_TAKEN_OUT = {
    "boolean": r'^["\[{\d-]',
    "integer": r'^(["tf\[{]|-?\d+\.\d*[1-9]$|-?\d{20,}$|-?9[3-9]\d{17}$)',
    "float": r'^["tf\[{]',
    "string": r"^[\[{]",
    "object": r'^["tf\[\d-]',
    "json": r'^["tf\[{\d-]',
}
_MAY_CONVERT = r'(?i)^(-?[01]|"([-+\d\s.e]*\d[-+\d\s.e]*|true|false|nan|[+-]?inf(inity)?|.*\\.*)")$'
_STAND_INS = of_bytes(b"null", b"true")


@dataclass(frozen=True)
class Aside:
    """The values that were taken from one key, in the order of the text."""

    # The field, after those that enclose it.
    chain: tuple[ArrowField, ...]
    spans: Spans
    texts: pa.Array
    # For each value, the record's index, and its index in each array that encloses it.
    rows: Offsets
    positions: tuple[Offsets, ...]

    @property
    def keys(self) -> tuple[str, ...]:
        return self.chain[-1].keys

    @property
    def is_rescued(self) -> bool:
        return _kind(self.chain[-1]) != "json"

    @property
    def path(self) -> Path:
        """The path of the values, with 0 for each index in an array."""
        steps = [step for field in self.chain[:-1] for step in ((field.key, 0) if field.repeated else (field.key,))]
        return (*steps, self.chain[-1].key)

    def of_rows(self, flags: Flags) -> "Aside":
        """The values of the flagged records only, with those records numbered anew."""
        kept = flags[self.rows]
        return replace(
            self,
            spans=self.spans.where(kept),
            texts=chosen(self.texts, kept),
            rows=(np.cumsum(flags) - 1)[self.rows[kept]],
            positions=tuple(each[kept] for each in self.positions),
        )


def chains_to_watch(
    fields: tuple[ArrowField, ...], wanted: Callable[[ArrowField], bool], above: tuple[ArrowField, ...] = ()
) -> Iterator[tuple[ArrowField, ...]]:
    for field in fields:
        if field.column and wanted(field):
            yield (*above, field)
        yield from chains_to_watch(field.fields, wanted, (*above, field))


def is_taken_out(field: ArrowField, texts: pa.Array) -> Flags:
    """Which of the field's values are for a json column, or surely do not fit."""
    if (kind := _kind(field)) not in _TAKEN_OUT:
        return np.zeros(len(texts), np.bool_)
    flags = matching(texts, _TAKEN_OUT[kind])
    if field.repeated:
        flags &= _first_codes(texts) != ord("[")
    if kind in ("boolean", "integer", "float"):
        flags[flags] = ~matching(chosen(texts, flags), _MAY_CONVERT)
    return flags


def find_values(outline: Outline, chain: tuple[ArrowField, ...], choose: Callable[[pa.Array], Flags]) -> Aside:
    """Those values of the chain's last field that `choose` flags, given their texts."""
    level, spans, arrays = 1, None, []
    for parent in chain[:-1]:
        spans = outline.opening_with(outline.values(parent.key, level, spans), "[" if parent.repeated else "{")
        if parent.repeated:
            arrays.append((outline.marks(level + 1), spans))
        level += 1 + parent.repeated
    spans = outline.values(chain[-1].key, level, spans)
    texts = stretches(outline.codes, *spans)
    is_taken = choose(texts)
    spans = spans.where(is_taken)
    positions = tuple(
        marks.searchsorted(spans.starts) - marks.searchsorted(array.starts[array.holding(spans.starts)]) - 1
        for marks, array in arrays
    )
    rows = outline.offsets.searchsorted(spans.starts, side="right") - 1
    return Aside(chain, spans, chosen(texts, is_taken), rows, positions)


def without(outline: Outline, asides: list[Aside]) -> pa.Array:
    """The outline's texts, with a stand-in for each of the values."""
    stand_ins = np.concatenate([np.full(len(aside.rows), int(not aside.is_rescued)) for aside in asides])
    return with_replaced(outline, asides, _STAND_INS.take(arrow(stand_ins)))


def with_replaced(outline: Outline, asides: list[Aside], replacements: pa.Array) -> pa.Array:
    """The outline's texts, with one of the replacements in place of each of the values. None lies inside another."""
    starts, ends = np.concatenate([aside.spans for aside in asides], axis=1)
    order = np.argsort(starts, kind="stable")
    starts, ends = starts[order], ends[order]
    replacements = pa.concat_arrays([replacements.take(arrow(order)), of_bytes(b"")])
    between = stretches(outline.codes, np.append(0, ends), np.append(starts, len(outline.codes)))
    codes, _ = laid_out(joined(between, replacements))
    growth = np.append(0, np.cumsum(np.diff(laid_out(replacements)[1])[:-1] - (ends - starts)))
    return strings(codes, outline.offsets + growth[starts.searchsorted(outline.offsets)])


def rescued_column(asides: list[Aside], count: int) -> pa.Array:
    """For each of `count` records, its rescued values as one JSON object."""
    if not (asides := [aside for aside in asides if aside.is_rescued and len(aside.rows)]):
        return pa.nulls(count, pa.string())
    order = np.argsort(np.concatenate([aside.spans.starts for aside in asides]), kind="stable")
    members = pa.concat_arrays([joined(*_label(aside), b":", aside.texts) for aside in asides]).take(arrow(order))
    counts = np.bincount(np.concatenate([aside.rows for aside in asides]), minlength=count)
    by_row = pa.ListArray.from_arrays(arrow(np.append(0, np.cumsum(counts[counts > 0])).astype(np.int32)), members)
    return spread(joined(b"{", pc.binary_join(by_row, of_bytes(b",")[0]), b"}"), counts > 0)


def _label(aside: Aside) -> Iterator[pa.Array | bytes]:
    """The pieces of each value's path, as a JSON string."""
    positions = iter(aside.positions)
    for index, step in enumerate(aside.path):
        if isinstance(step, int):
            yield from (b"[", arrow(next(positions)).cast(pa.string()), b"]")
        else:
            yield (b"." if index else b'"') + json_text(spell((step,)))[1:-1].encode()
    yield b'"'


def _kind(field: ArrowField) -> str:
    return field.column.type if field.column else ""


# What `json_text` writes as it was read: no needless escape, exponent or trailing zero.
_STRING = r'"([^"\\\x00-\x1f]|\\["\\bfnrt])*"'
_FRACTION = r"-?(0\.(0|0{0,3}[1-9](\d*[1-9])?)|[1-9]\d{0,14}\.(0|\d*[1-9]))"
_SCALAR = rf"({_STRING}|{_FRACTION}|0|-?[1-9]\d*|true|false|null)"
_AS_WRITTEN = rf"^[\[{{]*{_SCALAR}?([\]}}]*[,:][\[{{]*{_SCALAR}?)*[\]}}]*$"

_ONLY_CHECK = pyarrow.json.ParseOptions(pa.schema([("absent", pa.bool_())]), unexpected_field_behavior="ignore")
_KINDS = {"object": b"{", "array": b"[", "boolean": b"tf"}
_LARGEST_INTEGER = b"%d" % (2**63 - 1)


def compact_json(texts: pa.Array, tuning: Tuning) -> pa.Array:
    """Each text as the exact path would write it, or null if it may not be JSON."""
    if matching(texts, f"^{_SCALAR}$").all():
        return texts
    is_json = Parser(tuning).parse(joined(b'{"":', texts, b"}\n"), _ONLY_CHECK).flags
    texts = _without_blanks(chosen(texts, is_json))
    if not (as_written := matching(texts, _AS_WRITTEN)).all():
        others = by_value(_rewritten, Column(None, "", "string"), chosen(texts, ~as_written))
        texts = pc.coalesce(spread(chosen(texts, as_written), as_written), spread(others, ~as_written))
    return spread(texts, is_json)


def can_be_counted(texts: pa.Array, stats: FieldStats, *, is_new: bool) -> Flags:
    """Which values `count_texts` can count: all but objects and arrays whose insides could still decide the column."""
    first = _first_codes(texts)
    flags: Flags = (first != ord("[")) & ((first != ord("{")) | stats.is_surely_a_map | (not is_new))
    flags |= matching(texts, r"^\[\]$") if (first == ord("[")).any() else False
    if "array" in stats.elements.kinds:
        flags |= (first == ord("[")) & ~matching(texts, "{")
    return flags


def count_texts(texts: pa.Array, counts: TypeCounts, read: Read) -> None:
    """Counts values that are given as compact JSON, as the exact path would."""
    first, lengths = _first_codes(texts), np.diff(laid_out(texts)[1])
    is_left = np.ones(len(texts), np.bool_)
    for kind, codes in _KINDS.items():
        if (flags := np.isin(first, list(codes))).any():
            counts.add(kind, np.count_nonzero(flags & (lengths > 2)), kind)
            counts.add(kind, np.count_nonzero(flags & (lengths == 2)), "empty")
            is_left &= ~flags
    if (is_plain := first == ord('"')).any():
        is_plain &= ~true_flags(pc.match_substring(texts, "\\"))
        count_strings(counts, pc.ascii_trim(chosen(texts, is_plain), '"'), read)
    if not len(texts := chosen(texts, is_left & ~is_plain)):
        return
    lengths = np.diff(laid_out(texts)[1])
    is_plain = matching(texts, r"^[1-9]\d+$")
    is_long = is_plain & (
        lengths + true_flags(pc.greater(texts, of_bytes(_LARGEST_INTEGER)[0])) > len(_LARGEST_INTEGER)
    )
    by_reading = {"integer": is_plain & (lengths < 16), "large": is_plain & (lengths > 16) & ~is_long, "long": is_long}
    for reading, flags in by_reading.items():
        counts.add("number", np.count_nonzero(flags), reading)
    for text, count in distinct(chosen(texts, ~is_plain | (lengths == 16))):
        counts.count(scan(text)[0], count, read)


def _first_codes(texts: pa.Array) -> Codes:
    codes, offsets = laid_out(texts)
    return np.append(codes, np.uint8(0)).take(offsets[:-1])


def _without_blanks(texts: pa.Array) -> pa.Array:
    codes, offsets = laid_out(texts)
    is_blank = codes <= ord(" ")
    if not is_blank.any():
        return texts
    is_blank &= ~in_strings(codes)
    return strings(codes[~is_blank], offsets - np.flatnonzero(is_blank).searchsorted(offsets))


def _rewritten(text: str) -> str | None:
    try:
        value, end = scan(text)
    except ValueError:
        return None
    return json_text(value) if end == len(text) else None
