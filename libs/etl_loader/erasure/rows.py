"""The Match for rows that have an erased value, and counting them by the file that they came from."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from etl_loader.erasure.values import ErasedField, Keys, places, respelled
from etl_loader.reading.arrays import Flags, bitmap, chosen, numbers, validity
from etl_loader.reading.tables import RESCUED
from etl_loader.schema.columns import Columns

# The values of ORIGIN_COLUMNS.
Origin = tuple[str, int, str]
ORIGIN_COLUMNS = ("_source_uri", "_source_generation", "_load_id")


@dataclass(frozen=True)
class ErasedRows:
    """BigQuery cannot compute the hashes, so this has no SQL: its destination reads the columns instead."""

    fields: tuple[ErasedField, ...]
    # The table's, each with its key in the files.
    columns: Columns
    # If a search has been made: the loads whose rows it found.
    loads: frozenset[str] | None = None

    @cached_property
    def _fields(self) -> list[ErasedField]:
        """Each field as it was erased, and as the columns spell it."""
        paths = ((one, {one.path, respelled(self.columns, one.path)}) for one in self.fields)
        return [replace(one, path=path) for one, own in paths for path in sorted(own)]

    @cached_property
    def _places(self) -> list[tuple[ErasedField, Keys]]:
        return [(field, place.steps) for field in self._fields for place in places(self.columns, field.path)]

    @property
    def names(self) -> list[str]:
        """The top-level columns that it looks at."""
        return list(dict.fromkeys([*(steps[0] for _, steps in self._places), RESCUED]))

    def flags(self, rows: pa.Table) -> Flags:
        found = np.zeros(len(rows), np.bool_)
        for field, steps in self._places:
            if steps[0] in rows.column_names:
                array, inner = rows[steps[0]].combine_chunks(), steps[1:]
                while inner and pa.types.is_struct(array.type) and (index := array.type.get_field_index(inner[0])) >= 0:
                    array, inner = array.flatten()[index], inner[1:]
                found |= _where(array, field.finder(inner))
        for field in self._fields if RESCUED in rows.column_names else ():
            found |= _where(rows[RESCUED].combine_chunks(), field.is_in_rescued)
        return found

    def mask(self, rows: pa.Table) -> pa.ChunkedArray:
        return pa.chunked_array([pa.Array.from_buffers(pa.bool_(), len(rows), [None, bitmap(self.flags(rows))])])

    def rules_out(self, bounds: Mapping[str, tuple[Any, Any]]) -> bool:
        ids = bounds.get("_load_id")
        return self.loads is not None and ids is not None and not any(ids[0] <= one <= ids[1] for one in self.loads)

    def among(self, rows: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        """Those of the rows that match."""
        tests = [field.finder(steps) for field, steps in self._places]
        for row in rows:
            if any(test(row) for test in tests) or any(field.is_in_rescued(row[RESCUED]) for field in self._fields):
                yield row

    def count_in(self, source: IO[bytes]) -> Counter[Origin]:
        """The matching rows of a Parquet file."""
        stored, found = pq.ParquetFile(source), Counter[Origin]()
        names = [name for name in (*self.names, *ORIGIN_COLUMNS) if name in stored.schema_arrow.names]
        for number in range(stored.num_row_groups):
            rows = stored.read_row_group(number, names, use_threads=False)
            rows = chosen(rows, self.flags(rows))
            found.update(zip(*(rows[name].to_pylist() for name in ORIGIN_COLUMNS), strict=True))
        return found


def total(counts: Iterable[Counter[Origin]]) -> Counter[Origin]:
    """As `sum`, which would copy the total for each of them."""
    found = Counter[Origin]()
    for some in counts:
        found.update(some)
    return found


def _where(array: pa.Array, test: Callable[[Any], bool]) -> Flags:
    """Tests each distinct value once."""
    if array.null_count == len(array):
        return np.zeros(len(array), np.bool_)
    if pa.types.is_nested(array.type):
        return np.fromiter(map(test, array.to_pylist()), np.bool_, len(array))
    encoded = array.dictionary_encode()
    results = np.fromiter(map(test, encoded.dictionary.to_pylist()), np.bool_)
    is_valid = validity(array)
    return np.where(is_valid, results[np.where(is_valid, numbers(encoded.indices, np.int32), 0)], False)
