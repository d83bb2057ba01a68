"""The first records of a file, as Python values."""

from dataclasses import dataclass
from typing import Any

from etl_core.config.feed import Feed
from etl_loader.errors import BadFileError
from etl_loader.reading.chunk import Chunk
from etl_loader.reading.formats import open_reader
from etl_loader.reading.protocol import InputFile
from etl_loader.reading.records import path_values, with_added
from etl_loader.reading.source import Source

_SAMPLE_BYTES = 4 * 2**20
_SAMPLE_RECORDS = 2000


@dataclass(frozen=True)
class Sample:
    records: list[dict[Any, Any]]
    # The keys of their envelope that they are not given.
    left_out: list[str]


def read_sample(source: Source, name: str, feed: Feed) -> Sample:
    """The file's first records, with their added fields and under no other rule. Raises BadFileError."""
    reader, chunk = open_reader(InputFile(source, name, feed)), Chunk(1, _SAMPLE_RECORDS, None, None)
    reader.read(chunk, _SAMPLE_BYTES)
    added = path_values(feed, name)
    records = [with_added(record.value, added) for record in chunk.records if record.value is not None]
    if chunk.rejects and not records:
        raise BadFileError(chunk.rejects[0].reason)
    return Sample(records, list(reader.findings.left_out))
