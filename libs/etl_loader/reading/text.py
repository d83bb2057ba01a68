"""A file's bytes as UTF-8 text, whatever its compression and encoding."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from functools import partial

from etl_core.config.allowed import is_text_encoding
from etl_loader.errors import BadFileError
from etl_loader.reading.compression import open_unpacked
from etl_loader.reading.source import Source

UTF8 = "utf-8"

_CHUNK_SIZE = 2**20
# As a crash leaves them. `json.detect_encoding` would take them for UTF-32, and the sound lines after them be lost.
_STRAY_ZEROS = re.compile(rb"\0\0(?!\0[^\0]|\xfe\xff)")


def open_text(
    source: Source, fallback_encoding: str | None, wanted_until: int
) -> tuple[str | None, str, Iterator[bytes]]:
    """The file's compression, its encoding, and its text as UTF-8.

    A file that is in UTF-8 passes through unchecked, so that a bad byte spoils only the record that holds it.
    """
    compression, stream = open_unpacked(source, wanted_until)
    encoding = _encoding(stream.peek(), fallback_encoding or UTF8)
    chunks = iter(partial(stream.read, _CHUNK_SIZE), b"") if encoding == UTF8 else _transcoded(stream, encoding)
    return compression, encoding, chunks


def invalid_bytes(found: bytes, encoding: str) -> str:
    return (
        f"The byte 0x{found[:1].hex()} is not valid {encoding}. "
        "If the file has another encoding, name it in the setting `encoding`, such as encoding=cp1252."
    )


def _encoding(head: bytes, fallback: str) -> str:
    name: str = json.detect_encoding(head)
    if name == UTF8 or _STRAY_ZEROS.match(head):
        # A plan that an earlier release stored may hold any codec.
        if not is_text_encoding(fallback):
            raise BadFileError(f"The setting encoding={fallback} is no text encoding. Name one such as cp1252.")
        name = codecs.lookup(fallback).name
    # A byte-order mark stays in the text, so that offsets count it.
    if name in ("utf-16", "utf-32"):
        return f"{name}-be" if head.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)) else f"{name}-le"
    return name.removesuffix("-sig")


def _transcoded(stream: io.BufferedReader, encoding: str) -> Iterator[bytes]:
    reader = io.TextIOWrapper(stream, encoding, newline="")
    try:
        while text := reader.read(_CHUNK_SIZE):
            yield text.encode(errors="surrogatepass")
    except UnicodeDecodeError as error:
        offset = stream.tell() - len(error.object) + error.start
        raise BadFileError(f"At byte {offset}: {invalid_bytes(error.object[error.start :], encoding)}") from None
