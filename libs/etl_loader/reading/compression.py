"""Compressed files, known by their first bytes, and the limit on how far they may expand."""

import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from etl_loader.errors import BadFileError
from etl_loader.reading.source import Source

MAX_EXPANSION = 500
# Small files may expand by any factor, since repetitive test data does.
FREE_EXPANSION_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Compression:
    name: str
    # A pattern for the first bytes.
    signature: bytes
    # None for one that is not read.
    open: Callable[[Any], Any] | None = None


def _open_with_arrow(codec: str, packed: Any) -> Any:
    # Here, because Spark's driver imports this module and needs no Arrow.
    import pyarrow as pa

    return pa.CompressedInputStream(packed, codec)


class _XzStreams(io.RawIOBase):
    """In place of `lzma.open`, which takes padding or a damaged second stream for the end, and drops the rest."""

    def __init__(self, packed: Any) -> None:
        self._packed = packed
        self._stream = lzma.LZMADecompressor(lzma.FORMAT_XZ)

    def readinto(self, buffer: Any) -> int:
        while True:
            data = b""
            if self._stream.eof:
                rest = chain([self._stream.unused_data], iter(partial(self._packed.read, 2**16), b""))
                if not (data := next(filter(None, (block.lstrip(b"\0") for block in rest)), b"")):
                    return 0
                self._stream = lzma.LZMADecompressor(lzma.FORMAT_XZ)
            elif self._stream.needs_input and not (data := self._packed.read(2**16)):
                raise EOFError
            if text := self._stream.decompress(data, len(buffer)):
                buffer[: len(text)] = text
                return len(text)


def _open_zip(packed: Any) -> Any:
    if not packed.seekable():
        raise BadFileError("This is a zip archive, compressed again. Upload it without Content-Encoding: gzip.")
    archive = zipfile.ZipFile(packed)
    names = [name for name in archive.namelist() if not re.search(r"^__MACOSX/|/$|(^|/)\.DS_Store$", name)]
    if "[Content_Types].xml" in names:
        raise BadFileError("This is an Excel workbook or another Office file, not JSON. Export the data as JSON.")
    if len(names) != 1:
        raise BadFileError(f"The zip archive holds {len(names):,} files. Upload each file by itself.")
    try:
        return archive.open(names[0])
    except RuntimeError:
        raise BadFileError("The zip archive needs a password, or a method that is not read. Unpack it first.") from None


COMPRESSIONS = (
    Compression("gzip", rb"\x1f\x8b", lambda packed: gzip.GzipFile(fileobj=packed)),
    # pzstd starts with a frame that is to be skipped.
    Compression("zstd", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", partial(_open_with_arrow, "zstd")),
    # Python's own reader takes a damaged second stream for the end of the file.
    Compression("bzip2", rb"BZh[1-9](1AY|\x17rE)", partial(_open_with_arrow, "bz2")),
    Compression("xz", rb"\xfd7zXZ\0", _XzStreams),
    Compression("lz4", rb"\x04\x22\x4d\x18", partial(_open_with_arrow, "lz4")),
    Compression("zip", rb"PK(\x03\x04|\x05\x06)", _open_zip),
    Compression("zlib (deflate)", rb"\x78[\x01\x9c\xda]"),
    Compression("Snappy", rb"\xff\x06\0\0sNaPpY|\x82SNAPPY\0"),
    # It has no signature, but starts with the two lengths of a block.
    Compression("Hadoop's Snappy or LZ4", rb"((?!\0{4})\0[\0-\x08]..){2}[^\0]"),
    Compression("legacy lz4", rb"\x02\x21\x4c\x18"),
    Compression("LZO", rb"\x89LZO"),
    Compression("lzma", rb"\x5d\0\0"),
    Compression("compress (.Z)", rb"\x1f\x9d"),
    Compression("7z", rb"7z\xbc\xaf"),
    Compression("RAR", rb"Rar!\x1a"),
    Compression("tar", rb".{257}ustar(\0|  \0)"),
)
# What their readers raise for bad data.
_DAMAGE = (OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def open_unpacked(source: Source, wanted_until: int) -> tuple[str | None, io.BufferedReader]:
    """The name of the file's compression, if it has one, and the bytes inside."""
    stream = source.open(wanted_until)
    if not (compression := _compression_of(stream)):
        return None, stream
    limit = max(FREE_EXPANSION_BYTES, MAX_EXPANSION * source.size)
    if _starts_past_the_limit(stream.peek(), compression):
        # Unpacking alone reaches the limit in a moment, where parsing up to it could take an hour.
        trial = _Unpacked(source.open(), compression, limit)
        while trial.read(2**20):
            pass
    stream = io.BufferedReader(_Unpacked(stream, compression, limit))
    # Uploading a compressed file with Content-Encoding: gzip can compress it again.
    if inner := _compression_of(stream):
        stream = io.BufferedReader(_Unpacked(stream, inner, limit))
    return (inner or compression).name, stream


def _compression_of(stream: io.BufferedReader) -> Compression | None:
    return next((each for each in COMPRESSIONS if re.match(each.signature, stream.peek(), re.DOTALL)), None)


def _opened(packed: Any, compression: Compression) -> Any:
    if compression.open is None:
        read = ", ".join(each.name for each in COMPRESSIONS if each.open)
        raise BadFileError(f"This is packed with {compression.name}, which is not read. Unpack it, or use {read}.")
    return compression.open(packed)


def _starts_past_the_limit(head: bytes, compression: Compression) -> bool:
    limit = MAX_EXPANSION * len(head)
    try:
        return len(_opened(io.BytesIO(head), compression).read(limit)) == limit
    except (EOFError, *_DAMAGE):
        return False


class _Unpacked(io.RawIOBase):
    """Raises BadFileError for bad data, and past the limit."""

    def __init__(self, packed: io.BufferedReader, compression: Compression, limit: int) -> None:
        self._packed = packed
        self._compression = compression
        self._stream: Any = None
        self._limit = limit
        self._position = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        name = self._compression.name
        try:
            if self._stream is None:
                self._stream = _opened(self._packed, self._compression)
            length: int = self._stream.readinto(buffer)
        except EOFError:
            raise BadFileError(f"The {name} data is cut off. Upload the complete file.") from None
        except _DAMAGE as error:
            raise BadFileError(f"The {name} data is damaged ({error}). Upload the file again.") from None
        self._position += length
        if self._position > self._limit:
            raise BadFileError(
                f"The {name} data expands to more than {MAX_EXPANSION} times its size. Upload it uncompressed."
            )
        return length
