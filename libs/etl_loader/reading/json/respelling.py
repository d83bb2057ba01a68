"""Respells in the text the values that their columns convert, so that Arrow can parse them: `"12"` as `12`, `404` as
`"404"`, `1` as `true`, and a lone element as a list."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from etl_loader.reading.arrays import Flags, joined, matching
from etl_loader.reading.arrow_fields import ArrowField
from etl_loader.reading.json.outline import Outline
from etl_loader.reading.json.set_aside import Aside, count_texts, find_values, with_replaced
from etl_loader.schema.readings import TypeCounts
from etl_loader.schema.stats import FieldStats, SettledKeys

# From one value in this many, looking for them costs less than stumbling on them.
_OFTEN = 2000
_INTEGER = r"(0|-?[1-9]\d{0,17})"
_NUMBER = r"(0|-?[1-9]\d*|-?(0|[1-9]\d*)\.\d+)"
# By the type in which Arrow parses a field: the values that are respelled, and those that it takes as they are.
_FOREIGN = {
    pa.int64(): f'^"{_INTEGER}"$',
    pa.float64(): f'^"{_NUMBER}"$',
    pa.bool_(): '^(0|1|"true"|"false")$',
    pa.string(): f"^({_NUMBER}|true|false)$",
}
_NATIVE = {pa.int64(): f"^{_INTEGER}$", pa.float64(): f"^{_NUMBER}$", pa.bool_(): "^(true|false)$", pa.string(): '^"'}
_KINDS = {pa.int64(): "number", pa.float64(): "number", pa.bool_(): "boolean", pa.string(): "string"}


@dataclass(frozen=True)
class Respelled:
    """The values of one key that were respelled."""

    # As they were written.
    values: Aside

    def correct(self, taken: Flags, stats: FieldStats, settled: SettledKeys) -> None:
        """Corrects the statistics of the taken rows to count each value as the file wrote it, not as Arrow saw it."""
        field, texts = self.values.chain[-1], self.values.of_rows(taken).texts
        kind, written = _KINDS.get(field.kind, "object"), TypeCounts()
        count_texts(texts, written, settled.read)
        if field.repeated:
            stats.values.add("array", -len(texts), "array")
            stats.elements.add(kind, -len(texts), "object" if field.fields else None)
            stats.values.merge(written)
        else:
            stats.values.add(kind, -len(texts))
            stats.values.merge(TypeCounts(written.kinds))


def is_often_converted(field: ArrowField, stats: FieldStats) -> bool:
    """Whether many of the key's values so far have been of another kind than Arrow parses it as, and yet fitted."""
    if not field.column or field.kind is None or field.column.type in ("timestamp", "date", "bytes"):
        return False
    kinds, total = stats.values.kinds, sum(stats.values.kinds.values())
    if field.repeated:
        foreign = kinds.get(_KINDS.get(field.kind, "object"), 0)
    elif field.kind == pa.string():
        foreign = kinds.get("number", 0) + kinds.get("boolean", 0)
    elif field.fields:
        return False
    else:
        foreign = kinds.get("string", 0) - stats.values.of("text", "missing", "broken")
        foreign += stats.values.of("bit") * (field.kind == pa.bool_())
    return foreign * _OFTEN > total


def respelled(texts: pa.Array, chains: list[tuple[ArrowField, ...]]) -> tuple[pa.Array, list[Respelled]]:
    """The texts with the values of these fields respelled. Lists come first, so that fields inside them are found."""
    done: list[Respelled] = []
    for repeated in True, False:
        if not (own := [chain for chain in chains if chain[-1].repeated == repeated]):
            continue
        outline = Outline(texts)
        if found := list(_found(outline, own)):
            texts = with_replaced(outline, found, pa.concat_arrays([_spelled_anew(values) for values in found]))
            done += map(Respelled, found)
    return texts, done


def _found(outline: Outline, chains: list[tuple[ArrowField, ...]]) -> Iterator[Aside]:
    for chain in chains:
        field = chain[-1]
        pattern = r"^\{" if field.fields else (_NATIVE if field.repeated else _FOREIGN)[field.kind]
        if len((values := find_values(outline, chain, lambda texts: matching(texts, pattern))).rows):  # noqa: B023
            yield values


def _spelled_anew(values: Aside) -> pa.Array:
    field, texts = values.chain[-1], values.texts
    if field.repeated:
        return joined(b"[", texts, b"]")
    if field.kind == pa.string():
        return joined(b'"', texts, b'"')
    texts = pc.ascii_trim(texts, '"')
    if field.kind == pa.bool_():
        return pc.replace_substring(pc.replace_substring(texts, "1", "true"), "0", "false")
    return texts
