"""A plan's files, downloaded once and measured before any of them is read."""

from contextlib import suppress
from typing import IO

from etl_core.model.loads import SourceFile, StagedObject
from etl_loader.errors import BadFileError
from etl_loader.reading.compression import open_unpacked
from etl_loader.reading.source import Source
from etl_loader.staging.tasks import Storage

_STEP_BYTES = 2**20


class HeldFiles:
    """A Storage. The trigger keeps a plan's stored bytes within `limit`, which bounds what is held here."""

    def __init__(self, storage: Storage, limit: int) -> None:
        self.limit = limit
        self._storage = storage
        self._stored: dict[SourceFile, bytes] = {}
        self._text_sizes: dict[SourceFile, int] = {}

    def fetch(self, file: SourceFile) -> None:
        self._text_sizes[file] = 0
        # The task that reads a missing or damaged file meets the same fault, and reports it with its place.
        with suppress(BadFileError):
            stored = self._stored[file] = self._storage.read(file, 0, file.size) if file.size else b""
            _, text = open_unpacked(Source(file.size, lambda start, end: stored[start:end]), 0)
            while not self.is_too_large(file) and (step := text.read1(_STEP_BYTES)):
                self._text_sizes[file] += len(step)

    def text_size(self, file: SourceFile) -> int:
        """Once decompressed. Counting stops just past the limit."""
        return self._text_sizes[file]

    def is_too_large(self, file: SourceFile) -> bool:
        return self.text_size(file) > self.limit

    def read(self, file: SourceFile, start: int, end: int) -> bytes:
        return self._stored[file][start:end] if file in self._stored else self._storage.read(file, start, end)

    def write(self, name: str, content: IO[bytes], size: int) -> StagedObject:
        return self._storage.write(name, content, size)
