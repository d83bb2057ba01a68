"""Arrow's CSV parser. It passes over broken quotes in silence, so it is given only text that has been checked."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from etl_loader.reading.arrays import of_bytes, true_flags
from etl_loader.reading.csv.cells import only
from etl_loader.reading.csv.footer import FOOTER_BYTES
from etl_loader.reading.csv.layout import Layout
from etl_loader.reading.window import Window


@dataclass
class Block:
    """The records of a stretch of text, in order."""

    # A row for each that is sound, with a column of text for each key.
    batch: pa.RecordBatch
    # The start and end of each, rejected ones included. It is slow to find, and seldom needed.
    spans: Callable[[], list[tuple[int, int]]]
    # The reason for each rejected one, by its index among all.
    rejects: dict[int, str] = field(default_factory=dict)


class Parser:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._dialect = layout, layout.dialect
        self._quote, self._delimiter = layout.dialect.quote.encode(), layout.dialect.delimiter.encode()

    def plain_block(self, window: Window, stop: int) -> Block | None:
        """The next records at Arrow's speed, if they all are as RFC 4180 has them."""
        start, quote = window.offset, self._quote
        text = window.bytes(start, stop + FOOTER_BYTES)
        del text[max(0, len(text) - FOOTER_BYTES) :]
        del text[text.rfind(b"\n") + 1 :]
        codes, quotes = np.frombuffer(text, np.uint8), np.zeros(0, np.int64)
        if quote and quote in text:
            quotes = np.flatnonzero(codes == ord(quote))
            end = len(text)
            while (count := int(quotes.searchsorted(end))) % 2:
                end = text.rfind(b"\n", 0, quotes[count - 1]) + 1
            codes, quotes = codes[:end], quotes[:count]
            is_edge = np.isin(np.arange(256), list(self._delimiter + quote + b"\r\n"))
            # The index -1 is that of the last line break.
            if not (is_edge[codes[quotes[::2] - 1]].all() and is_edge[codes[quotes[1::2] + 1]].all()):
                return None
        if not len(codes) or self._dialect.is_padded or (self._dialect.has_escapes and b"\\" in text):
            return None
        if b"\r" in text and (codes[np.flatnonzero(codes == ord("\r")) + 1] != ord("\n")).any():
            return None
        if self.odd_line.match(text) or self._odd_later_line.search(text, 0, len(codes)):
            return None
        try:
            batch = self.parsed(codes, is_quoted=len(quotes) > 0)
        except pa.ArrowInvalid:
            return None
        if any(column.null_count < len(batch) for column in batch.columns[len(self._layout.keys) :]):
            return None

        def spans() -> list[tuple[int, int]]:
            breaks = np.flatnonzero(codes == ord("\n"))
            ends = (breaks[quotes.searchsorted(breaks) % 2 == 0] + start + 1).tolist()
            return list(zip([start, *ends], ends, strict=False))

        window.offset += len(codes)
        return Block(batch, spans)

    @cached_property
    def odd_line(self) -> re.Pattern[bytes]:
        """The start of a line that may be empty, or the header again."""
        quote, delimiter = re.escape(self._quote), re.escape(self._delimiter)
        names = [re.escape(name.strip().encode()) for name in self._layout.header[:30] if name.strip()]
        again = b"|[ %b]*+(?i:%b)[ %b]*+%b" % (quote + delimiter, b"|".join(names), quote, delimiter) if names else b""
        return re.compile(rb"[ \t\x1a%b]*+[\r\n]|\xef\xbb\xbf%b" % (quote + delimiter, again))

    @cached_property
    def _odd_later_line(self) -> re.Pattern[bytes]:
        return re.compile(rb"\n(?:%b)" % self.odd_line.pattern)

    def parsed(self, text: object, *, is_quoted: bool) -> pa.RecordBatch:
        """Sound records as columns of text. Raises ArrowInvalid if one has another width."""
        buffer, names = pa.py_buffer(text), list(map(str, range(self._layout.width)))
        # One block and one thread, since Spark already runs a task on every core.
        table = pyarrow.csv.read_csv(
            pa.BufferReader(buffer),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(buffer) + 1, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=self._dialect.delimiter,
                quote_char=is_quoted and (self._dialect.quote or '"'),
                newlines_in_values=is_quoted,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
        if nulls := of_bytes(*map(str.encode, self._layout.null_values)):
            columns = [only(column, ~true_flags(pc.is_in(column, nulls))) for column in columns]
        return pa.RecordBatch.from_arrays(columns, names)
