"""The Parquet types that Arrow reads as something else: UUID, ENUM, JSON and INT96."""

import uuid
from base64 import b64decode
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from etl_loader.reading.arrays import arrow, numbers, validity, with_leaves
from etl_loader.reading.arrow_values import TimeText, python_values, text_array

# In microseconds, the span of 64 bits of nanoseconds: 584 years.
_SPAN = 2**64 // 1000


class ParquetTypes:
    def __init__(self, metadata: pq.FileMetaData) -> None:
        self._leaves = list(metadata.schema)
        self.int96 = [index for index, leaf in enumerate(self._leaves) if leaf.physical_type == "INT96"]
        # Before 1970, Arrow writes INT96 with a negative time of day, and reads that in microseconds a span too late.
        self._is_by_arrow = bool(self.int96) and "parquet-cpp" in (metadata.created_by or "")
        written = (metadata.metadata or {}).get(b"ARROW:schema") if self._is_by_arrow else None
        self._had_nanoseconds = not written or "[ns" in str(
            pa.struct(pa.ipc.read_schema(pa.py_buffer(b64decode(written))))
        )

    def plain(self, rows: pa.StructArray, finer: pa.StructArray | None) -> pa.StructArray:
        """The rows in the types that `Chunk.add_batch` takes. `finer` has their INT96 columns in nanoseconds."""
        nanoseconds: list[pa.Array] = []

        def keep(array: pa.Array) -> pa.Array:
            nanoseconds.append(array)
            return array

        if finer is not None:
            with_leaves(finer, keep)
        return with_leaves(rows, partial(self._plain_leaf, iter(self._leaves), iter(nanoseconds)))

    def _plain_leaf(self, leaves: Iterator[Any], nanoseconds: Iterator[pa.Array], array: pa.Array) -> pa.Array:
        if isinstance(array, pa.ExtensionArray):
            return with_leaves(array.storage, partial(self._plain_leaf, leaves, nanoseconds))
        leaf = next(leaves)
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        kind, logical = array.type, leaf.logical_type.type
        if leaf.physical_type == "INT96":
            return self._from_int96(array, next(nanoseconds, array))
        if logical == "UUID":
            return text_array([data and str(uuid.UUID(bytes=data)) for data in array.to_pylist()])
        if pa.types.is_large_string(kind):
            return array.view(pa.large_binary()).cast(pa.binary()).view(pa.string())
        if pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind):
            array = array.cast(pa.binary())
        return array.view(pa.string()) if logical in ("ENUM", "JSON") else array

    def _from_int96(self, coarse: pa.Array, fine: pa.Array) -> pa.Array:
        """Combines two readings of an INT96 timestamp.

        The one in microseconds has the right year. The one in nanoseconds may have overflowed, but has the last three
        digits.
        """
        microseconds, present = numbers(coarse, np.int64), validity(coarse)
        rest = (numbers(fine, np.int64) - microseconds * 1000) * present
        if self._is_by_arrow and self._had_nanoseconds:
            counts, own_rest = np.divmod(numbers(fine, np.int64), 1000)
            microseconds, rest = np.where(rest, counts, microseconds), np.where(rest, own_rest, 0)
        elif self._is_by_arrow:
            microseconds, rest = np.where(rest, microseconds - _SPAN, microseconds), rest * 0
        whole = arrow(microseconds, pa.timestamp("us", "UTC"), present)
        if not rest.any():
            return whole
        if (np.abs(microseconds[present]) < _SPAN // 2).all():
            return fine.view(pa.timestamp("ns", "UTC"))
        texts = [
            f"{np.datetime64(count, 'us')}{digits:03}".rstrip("0") + "Z" if digits else text
            for count, digits, text in zip(microseconds.tolist(), rest.tolist(), python_values(whole), strict=True)
        ]
        return pa.ExtensionArray.from_storage(TimeText(), text_array(texts))
