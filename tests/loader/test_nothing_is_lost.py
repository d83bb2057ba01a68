"""Every value of generated files can be rebuilt from the row, the stored mapping and `_rescued`."""

import json
import re
from decimal import Decimal
from itertools import product
from random import Random

import pytest

from tests.loader import generated
from tests.loader.table import TINY, Table

STEP = re.compile(r'\.?(?:("(?:[^"\\]|\\.)*")|([\w-]+))|\[(\d+)\]')


def exactly(text):
    return json.loads(text, parse_float=Decimal, parse_constant=Decimal)


def from_columns(row, columns):
    def cell(column, value):
        if column.fields:
            return from_columns(value, column.fields)
        if column.type == "json":
            return exactly(value)
        return Decimal(repr(value)) if column.type == "float" else value

    return {
        column.key: [cell(column, item) for item in value] if column.repeated else cell(column, value)
        for column in columns
        if (value := row.get(column.name)) is not None
    }


def rebuilt(row, columns):
    record = from_columns(row, columns)
    for path, value in exactly(row["_rescued"] or "{}").items():
        steps = [json.loads(quoted) if quoted else plain or int(index) for quoted, plain, index in STEP.findall(path)]
        parent = record
        for step in steps:
            # A lone element has no index in its path.
            holder = parent[0] if isinstance(parent, list) and isinstance(step, str) else parent
            parent = holder.get(step) if isinstance(holder, dict) else holder[step]
        holder[steps[-1]] = value
    return record


def essence(value):
    """Without the keys that hold no value. Array positions stay, and true is not 1."""
    if isinstance(value, dict):
        return {key: kept for key, item in value.items() if (kept := essence(item)) not in (None, {}, [])}
    if isinstance(value, list):
        return [essence(item) for item in value]
    return ("boolean", value) if isinstance(value, bool) else value


def unconverted(value, original):
    """The value with each of the documented conversions undone, if the original shows that it was made."""
    if isinstance(value, list) and not isinstance(original, list) and len(value) == 1:
        return unconverted(value[0], original)
    if isinstance(value, dict) and isinstance(original, dict):
        return {key: unconverted(item, original.get(key)) for key, item in value.items()}
    if isinstance(value, list) and isinstance(original, list) and len(value) == len(original):
        return list(map(unconverted, value, original))
    if isinstance(value, str) and isinstance(original, int | Decimal):
        return exactly(value)
    if isinstance(value, int | Decimal) and isinstance(original, str):
        read = exactly(original)
        return original if read == value or str(read) == str(value) == "NaN" else value
    return int(value) if isinstance(value, bool) and type(original) in (int, Decimal) else value


@pytest.mark.interop
@pytest.mark.parametrize(("layout", "encoding"), list(product(generated.LAYOUTS, generated.ENCODINGS)))
def test_every_value_is_recovered_across_files_with_drifting_types(layout, encoding, streaming):
    random = Random(f"{layout} {encoding}")
    table, template = Table(TINY), generated.shape(random)
    for drift in (0.02, 0.2, 0.05):
        records = generated.records(random, template, 40, drift)
        text, settings = generated.written(random, records, layout)

        loaded = table.load(generated.encoded(random, text, encoding), max_rejected_fraction=0, **settings)

        columns = table.latest().input
        found = unconverted([rebuilt(row, columns) for row in loaded.full_rows], records)
        assert essence(found) == essence(records)
        template |= generated.shape(random)
