"""Turns the texts of a block's records into rows, and says which of them the exact path would read the same."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow as pa

from etl_loader.keys.fields import KeyFields
from etl_loader.reading.arrays import Flags, chosen, laid_out, matching, validity
from etl_loader.reading.batches import (
    ArrowField,
    Converter,
    count_types,
    count_values,
    fields_to_parse,
    leaves,
    mark_lacking,
    mark_suspects,
)
from etl_loader.reading.json.fractions import rounded_fractions
from etl_loader.reading.json.outline import Outline
from etl_loader.reading.json.parser import Parser
from etl_loader.reading.json.set_aside import (
    Aside,
    can_be_counted,
    chains_to_watch,
    compact_json,
    count_texts,
    find_values,
    without,
)
from etl_loader.reading.tables import strict_options
from etl_loader.reading.tuning import Tuning
from etl_loader.schema.columns import Columns, width
from etl_loader.schema.declarations.enforcer import Enforcer
from etl_loader.schema.paths import Path
from etl_loader.schema.stats import StatsCollector

_CHANGE = re.compile(
    r"Column\((.*)\) changed from (?:(?:number|boolean) to string|string to (?:number|boolean))", re.DOTALL
)
# Arrow spends as long on this many absent fields as the exact path on a byte.
_FIELDS_A_BYTE = 8
# The arrays that are made of this much text stay in the processor's cache.
_CACHED_BYTES = 2**19


@dataclass(frozen=True)
class Rows:
    """A row for each text that Arrow parsed."""

    parsed: Flags
    # For each row.
    sure: Flags
    columns: dict[str, pa.Array]
    fields: tuple[ArrowField, ...]
    records: pa.StructArray
    asides: list[Aside]


class BlockReader:
    def __init__(self, collector: StatsCollector, enforcer: Enforcer, keys: KeyFields, tuning: Tuning) -> None:
        self._collector = collector
        self._enforcer = enforcer
        self._keys = keys
        self._tuning = tuning
        self._parser = Parser(tuning)
        self._columns: Columns = ()
        self._often_rescued: Collection[Path] = ()

    def expect(self, columns: Columns, often_rescued: Collection[Path]) -> None:
        """Takes in what the exact path has learnt."""
        self._columns, self._often_rescued = columns, often_rescued

    def read(self, texts: pa.Array) -> Rows | None:
        """Of as many of the first texts as memory allows. None if the exact path is the quicker for them."""
        record_bytes = len(laid_out(texts)[0]) // len(texts)
        # In a wide table, Arrow is told only of the keys that these records have.
        only = Outline(texts).top_keys() if width(self._columns) > record_bytes else None
        if only and len(only) > _FIELDS_A_BYTE * record_bytes:
            return None
        fields = fields_to_parse(
            self._columns, self._collector.stats, self._enforcer.declared, self._enforcer, only=only
        )
        if not (ends := list(leaves(fields))):
            return None
        texts, asides = self._set_aside(texts[: self._tuning.chunk_cells // len(ends) + 1], fields)
        parsed, records, complaints = self._parser.parse(
            texts, strict_options(pa.schema(each.field for each in fields))
        )
        self._follow_quoting(ends, records, complaints)
        asides = [aside.of_rows(parsed) for aside in asides]
        needs_exact = _with_rounded_numbers(texts, ends)[parsed]
        for aside in asides:
            stats = self._collector.unsettled(aside.keys)
            is_sure = validity(aside.texts) & (stats is None or can_be_counted(aside.texts, stats))
            needs_exact[aside.rows[~is_sure]] = True
        json_texts = {aside.keys: aside.texts for aside in asides if not aside.is_rescued}
        converter = Converter(json_texts, trust_nan=cache(lambda: not matching(texts, "-NaN").any()))
        columns = converter.columns(fields, records.flatten(), needs_exact)
        for declaration in self._enforcer.checked:
            mark_suspects(declaration, records, needs_exact)
        for keys in (*self._keys.key, *self._keys.order):
            mark_lacking(keys, records, needs_exact)
        return Rows(parsed, ~needs_exact, columns, fields, records, asides)

    def count(self, rows: Rows, taken: Flags) -> list[Aside]:
        """Adds the rows that were taken to the statistics, and gives the values that were set aside from them."""
        records, asides = chosen(rows.records, taken), [aside.of_rows(taken) for aside in rows.asides]
        self._enforcer.unmatched -= {keys for keys in self._enforcer.unmatched if count_values(records, keys)}
        count_types(rows.fields, records.flatten(), self._collector.stats, self._collector.known)
        for aside in asides:
            if stats := self._collector.unsettled(aside.keys):
                count_texts(aside.texts, stats)
        return asides

    def _set_aside(self, texts: pa.Array, fields: tuple[ArrowField, ...]) -> tuple[pa.Array, list[Aside]]:
        if not (chains := list(chains_to_watch(fields, self._is_watched))):
            return texts, []
        outline = Outline(texts)
        if not (asides := [aside for chain in chains if len((aside := find_values(outline, chain)).rows)]):
            return texts, []
        return without(outline, asides), [
            replace(each, texts=compact_json(each.texts, self._tuning)) for each in asides
        ]

    def _is_watched(self, field: ArrowField) -> bool:
        """Not where a declaration or the feed's key has a say, except that of being json."""
        is_json = field.column is not None and field.column.type == "json"
        if not (field.keys in self._often_rescued or is_json) or (field.convert and not is_json):
            return False
        enforcer = self._enforcer
        declarations = (*enforcer.checked, *(() if is_json else enforcer.declared.declarations))
        guarded = (*self._keys.paths, *enforcer.unmatched, *(declaration.keys for declaration in declarations))
        is_guarded = any(keys[: len(field.keys)] == field.keys for keys in guarded)
        return not is_guarded and enforcer.redactor.reach(field.keys) is None and not (is_json and field.repeated)

    def _follow_quoting(self, ends: list[ArrowField], records: pa.StructArray, complaints: list[str]) -> None:
        """Expects of each converted field, from the next block on, strings or bare values: whichever was commoner."""
        misquoted = Counter(change[1] for complaint in complaints if (change := _CHANGE.search(complaint)))
        for field in ends:
            if field.convert and field.path in misquoted and misquoted[field.path] > count_values(records, field.keys):
                self._enforcer.quoted[field.keys] = field.kind != pa.string()


def _with_rounded_numbers(texts: pa.Array, ends: list[ArrowField]) -> Flags:
    """The texts with a number that Arrow would round."""
    flags, (codes, offsets) = np.zeros(len(texts), np.bool_), laid_out(texts)
    if doubles := {field.column.type for field in ends if field.column and field.kind == pa.float64()}:
        cuts = np.unique(offsets[offsets.searchsorted([*range(0, len(codes), _CACHED_BYTES), len(codes)])])
        for start, end in pairwise(cuts):
            found = rounded_fractions(codes[start:end], long_doubles_fit=doubles == {"float"})
            flags[offsets.searchsorted(start + np.array(found, np.int64), "right") - 1] = True
    return flags
