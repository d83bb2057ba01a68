"""The first records of a file, as Python values."""

from dataclasses import dataclass
from typing import Any

from etl_core.config.feed import Feed
from etl_loader.errors import BadFileError
from etl_loader.reading.json.boundaries import has_lines
from etl_loader.reading.json.cursor import Cursor
from etl_loader.reading.json.envelopes import Added, Envelope, with_added
from etl_loader.reading.json.walker import Walker
from etl_loader.reading.source import Source
from etl_loader.reading.text import open_text

_SAMPLE_BYTES = 4 * 2**20
_SAMPLE_RECORDS = 2000


@dataclass(frozen=True)
class Sample:
    records: list[dict[Any, Any]]
    # The keys of their envelope that they are not given.
    left_out: list[str]


def read_sample(source: Source, name: str, feed: Feed) -> Sample:
    """Raises BadFileError."""
    text_format, text = open_text(source, feed.encoding, 0)
    cursor, envelope, sample = Cursor(text, 0, text_format.encoding), Envelope(feed, name), _FirstRecords()
    Walker(cursor, envelope, lines=has_lines(cursor)).walk(sample, _SAMPLE_BYTES)
    if sample.first_reject and not sample.records:
        raise BadFileError(sample.first_reject)
    return Sample(sample.records, list(envelope.left_out))


class _FirstRecords:
    def __init__(self) -> None:
        self.records: list[Any] = []
        self.first_reject: str | None = None

    def is_full(self) -> bool:
        return len(self.records) >= _SAMPLE_RECORDS

    def record(self, value: Any, start: int, end: int, added: Added) -> None:
        if value is not None:
            self.records.append(with_added(value, added))

    def reject(self, reason: str, start: int, end: int, at: int) -> None:
        self.first_reject = self.first_reject or reason

    def read_with_arrow(self, stop: int, added: Added, *, in_array: bool) -> bool:
        return False

    def sound_page(self, stop: int, limit: int) -> None:
        return None
