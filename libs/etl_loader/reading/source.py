"""A file's stored bytes, fetched in large requests that run ahead of the reader."""

import io
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from etl_loader.errors import BadFileError

_FIRST_REQUEST_BYTES = 2 * 2**20
_REQUEST_BYTES = 8 * 2**20


@dataclass
class Source:
    """`read(start, end)` gives the stored bytes from `start` up to `end`."""

    size: int
    read: Callable[[int, int], bytes]
    # How many bytes have been taken from `open`. The limits on a file's work go by it.
    bytes_read: int = 0

    @classmethod
    def of_file(cls, path: Path) -> "Source":
        def read(start: int, end: int) -> bytes:
            with path.open("rb") as opened:
                opened.seek(start)
                data = opened.read(end - start)
            if len(data) < end - start:
                raise BadFileError("The file shrank while it was being read. Try again.")
            return data

        return cls(path.stat().st_size, read)

    @cached_property
    def first_bytes(self) -> bytes:
        """The first request's bytes, which are kept, so that finding the format costs no request."""
        return self.read(0, min(_FIRST_REQUEST_BYTES, self.size)) if self.size else b""

    def chunks(self, start: int = 0, wanted_until: int = 0) -> Iterator[bytes]:
        """The bytes from `start` on. Up to `wanted_until`, each request is made while the last is worked on."""
        with ThreadPoolExecutor(1) as pool:
            ahead, length = None, _FIRST_REQUEST_BYTES
            while start < self.size:
                if ahead:
                    chunk = ahead.result()
                else:
                    chunk = self.read(start, min(start + length, self.size)) if start else self.first_bytes
                start += len(chunk)
                ahead = None
                if start < min(wanted_until, self.size):
                    ahead = pool.submit(self.read, start, min(start + _REQUEST_BYTES, self.size))
                yield chunk

    def open(self, wanted_until: int = 0) -> io.BufferedReader:
        return io.BufferedReader(_SourceFile(self, wanted_until))


class _SourceFile(io.RawIOBase):
    def __init__(self, source: Source, wanted_until: int) -> None:
        self._source = source
        self._wanted_until = wanted_until
        self._start_at(0)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        # zipfile seeks before every read, mostly to where it is.
        if (position := max(0, offset + (0, self._position, self._source.size)[whence])) != self._position:
            self._start_at(position)
        return position

    def _start_at(self, position: int) -> None:
        self._position = position
        self._chunks, self._chunk = self._source.chunks(position, self._wanted_until), io.BytesIO()

    def readinto(self, buffer: Any) -> int:
        if not (length := self._chunk.readinto(buffer)):
            self._chunk = io.BytesIO(next(self._chunks, b""))
            length = self._chunk.readinto(buffer)
        self._position += length
        self._source.bytes_read += length
        return length
