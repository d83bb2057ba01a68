"""Makes records of a block's text: the same values as JSON gives, so that the same rules find their types."""

import re
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_loader.reading.arrays import Flags, arrow, chosen, in_python, laid_out, matching, numbers, true_flags, validity
from etl_loader.reading.batches import BatchRules
from etl_loader.reading.chunk import ArrowRows, Chunk
from etl_loader.reading.counting import count_strings, distinct
from etl_loader.reading.csv.cells import NUMBERLIKE, NotANumber, Notation, find_notations
from etl_loader.reading.csv.layout import Layout
from etl_loader.reading.csv.names import KnownKeys, numbered
from etl_loader.reading.csv.parser import Block
from etl_loader.reading.protocol import InputFile
from etl_loader.reading.tables import RECORD, RESCUED
from etl_loader.schema.columns import live
from etl_loader.schema.readings import TypeCounts, reading_of
from etl_loader.schema.stats import StatsCollector
from etl_loader.schema.values import scan

_is_day_or_month_first = re.compile(r"\d\d?([-/.])\d\d?\1\d{4}( .*)?").fullmatch
_TIMES = ("timestamp", "date")
# The first bytes of text that may be a number, a boolean or blank.
_MAY_START_A_VALUE = np.isin(np.arange(256), list(b"0123456789+-.,' tTfF\xc2\xe2"))


class Values:
    def __init__(self, layout: Layout, file: InputFile, known: KnownKeys, decimal: str | None) -> None:
        self.keys = layout.keys
        # The keys that have held a value such as 1,234.
        self._ambiguous: set[str] = set()
        own = {each.keys[0]: each for each in file.declared.declarations if len(each.keys) == 1}
        self._declared = {key: each.type for key, each in own.items() if each.type}
        stored = {key: column.type for key, column in live(file.columns).items()}
        self._guarded = {*own, *known.named}
        # Rules that compare text are given text, and so is a hash.
        for key, each in own.items():
            if not each.type and any(rule.name == "pattern" or _has_text(rule.operand) for rule in each.rules):
                self._declared[key] = "string"
        self._declared |= {key: "string" for key in self.keys if known.is_protected(key)}
        self._declared |= {key: "string" for key in self.keys if key in file.feed.path_columns and key not in own}
        kinds = [self._declared.get(key) or stored.get(key, "") for key in self.keys]
        columns = [
            [row.cells[index] for row in layout.rows if index < len(row.cells)]
            if self._declared.get(key) != "string"
            else []
            for index, key in enumerate(self.keys)
        ]
        self._notations = find_notations(columns, kinds, layout.dialect.delimiter, decimal)
        self._dates = [
            key[:80]
            for key, kind, column in zip(self.keys, kinds, columns, strict=True)
            if not kind and any(column) and all(map(_is_day_or_month_first, filter(None, column[:20])))
        ]
        self._unnamed = {numbered(index) for index, name in enumerate(layout.header) if not name.strip()}

    def add(self, block: Block, chunk: Chunk) -> None:
        """Adds the block's records to the chunk, as the last thing in it."""
        batch, first, count = block.batch, chunk.next_number, len(block.batch) + len(block.rejects)
        indexes = np.delete(np.arange(count), list(block.rejects))
        taken = np.zeros(len(batch), np.bool_)
        if chunk.batches and len(batch):
            columns, taken = self._take(batch, chunk.batches)
            if taken.any():
                own = {RECORD: arrow(indexes[taken] + first), RESCUED: pa.nulls(np.count_nonzero(taken), pa.string())}
                chunk.arrow_rows = ArrowRows(pa.table(columns | own))
        if block.rejects or not taken.all():
            spans = block.spans()
            for index, reason in block.rejects.items():
                chunk.next_number = first + index
                chunk.add_reject(reason, *spans[index], spans[index][0])
            rows = self._records(chosen(batch, ~taken), chunk.collector)
            for index, (record, written) in zip(indexes[~taken].tolist(), rows, strict=True):
                chunk.next_number = first + index
                start, end = spans[index]
                chunk.add_record(record, start, end, {}, written)
        chunk.next_number = first + count

    def _records(
        self, batch: pa.RecordBatch, collector: StatsCollector | None
    ) -> Iterator[tuple[dict[str, Any], dict[str, str]]]:
        """Each row as a record, and the text of those of its values that are not text."""
        columns = []
        for key, texts, notation in zip(self.keys, batch.columns, self._notations, strict=False):
            encoded = texts.dictionary_encode()
            known = [(text, self._value(key, text, notation)) for text in in_python(encoded.dictionary)]
            codes = np.where(validity(texts), numbers(encoded.indices, np.int32), len(known)).tolist()
            columns.append(list(map([*known, (None, None)].__getitem__, codes)))
        for cells in zip(*columns, strict=True):
            record, written, codes = {}, {}, []
            for key, (text, value) in zip(self.keys, cells, strict=True):
                if type(value) is NotANumber:
                    codes.append(key)
                    value = text
                if value is not None or key not in self._unnamed:
                    record[key] = value
                if value is not text:
                    written[key] = text
            yield record, written
            for key in codes:
                if collector and (node := collector.stats.fields.get(key)):
                    node.values.has_codes = True

    def _value(self, key: str, text: str, notation: Notation) -> Any:
        kind = self._declared.get(key)
        if kind == "string":
            return text
        if kind in _TIMES:
            return text if text.strip() else None
        if kind == "json":
            with suppress(ValueError, RecursionError):
                value, end = scan(text.strip())
                return value if end == len(text.strip()) else text
            return text or None
        if (value := notation.value(text)) is NotANumber.AMBIGUOUS and not (kind and "," not in text):
            self._ambiguous.add(key)
        return text if kind and type(value) is NotANumber else value

    def _take(self, batch: pa.RecordBatch, rules: BatchRules) -> tuple[dict[str, pa.Array], Flags]:
        """The table's columns for the rows that need no exact path, and which rows those are."""
        types = {key: column.type for key, column in live(rules.columns).items()}
        arrays, is_plain = [], np.ones(len(batch), np.bool_)
        for key, texts, notation in zip(self.keys, batch.columns, self._notations, strict=False):
            kind, declared = types.get(key, "json"), self._declared.get(key)
            values = texts
            if declared not in ("string", *_TIMES) and (kind in ("boolean", "integer", "float") or "decimal" in kind):
                values = notation.in_bulk(texts, kind)
                if values.null_count > texts.null_count:
                    is_plain &= validity(values) | ~validity(texts) | (np.diff(laid_out(texts)[1]) == 0)
            elif declared in _TIMES or (kind == "string" and not declared and key in self._guarded):
                # To a rule or a key, blank text is no value.
                is_plain &= ~matching(texts, r"^[ \xa0\xc2\xe2\x80\xaf]*$")
            elif "string" not in (declared, kind):
                is_plain &= ~validity(texts)
            arrays.append(values)
        # The rest of the file may yet outweigh the text of a new column, so its numbers must count as numbers.
        counted = {
            key: (found[0], deepcopy(found[0].values))
            for key in self.keys
            if types.get(key) == "string" and key not in self._declared
            if (found := rules.rules.collector.counted((key,))) and found[1].read is reading_of
        }
        columns, kept = rules.take(chosen(pa.RecordBatch.from_arrays(arrays, list(self.keys)), is_plain))
        taken = is_plain.copy()
        taken[is_plain] = kept
        for key, texts, notation in zip(self.keys, batch.columns, self._notations, strict=False):
            if key in counted:
                stats, before = counted[key]
                stats.values = before
                self._count(key, chosen(texts, taken & validity(texts)), notation, stats.values)
        return columns, taken

    def _count(self, key: str, texts: pa.Array, notation: Notation, counts: TypeCounts) -> None:
        """Counts the fields as the exact path would, without looking at each that is plainly text."""
        codes, offsets = laid_out(texts)
        may_be = np.diff(offsets) == 0
        if len(codes) and not counts.has_codes:
            may_be |= _MAY_START_A_VALUE[codes.take(offsets[:-1], mode="clip")]
            may_be[may_be] = true_flags(pc.match_substring_regex(chosen(texts, may_be), NUMBERLIKE))
        count_strings(counts, chosen(texts, ~may_be), reading_of)
        for text, count in distinct(chosen(texts, may_be)):
            if type(value := self._value(key, text, notation)) is NotANumber:
                counts.has_codes, value = True, text
            if value is not None:
                counts.count(value, count)

    def hints(self) -> Iterator[str]:
        if keys := ", ".join([key[:80] for key in self.keys if key in self._ambiguous][:5]):
            yield (
                f"Not read as numbers: {keys}. In 1,234 or 1.234, "
                "the separator may be a decimal point or group thousands. "
                'Give the feed csv.decimal = "." or ",", whichever is the decimal point.'
            )
        if keys := ", ".join(self._dates[:5]):
            yield (
                f"Not read as dates: {keys}. 01/03/2026 may start with its day or its month. Declare the order, as "
                'in { type = "date", format = "%d/%m/%Y" }.'
            )


def _has_text(operand: Any) -> bool:
    return any(isinstance(item, str) for item in (operand if isinstance(operand, set | frozenset) else (operand,)))
