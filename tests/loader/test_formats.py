"""What every format gets from the shared code, shown with a small one: a row of Arrow's own streams."""

import json
import struct
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal
from random import Random

import pyarrow as pa
import pytest

from etl_loader.reading import formats
from etl_loader.reading.chunk import Chunk
from etl_loader.reading.protocol import Findings, Place, Position
from etl_loader.reading.source import Source
from tests.loader import generated
from tests.loader.table import EXACT, TINY, Table, Tuning, lines
from tests.loader.typed_files import avro, parquet, record

MAGIC = b"BLOCKS"
# The first block alone is the sample.
EAGER = Tuning(sample_bytes=1)


def blocks(records, size=20, bad=()):
    """Each block is a length and an Arrow stream. The records at the `bad` indexes are marked as unreadable."""
    content = MAGIC
    for first in range(0, len(records), size):
        indexes = range(first, min(first + size, len(records)))
        batch = pa.RecordBatch.from_struct_array(pa.array([records[index] for index in indexes if index not in bad]))
        about = {"bad": json.dumps([index for index in indexes if index in bad])}
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema.with_metadata(about)) as writer:
            writer.write(batch)
        content += struct.pack("<II", sink.tell(), len(indexes)) + sink.getvalue().to_pybytes()
    return content


class BlockFormat:
    name = "blocks"

    def recognises(self, file):
        return file.source.read(0, len(MAGIC)) == MAGIC

    def open(self, file):
        return BlockReader(file.source)


class BlockReader:
    can_be_split = True

    def __init__(self, source):
        self.source, self.findings = source, Findings(layout="blocks")
        self.position = Position(len(MAGIC), records=0)

    def read(self, chunk, stop):
        first = self.position.records
        stream = pa.ipc.open_stream(self.source.read(*self._pass_block()))
        bad = json.loads(stream.schema.metadata[b"bad"])
        chunk.add_batch(stream.read_next_batch(), first, dict.fromkeys(bad, "It is unreadable."))

    def seek(self, start, stop, resume):
        self.position = resume or Position(len(MAGIC), records=0)
        while not resume and self.position and self.position.offset < start:
            self._pass_block()
        return self.position

    def place(self, mark):
        return Place(0, mark + 1)

    def original(self, start, end):
        return b"record %d" % start

    def _pass_block(self):
        start = self.position.offset + 8
        length, count = struct.unpack("<II", self.source.read(start - 8, start))
        following = Position(start + length, records=self.position.records + count)
        self.position = following if following.offset < self.source.size else None
        return start, start + length


@pytest.fixture(autouse=True)
def block_format(monkeypatch):
    monkeypatch.setattr(formats, "FORMATS", (BlockFormat(), *formats.FORMATS))


@pytest.fixture
def read_exactly(monkeypatch):
    marks, add_record = [], Chunk.add_record
    monkeypatch.setattr(Chunk, "add_record", lambda *given: marks.append(given[2]) or add_record(*given))
    return marks


def order(n):
    return {
        "id": n,
        "price": f"{n}.50",
        "weight": n / 4,
        "state": "lost" if n == 150 else "paid",
        "ssn": f"secret-{n}",
        "user": {"name": f"u{n % 3}", "age": None if n % 5 else 30},
        "items": None if n % 7 == 6 else [{"sku": "a", "count": n}] * (n % 3),
        "nothing": None,
    }


def test_a_batch_gets_every_rule_as_json_does_and_only_doubtful_rows_become_python(read_exactly):
    records = [order(n) for n in range(200)]
    records[90]["price"], records[120]["id"] = "free", None
    fields = {"price": "decimal(8,2)", "ssn": {"drop": True}, "user.name": {"hash": True}}
    fields["state"] = {"one_of": ["paid"]}
    options = {"fields": fields, "name": "input/region=eu/a", "path_columns": ("region",), "key": ("id",)}

    loaded = Table(EAGER).load(blocks(records), **options)

    assert read_exactly == [*range(20), 90, 120, 150]
    as_json = Table(EXACT).load(lines(*records), **options)
    assert (loaded.rows, loaded.rescued, loaded.types) == (as_json.rows, as_json.rescued, as_json.types)
    assert loaded.counts == as_json.counts
    assert [(each["source_record"], each["text"]) for each in loaded.rejects] == [(121, None), (151, None)]
    assert loaded.rows[-1]["region"] == "eu"


def test_a_formats_own_rejects_keep_their_place_in_a_file_that_is_read_in_ranges():
    records, table = [{"n": n} for n in range(400)], Table(replace(TINY, sample_bytes=1))

    loaded = table.load(blocks(records, bad={3, 40, 41, 399}))

    assert [len(job) for job in table.jobs] == [4]
    assert all(row["_source_record"] == row["n"] + 1 for row in loaded.full_rows)
    assert len(loaded.rows) == 396
    assert [(each["source_record"], each["line"], each["text"]) for each in loaded.rejects] == [
        (n + 1, n + 1, f"record {n}") for n in (3, 40, 41, 399)
    ]


def test_a_key_that_shows_late_gets_its_column_and_other_types_are_rescued():
    records = [{"n": 1.5}] * 40 + [{"n": 2, "late": [True]}] * 40 + [{"n": "x"}] * 5

    loaded = Table(EAGER).load(blocks(records))

    assert loaded.rows == records[:80] + [{}] * 5
    assert loaded.rescued[-1] == {"n": "x"}


def test_times_dates_and_decimals_fill_columns_of_their_types(read_exactly):
    record = {"at": datetime(2026, 1, 2, 3, 4, 5, 6, UTC), "on": date(2026, 1, 2), "sums": [Decimal("1.25")]}
    fields = {"at": "timestamp", "on": "date", "sums[]": "decimal(9,3)"}

    assert Table(EAGER).load(blocks([record] * 60), fields=fields).rows == [record] * 60
    assert len(read_exactly) == 20


@pytest.mark.parametrize("seed", range(20))
def test_batches_give_what_their_records_give_one_by_one(seed):
    random = Random(seed)
    templates = [generated.shape(random) for _ in range(2)]
    values = [generated.value(random, templates[n // 20 == 3], 0) for n in range(120)]
    records = [each | {"n": 1} for each in json.loads(json.dumps(values, default=float))]
    fast, exact = Table(EAGER), Table(EXACT)

    for _ in range(2):
        one, other = fast.load(blocks(records)), exact.load(blocks(records))
        assert (one.rows, one.rescued, one.counts) == (other.rows, other.rescued, other.counts)
    assert fast.latest() == exact.latest()


PARQUET, AVRO = parquet({"n": [1]}), avro(record(n="int"), [{"n": 1}])


@pytest.mark.parametrize(("format", "content"), [("parquet", PARQUET), ("avro", AVRO), ("json", b'{"n": 1}')])
def test_a_format_is_known_by_its_bytes_or_named_by_the_feed(format, content):
    assert Table().load(content, name="input/a.txt").rows == Table().load(content, format=format).rows == [{"n": 1}]


@pytest.mark.parametrize(
    ("format", "content", "words"),
    [
        ("json", PARQUET, 'This is Parquet, but its feed has format = "json"'),
        ("parquet", AVRO, 'but its feed has format = "parquet"'),
        ("avro", b'{"n": 1}', "This is not Avro"),
        ("auto", b'"id"\t"name"\n"1"\t"Ada"\n', 'format = "csv"'),
        ("auto", '"id"\t"name"\r\n"1"\t"Ada"\r\n'.encode("utf-16"), 'format = "csv"'),
        ("auto", b"1\t2.5\n3\t4\n", 'format = "csv"'),
        ("auto", b'"id","name"\n"1","Ada"\n', 'format = "csv"'),
        ("auto", b"PAR1,PAR2\n1,2\n", 'format = "csv"'),
        ("auto", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "Excel workbook (.xls)"),
        ("auto", b"ARROW1\0\0", "Arrow (Feather)"),
        ("auto", b"SQLite format 3\0", "SQLite"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_a_file_of_another_format_is_named_for_what_it_is(format, content, words):
    assert words in Table().refusal(content, format=format)


def test_the_unpacked_size_counts_the_compression_inside_parquet_and_avro(tmp_path):
    rows = [{"text": f"{n:>1000}"} for n in range(1000)]

    for content in parquet(pa.Table.from_pylist(rows)), avro(record(text="string"), rows, "deflate"):
        (path := tmp_path / "a").write_bytes(content)
        assert len(content) < 10**5 < 10**6 < max(formats.unpacked_sizes(Source.of_file(path))) < 2 * 10**6
