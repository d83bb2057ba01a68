"""Finds out whether a stored integer column holds a value that a double would round."""

from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from etl_loader.schema.columns import Columns
from etl_loader.schema.types import EXACT_INTEGERS


def has_large_integer(source: IO[bytes], chain: Columns) -> bool:
    """In a Parquet file. `chain` is the column, after those that enclose it."""
    stored = pq.ParquetFile(source)
    if chain[0].name not in stored.schema_arrow.names:
        return False
    groups = (stored.read_row_group(n, [chain[0].name], use_threads=False) for n in range(stored.num_row_groups))
    return any(_has_large(values, chain[1:]) for rows in groups for values in rows[0].chunks)


def _has_large(values: pa.Array, inner: Columns) -> bool:
    if pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
        return _has_large(values.flatten(), inner)
    if inner and pa.types.is_struct(values.type):
        index = values.type.get_field_index(inner[0].name)
        return index >= 0 and _has_large(values.flatten()[index], inner[1:])
    ends = pc.min_max(values).as_py().values() if pa.types.is_integer(values.type) else ()
    return any(abs(end or 0) > EXACT_INTEGERS for end in ends)
