"""The fast path for change events: Arrow reads the rows inside them as it reads any records."""

import re
from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from functools import partial
from string import ascii_lowercase, ascii_uppercase, digits
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_loader.reading.arrays import (
    Flags,
    arrow,
    chosen,
    joined,
    laid_out,
    matching,
    numbers,
    spread,
    true_flags,
    validity,
)
from etl_loader.reading.arrow_fields import ArrowField
from etl_loader.reading.batches import BatchRules
from etl_loader.reading.conversions import by_value, converted
from etl_loader.reading.json.block_reader import BlockReader, ParsedBlock
from etl_loader.reading.json.event_texts import cut_datastream, cut_debezium, parse_some_keys
from etl_loader.reading.json.parser import Parser
from etl_loader.reading.tables import arrow_type
from etl_loader.reading.tuning import Tuning
from etl_loader.schema.declarations import UNDECLARED, Declaration, fit_into
from etl_loader.schema.times import EPOCH_UNITS
from etl_loader.schema.values import json_text
from etl_loader.streams.decoders import BASE64, VARIABLE_DECIMAL, Decoder, Decoders
from etl_loader.streams.events import CHANGED_AT, OP, POSITION

_ADDED = f',"{OP}":"'.encode(), f'","{POSITION}":"'.encode(), f'","{CHANGED_AT}":'.encode()
_SEXTETS = np.zeros(256, np.uint64)
_SEXTETS[list((ascii_uppercase + ascii_lowercase + digits + "+/").encode())] = range(64)


@dataclass(frozen=True, kw_only=True)
class _EventRules(BatchRules):
    as_written: Callable[[ArrowField], ArrowField]

    def fields(self, only: Container[str] | None) -> tuple[ArrowField, ...]:
        return tuple(map(self.as_written, super().fields(only)))


class EventReader(BlockReader):
    def __init__(self, batches: BatchRules, parser: Parser, tuning: Tuning, opening: bytes) -> None:
        """`opening` is how each row's JSON is to start."""
        super().__init__(_EventRules(**vars(batches), as_written=self._as_written), parser, tuning)
        assert batches.rules.unwrapper
        self._unwrapper = batches.rules.unwrapper
        self._opening = opening
        self._decoders: Decoders = {}
        self._doubtful: set[str] = set()

    def read(self, texts: pa.Array) -> ParsedBlock | None:
        unwrapper = self._unwrapper
        cut = (cut_debezium if unwrapper.is_debezium else cut_datastream)(texts, unwrapper, self._parser)
        if not cut or not len(cut.indexes):
            return None
        self._decoders = dict.fromkeys(unwrapper.variable, _PACKED_DECIMAL) | unwrapper.decoders(cut.schema)
        self._doubtful = set() if cut.schema else unwrapper.doubtful
        declarations = self._batches.rules.enforcer.declared.declarations
        if any(each.keys[0] in self._decoders and (each.rules or each.type == "json") for each in declarations):
            return None  # These would be applied to the values as they are written.
        op, position, time = _ADDED
        added = op, cut.ops, position, cut.positions, time, cut.times.cast(pa.string())
        if (rows := super().read(joined(self._opening, self._packed(cut.members), *added, b"}\n"))) is None:
            return None
        # Memory may not have allowed for all of them.
        count = len(rows.parsed)
        parsed = np.zeros(len(texts) if count == len(cut.indexes) else cut.indexes[count], np.bool_)
        parsed[cut.indexes[:count]] = rows.parsed
        sure = (
            rows.sure
            if cut.before is None
            else rows.sure & self._keep_their_keys(rows, chosen(cut.before[:count], rows.parsed))
        )
        return replace(rows, parsed=parsed, sure=sure)

    def _may_respell(self, field: ArrowField) -> bool:
        return field.key not in (*self._decoders, *self._doubtful) and super()._may_respell(field)

    def _as_written(self, field: ArrowField) -> ArrowField:
        """The field as Arrow must parse it, with a conversion that also decodes it."""
        if field.column is None or field.kind is None:
            return field
        if decoder := self._decoders.get(field.key):
            declaration = self._batches.rules.enforcer.declared.fields.get(field.key, UNDECLARED).own
            kind = pa.int64() if decoder.form in EPOCH_UNITS else pa.string()
            return replace(field, kind=kind, fields=(), convert=partial(_decoded, decoder, field, declaration))
        if field.key in self._doubtful and field.kind == pa.string():
            return replace(field, convert=partial(_unless_base64, field))
        return field

    def _packed(self, texts: pa.Array) -> pa.Array:
        """The texts with each decimal of variable scale as one string, since a conversion takes no object."""
        for key in map(json_text, self._unwrapper.variable):
            pattern = re.escape(key) + r': ?\{"scale": ?(\d{1,3}), ?"value": ?"([\w+/=]+)"\}'
            texts = pc.replace_substring_regex(texts, pattern, key.replace("\\", "\\\\") + r':"{\1:\2"')
        return texts

    def _keep_their_keys(self, rows: ParsedBlock, before: pa.Array) -> Flags:
        """Flags the rows whose key did not change: they have no `before` image, or a valid one with the same key."""
        flags, key = ~validity(before), self._batches.rules.keys.key
        fields = [field for field in rows.fields if (field.key,) in key or field.key == OP]
        if len(fields) <= len(key) or flags.all():
            return flags
        texts = joined(self._packed(chosen(before, ~flags)), b"\n")
        old = parse_some_keys(self._parser, texts, pa.schema(field.field for field in fields))
        is_same, new = validity(old), chosen(rows.records, ~flags)
        for (name,) in key:
            values = pc.struct_field(old, name), pc.struct_field(new, name)
            # A double does not tell how it was written.
            is_plain = pa.types.is_integer(values[0].type) or pa.types.is_string(values[0].type)
            is_same &= is_plain and true_flags(pc.equal(*values))
        flags[~flags] = is_same
        return flags


def _unpacked(text: str) -> Any:
    scale, _, value = text.removeprefix("{").partition(":")
    is_packed = text.startswith("{") and scale.isdecimal() and len(scale) <= 3
    return VARIABLE_DECIMAL.function({"scale": int(scale), "value": value}) if is_packed else None


_PACKED_DECIMAL = replace(VARIABLE_DECIMAL, form="text", function=_unpacked)


def _decoded(decoder: Decoder, field: ArrowField, declaration: Declaration | None, array: pa.Array) -> pa.Array:
    assert field.column
    column, form = replace(field.column, repeated=False), None if decoder.form == "text" else decoder.form
    if column.type == decoder.kind != "bytes":
        return converted(column.type, replace(declaration or Declaration("", ()), format=form), array)
    fit, kind = fit_into(column.type, declaration), arrow_type(column)
    is_bulk = form == "base64" and pa.types.is_decimal(kind) and kind.scale == decoder.scale
    values = _short_decimals(array, kind) if is_bulk else pa.nulls(len(array), kind)
    if not (rest := validity(array) & ~validity(values)).any():
        return values
    others = by_value(lambda raw: (value := decoder.function(raw)) and fit(value), column, chosen(array, rest))
    return pc.coalesce(values, spread(others, rest))


def _short_decimals(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """The decimals whose base64 holds up to seven bytes, and null for the others."""
    is_sound, letters = matching(array, f"^{BASE64.pattern}$"), pc.ascii_rtrim(array, "=")
    sizes = numbers(pc.binary_length(letters), np.int32).astype(np.int64) * 6 // 8
    is_short = is_sound & (sizes > 0) & (sizes < 8)
    sextets = _SEXTETS[laid_out(pc.ascii_rpad(chosen(letters, is_short), 10, "A"))[0]].reshape(-1, 10)
    # With the first bit at the top of a word, a shift to the right extends the sign.
    words = (sextets << np.arange(58, 0, -6, dtype=np.uint64)).sum(axis=1, dtype=np.uint64).view(np.int64)
    whole = np.zeros(len(array), np.int64)
    whole[is_short] = words >> (64 - 8 * sizes[is_short])
    fits = is_short & (np.abs(whole) < 10 ** min(kind.precision, 18))
    return arrow(whole, valid=fits).cast(pa.decimal128(38, 0)).view(kind)


def _unless_base64(field: ArrowField, array: pa.Array) -> pa.Array:
    assert field.convert
    is_base64 = pc.match_substring_regex(array, f"^{BASE64.pattern}$")
    return field.convert(pc.if_else(is_base64, pa.nulls(len(array), array.type), array))
