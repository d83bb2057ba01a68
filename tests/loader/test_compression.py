import bz2
import gzip
import io
import lzma
import struct
import zipfile
import zlib
from functools import partial
from random import Random

import pyarrow as pa
import pytest

from etl_loader.reading import compression
from etl_loader.reading.source import Source
from tests.loader.table import lines

RECORDS = [{"id": n, "text": f"é{n}"} for n in range(50)]
TEXT = lines(*RECORDS).encode()


def zipped(content, name="a.json", **others):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for member, data in {name: content, **others}.items():
            archive.writestr(member, data)
    return buffer.getvalue()


STREAMS = {
    "zstd": partial(pa.compress, codec="zstd", asbytes=True),
    "lz4": partial(pa.compress, codec="lz4", asbytes=True),
    "bzip2": bz2.compress,
    "xz": lzma.compress,
}
PACKERS = STREAMS | {"zip": zipped}


@pytest.mark.parametrize("name", PACKERS)
def test_a_compressed_file_gives_the_rows_of_the_plain_one(either_path, name):
    assert either_path.load(PACKERS[name](TEXT)).rows == RECORDS


@pytest.mark.parametrize("name", STREAMS)
def test_joined_streams_and_gzip_in_transit_are_read_to_the_end(table, name):
    joined = STREAMS[name](TEXT) * 2

    assert table.load(joined).rows == table.load(gzip.compress(joined)).rows == RECORDS * 2


@pytest.mark.parametrize("name", PACKERS)
def test_a_cut_off_file_fails_by_the_name_of_its_codec(table, name):
    assert f"The {name} data is " in table.refusal(PACKERS[name](TEXT)[:-12])


@pytest.mark.parametrize("name", STREAMS)
def test_a_damaged_second_stream_is_not_taken_for_the_end(table, name):
    packed = STREAMS[name](TEXT)

    assert f"The {name} data is damaged" in table.refusal(packed + b"??" + packed[2:])


@pytest.mark.parametrize("name", PACKERS)
def test_every_codec_is_under_the_expansion_limit(table, monkeypatch, name):
    monkeypatch.setattr(compression, "FREE_EXPANSION_BYTES", 1000)
    monkeypatch.setattr(compression, "MAX_EXPANSION", 50)

    assert f"The {name} data expands to more than 50 times" in table.refusal(PACKERS[name](b"{}\n" * 100_000))


def test_a_zip_may_hold_folders_and_the_additions_of_macos(table):
    assert table.load(zipped(TEXT, "d/a.json", **{"d/": "", "__MACOSX/d/._a.json": "?"})).rows == RECORDS


def test_a_zip_is_fetched_about_once():
    content = Random(1).randbytes(2**20).hex().encode()
    packed, fetched = zipped(content), []

    def read(start, end):
        fetched.append(end - start)
        return packed[start:end]

    _, stream = compression.open_unpacked(Source(len(packed), read), len(packed))

    assert b"".join(iter(partial(stream.read, 2**14), b"")) == content
    assert sum(fetched) < 3 * len(packed)


SNAPPY = pa.compress(TEXT, codec="snappy", asbytes=True)
NOT_READ = {
    "holds 2 files": zipped(TEXT, b=TEXT),
    "Excel": zipped("<a/>", "[Content_Types].xml", b=""),
    "Content-Encoding": gzip.compress(zipped(TEXT)),
    "deflate": zlib.compress(TEXT),
    "Snappy": b"\xff\x06\0\0sNaPpY" + SNAPPY,
    "Hadoop's Snappy": struct.pack(">II", len(TEXT), len(SNAPPY)) + SNAPPY,
    "7z": b"7z\xbc\xaf\x27\x1c\0\4",
    "tar": gzip.compress(b"a.json".ljust(257, b"\0") + b"ustar\0"),
}


@pytest.mark.parametrize("cause", NOT_READ)
def test_what_cannot_be_unpacked_is_named(table, cause):
    assert cause in table.refusal(NOT_READ[cause])


@pytest.mark.parametrize("pack", [gzip.compress, *PACKERS.values()], ids=["gzip", *PACKERS])
def test_text_that_is_unpacked_ahead_keeps_its_order_and_its_faults(table, monkeypatch, pack):
    monkeypatch.setattr("etl_loader.reading.text._CHUNK_SIZE", 100)
    packed = pack(TEXT * 20)

    assert table.load(packed).rows == RECORDS * 20
    assert " data is " in table.refusal(packed[:-12])
