"""Parquet as input."""

import gzip
import json
import math
import uuid
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from random import Random

import duckdb
import pyarrow as pa
import pytest
from pyarrow.parquet import encryption

from etl_core.config.feed import Feed
from etl_core.errors import UnavailableError
from etl_core.model.loads import Failed
from etl_loader.advice.suggested_feed import suggest_rules
from etl_loader.reading.chunk import Chunk
from etl_loader.reading.parquet import format as parquet_format
from etl_loader.reading.source import Source
from tests.loader.table import EXACT, TINY, Table, Tuning, lines
from tests.loader.typed_files import parquet

AT = datetime(2026, 1, 2, 3, 4, 5, 6000, UTC)
# The sample is one row, so the others take the fast path.
EAGER = Tuning(sample_bytes=1)
both_paths = pytest.mark.parametrize("tuning", [EXACT, EAGER], ids=["exact", "fast"])

# Arrow's type and a value; then the column's type and what it holds.
KEPT = {
    "int8": (pa.int8(), -128, "integer", -128),
    "uint32": (pa.uint32(), 2**32 - 1, "integer", 2**32 - 1),
    "uint64": (pa.uint64(), 2**64 - 1, "decimal(20,0)", Decimal(2**64 - 1)),
    "float32": (pa.float32(), 0.5, "float", 0.5),
    "whole": (pa.float64(), 2.0, "float", 2.0),
    "infinity": (pa.float64(), -math.inf, "float", -math.inf),
    "digits": (pa.string(), "12", "string", "12"),
    "large": (pa.large_string(), "é", "string", "é"),
    "category": (pa.dictionary(pa.int8(), pa.string()), "a", "string", "a"),
    "binary": (pa.binary(), b"\0\xff", "bytes", b"\0\xff"),
    "empty": (pa.binary(), b"", "bytes", b""),
    "fixed": (pa.binary(2), b"ab", "bytes", b"ab"),
    "price": (pa.decimal128(5, 2), Decimal("-1.50"), "decimal(5,2)", Decimal("-1.50")),
    "fine": (pa.decimal128(38, 18), Decimal("1e-18"), "decimal(38,18)", Decimal("1e-18")),
    "huge": (pa.decimal256(76, 2), Decimal("9" * 74 + ".01"), "string", "9" * 74 + ".01"),
    "on": (pa.date32(), date(1, 1, 1), "date", date(1, 1, 1)),
    "zoned": (pa.timestamp("ms", "Asia/Tokyo"), AT, "timestamp", AT),
    "local": (pa.timestamp("ns"), AT.replace(tzinfo=None), "timestamp", AT),
    "clock": (pa.time64("us"), time(1, 2, 3, 400), "string", "01:02:03.0004"),
    "noon": (pa.time32("ms"), time(12, 0, 10), "string", "12:00:10"),
    "took": (pa.duration("ms"), timedelta(seconds=90.5), "string", "PT90.5S"),
    "map": (pa.map_(pa.int32(), pa.date32()), [(1, date.max), (1, None)], "json", '{"1":"9999-12-31","1":null}'),
    "grid": (pa.list_(pa.list_(pa.int8())), [[1], [], None], "json", "[[1],[],null]"),
    "blobs": (pa.large_list(pa.binary()), [b"a", b"\xff"], "bytes", [b"a", b"\xff"]),
    "vector": (pa.list_(pa.float32(), 2), [1, 2], "float", [1.0, 2.0]),
    "inner": (pa.struct({"at": pa.timestamp("s"), "b": pa.binary()}), {"at": None, "b": b"x"}, "object", {"b": b"x"}),
}


def column_types(table):
    return {column.name: column.type for column in table.latest().output}


@pytest.fixture
def read_exactly(monkeypatch):
    marks, add_record = [], Chunk.add_record
    monkeypatch.setattr(Chunk, "add_record", lambda *given: marks.append(given[2]) or add_record(*given))
    return marks


@both_paths
def test_a_file_keeps_its_own_types(tuning, read_exactly):
    table = Table(tuning)

    loaded = table.load(parquet({name: pa.array([value] * 40, kind) for name, (kind, value, *_) in KEPT.items()}))

    assert column_types(table) == {name: kind for name, (*_, kind, _) in KEPT.items()}
    assert loaded.rows == [{name: value for name, (*_, value) in KEPT.items()}] * 40
    assert loaded.counts.rescued == 0
    assert len(read_exactly) == (2 if tuning.fast else 40)


@pytest.mark.parametrize("rows", [0, 3])
def test_a_column_of_only_nulls_has_its_type_too_unless_it_is_dropped(rows):
    table, columns = Table(), {name: pa.nulls(rows, kind) for name, (kind, *_) in KEPT.items() if name != "vector"}

    loaded = table.load(parquet(columns), fields={"int8": {"drop": True}})

    assert loaded.rows == [{}] * rows
    assert column_types(table) == {name: KEPT[name][2] for name in columns if name != "int8"}


def test_uuids_enums_and_json_of_another_writer_are_text(tmp_path):
    key, path = uuid.UUID(int=2**127 + 5), tmp_path / "a.parquet"
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        query = (
            f"SELECT '{key}'::UUID AS id, [id] AS ids, 'b'::ENUM('a', 'b') AS e, '[1]'::JSON AS j, 'NaN'::DOUBLE AS n"
        )
        database.sql(query).write_parquet(str(path))

    (row,) = Table().load(path.read_bytes()).rows

    assert math.isnan(row.pop("n"))
    assert row == {"id": str(key), "ids": [str(key)], "e": "b", "j": "[1]"}


@both_paths
@pytest.mark.parametrize("int96", [False, True])
def test_nanoseconds_are_rescued_unless_they_are_truncated(tuning, int96):
    times = pa.array([1000] * 40 + [-1], pa.timestamp("ns", "UTC"))
    content = parquet({"at": times}, use_deprecated_int96_timestamps=int96)

    loaded = Table(tuning).load(content)
    truncated = Table(tuning).load(content, fields={"at": {"type": "timestamp", "truncate": True}})

    assert loaded.rows == truncated.rows
    assert loaded.rows[-1] == {"at": datetime(1969, 12, 31, 23, 59, 59, 999999, UTC)}
    assert loaded.rescued == [{}] * 40 + [{"at": "1969-12-31T23:59:59.999999999Z"}]
    assert truncated.counts.rescued == 0


@both_paths
def test_int96_holds_distant_years_with_their_nanoseconds(tuning):
    last = datetime.max.replace(tzinfo=UTC)
    times = pa.array([[AT]] * 40 + [[last]], pa.list_(pa.timestamp("us", "UTC")))
    options = {"use_deprecated_int96_timestamps": True, "compression": "none", "use_dictionary": False}
    content = parquet({"n": range(41), "at": times}, **options)
    finer = content.replace(*((86_400 * 10**9 - short).to_bytes(8, "little") for short in (1000, 1)))
    finer = finer.replace(b"parquet-cpp", b"parquet-mr ")

    loaded, rescued = Table(tuning).load(content), Table(tuning).load(finer)

    assert loaded.rows == rescued.rows
    assert (loaded.rows[-1]["at"], loaded.counts.rescued) == ([last], 0)
    assert rescued.rescued == [{}] * 40 + [{"at": ["9999-12-31T23:59:59.999999999Z"]}]


def test_int96_before_1970_is_right_as_arrow_writes_it():
    times = [datetime(year, 1, 2, 3, 4, 5, 6, UTC) for year in (1, 1500, 1960, 2400)]

    loaded = Table().load(parquet({"at": times}, use_deprecated_int96_timestamps=True))

    assert (loaded.rows, loaded.counts.rescued) == ([{"at": at} for at in times], 0)


@both_paths
def test_values_that_no_column_holds_are_rescued(tuning):
    columns = {
        "on": pa.array([0] * 40 + [3_000_000], pa.date32()),
        "at": pa.array([0] * 40 + [2**62], pa.timestamp("ms")),
        "text": pa.array([b"a"] * 40 + [b"\xff"]).view(pa.string()),
        "sum": pa.array([1] * 40 + [120], pa.decimal128(3, 0)).view(pa.decimal128(2, 0)),
        "list": [[1]] * 40 + [[1, None]],
    }

    loaded = Table(tuning).load(parquet(columns))

    assert loaded.rescued[:-1] == [{}] * 40
    expected = {"on": "10183-09-21", "at": "146140482-04-24T15:36:27.904", "text": "\udcff", "list": [1, None]}
    assert expected.items() <= loaded.rescued[-1].items()
    assert (loaded.rows[-1] | loaded.rescued[-1])["sum"] == 120


@both_paths
def test_a_repeated_column_name_loses_no_value(tuning):
    loaded = Table(tuning).load(parquet(pa.table([[1] * 40, [2] * 40], names=["a", "a"])))

    assert loaded.rows == [{"a": 2}] * 40
    assert [list(each.values()) for each in loaded.rescued] == [[1]] * 40


@both_paths
def test_rules_drops_hashes_and_keys_apply_as_to_json(tuning):
    records = [{"id": n, "mail": f"m{n}", "tags": {"ssn": "secret", "k": "v"}, "sum": "1.50"} for n in range(60)]
    records[50]["id"], records[55]["sum"] = None, "-2.00"
    typed = [each | {"sum": Decimal(each["sum"])} for each in records]
    kinds = {
        "id": pa.int32(),
        "mail": pa.binary(),
        "tags": pa.map_(pa.string(), pa.string()),
        "sum": pa.decimal128(4, 2),
    }
    fields = {"mail": {"hash": True}, "tags.ssn": {"drop": True}, "sum": {"type": "decimal(9,3)", "min": 0}}

    loaded = Table(tuning).load(parquet(pa.Table.from_pylist(typed, pa.schema(kinds))), fields=fields, key=("id",))

    as_json = Table().load(lines(*records), fields=fields, key=("id",))
    assert [row | {"tags": json.loads(row["tags"])} for row in loaded.rows] == as_json.rows
    assert [(each["source_record"], each["text"]) for each in loaded.rejects] == [(51, None), (56, None)]
    assert loaded.rejects[0]["reason"].startswith("At record 51: The key field id is missing")


@both_paths
def test_a_reject_holds_its_record_as_json(tuning):
    content = parquet({"id": [1] * 40 + [None], "on": [date(2026, 1, 2)] * 41, "b": [b"\xff"] * 41})

    (reject,) = Table(tuning).load(content, fields={"id": {"required": True}}).rejects

    assert json.loads(reject["text"]) == {"id": None, "on": "2026-01-02", "b": "/w=="}


@both_paths
def test_declared_bytes_take_base64_and_a_declared_string_takes_bytes_that_are_text(tuning):
    content = parquet({"b": ["/w=="] * 40 + ["?"], "s": ["é".encode()] * 40 + [b"\xff"]})

    loaded = Table(tuning).load(content, fields={"b": "bytes", "s": "string"})

    assert loaded.rows == [{"b": b"\xff", "s": "é"}] * 40 + [{}]
    assert loaded.rescued[-1] == {"b": "?", "s": "/w=="}


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "brotli", "zstd", "lz4"])
def test_row_groups_in_any_codec_are_read_in_ranges(codec):
    table = Table(TINY)

    loaded = table.load(parquet({"n": range(3000)}, compression=codec, row_group_size=170))

    assert [len(job) for job in table.jobs] == [4]
    assert [(row["n"], row["_source_record"]) for row in loaded.full_rows] == [(n, n + 1) for n in range(3000)]


def test_a_file_that_is_compressed_again_is_read():
    assert Table(TINY).load(gzip.compress(parquet({"n": range(3000)}))).rows == [{"n": n} for n in range(3000)]


def test_a_cut_off_or_damaged_file_fails_with_its_cause():
    content = parquet({"n": range(3000)}, write_page_checksum=True, compression="none", row_group_size=1000)
    flipped = content[:20_000] + bytes([content[20_000] ^ 1]) + content[20_001:]

    assert all("is cut off" in Table().refusal(content[:size]) for size in (4, 11, 5000, len(content) - 1))
    assert "is damaged (could not verify page integrity" in Table().refusal(flipped)
    assert "is damaged" in Table().refusal(content[:100] + content[-8:])


class Keys(encryption.KmsClient):
    def wrap_key(self, key, _name):
        return key.hex()


@pytest.mark.parametrize("plaintext_footer", [False, True])
def test_an_encrypted_file_is_named_as_such(plaintext_footer):
    wanted = encryption.EncryptionConfiguration("f", column_keys={"k": ["n"]}, plaintext_footer=plaintext_footer)
    factory = encryption.CryptoFactory(lambda _: Keys())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), wanted)

    assert "is encrypted" in Table().refusal(parquet({"n": [1]}, encryption_properties=properties))


def test_an_outage_is_no_fault_of_the_file():
    table, content = Table(), parquet({"b": [Random(1).randbytes(2**22)]})

    def read(file, start, end):
        if start < 2**21 < end:
            raise UnavailableError("Storage is down.")
        return content[start:end]

    table.read = read
    with pytest.raises(UnavailableError):
        table.load(content)


def test_a_small_file_of_huge_values_is_refused(monkeypatch):
    monkeypatch.setattr(parquet_format, "FREE_EXPANSION_BYTES", 2**20)
    text = pa.DictionaryArray.from_arrays([0] * 100_000, ["a" * 50_000])

    assert "more than 2,000 times its size" in Table().refusal(parquet({"t": text}, store_schema=False))


def test_random_damage_never_crashes_the_reader():
    random = Random(1)
    content = parquet(
        {name: pa.array([value] * 5, kind) for name, (kind, value, *_) in KEPT.items()}, store_schema=False
    )
    failures = 0
    for _ in range(80):
        at = random.randrange(4, len(content))
        (result,) = Table(EAGER).load_together([content[:at] + random.randbytes(1) + content[at + 1 :]])
        failures += isinstance(result, Failed)
        assert isinstance(result, Failed) or result.counts.records == 5
    assert failures


def random_column(random, depth=0, *, may_be_list=True):
    """An Arrow type, and a function that makes a value of it which its column holds as it is."""
    if depth < 3 and random.random() < 0.35:
        if may_be_list and random.random() < 0.5:
            kind, make = random_column(random, depth + 1, may_be_list=False)
            return pa.list_(kind), lambda: [make() for _ in range(random.randrange(3))]
        return random_struct(random, depth + 1)
    digits = random.randint(1, 38)
    scale = random.randint(0, digits)
    return random.choice(
        [
            (pa.bool_(), lambda: random.random() < 0.5),
            (pa.int64(), lambda: random.randrange(-(2**63), 2**63)),
            (pa.float64(), lambda: random.choice([random.random(), 1e300, 3.0, math.inf])),
            (pa.string(), lambda: random.choice(["", "007", "1.5", "NA", "true", 'é"\n', "2026-01-02"])),
            (pa.binary(), lambda: random.randbytes(random.randrange(4))),
            (pa.date32(), lambda: date.fromordinal(random.randint(1, date.max.toordinal()))),
            (pa.timestamp("us", "UTC"), lambda: AT + timedelta(microseconds=random.randint(-(2**55), 2**57))),
            (pa.decimal128(digits, scale), lambda: Decimal(f"{random.randrange(1 - 10**digits, 10**digits)}e-{scale}")),
        ]
    )


def random_struct(random, depth=0):
    members = {f"k{index}": random_column(random, depth) for index in range(random.randint(1, 5))}
    kind = pa.struct({key: kind for key, (kind, _) in members.items()})
    return kind, lambda: {key: make() for key, (_, make) in members.items() if random.random() < 0.8}


@pytest.mark.parametrize("seed", range(15))
def test_random_tables_come_back(seed):
    random = Random(seed)
    kind, make = random_struct(random)
    records = [make() for _ in range(200)]
    content = parquet(pa.Table.from_pylist(records, pa.schema(kind)), row_group_size=random.choice([7, 60, 200]))

    for table in (Table(EXACT), Table(replace(TINY, sample_bytes=random.choice([1, 5000])))):
        for _ in range(2):
            loaded = table.load(content)
            assert (loaded.rows, loaded.counts.rescued) == (records, 0)
        assert loaded.arrow.schema.types[: len(kind)] == [member.type for member in kind]


def test_no_declaration_is_suggested_for_a_type_that_the_file_states(tmp_path):
    columns = {name: pa.array([KEPT[name][1]], KEPT[name][0]) for name in ("price", "on", "zoned", "map", "binary")}
    (path := tmp_path / "a.parquet").write_bytes(parquet(columns | {"sent": ["2026-01-02"]}))

    assert list(suggest_rules(Feed(), {"a.parquet": Source.of_file(path)}).feed.columns) == ["sent"]
