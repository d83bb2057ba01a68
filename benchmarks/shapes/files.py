"""Seeded files of each shape. The tests read small ones by both paths."""

import gzip
import json
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count, cycle, islice
from random import Random
from typing import Any

from benchmarks.data import record_texts
from benchmarks.shapes.changes import DATASTREAM_SQL, DEBEZIUM_SQL, datastream_texts, debezium_texts

# Lines repeat after this many, as those of `record_texts` do.
_DISTINCT = 200_000
_PAGE_RECORDS = 100
_DECLARED = {
    "at": "timestamp",
    "items[].price": "decimal(8,2)",
    "kind": {"type": "string", "one_of": ["view", "click", "buy"]},
    "user.name": {"hash": True},
}


def _lines(texts: list[str]) -> bytes:
    return "".join(f"{text}\n" for text in texts).encode()


@dataclass(frozen=True)
class Shape:
    title: str
    # Endless. Each holds `rows` rows.
    texts: Callable[[], Iterable[str]]
    # Our time over DuckDB's, or over our own on the shape `against`.
    target: float | None
    # Its size, as a share of the size that was asked for.
    share: float = 0.4
    rows: float = 1
    joined: Callable[[list[str]], bytes] = _lines
    suffix: str = ".jsonl"
    against: str | None = None
    # A file that the table has loaded before.
    earlier: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    declared: dict[str, Any] = field(default_factory=dict)
    # What DuckDB selects in order to get the same rows.
    select: str = ""

    def content(self, size: int) -> tuple[bytes, int]:
        """About `size` bytes before any compression, and how many rows they give."""
        taken = []
        for text in self.texts():
            taken.append(text)
            if (size := size - len(text) - 1) <= 0:
                break
        return self.joined(taken), math.ceil(round(len(taken) * self.rows, 3))


def _seeded(record: Callable[[Random], str]) -> Callable[[], Iterator[str]]:
    def texts() -> Iterator[str]:
        chance = Random(1)
        return cycle(record(chance) for _ in range(_DISTINCT))

    return texts


def _floats(spelling: str, *, wide_range: bool = False) -> Callable[[], Iterator[str]]:
    def number(chance: Random) -> str:
        return spelling % (chance.uniform(-100, 100) * 10.0 ** (chance.randint(-30, -7) if wide_range else 0))

    return _seeded(lambda chance: "{" + ",".join(f'"x{index}":{number(chance)}' for index in range(10)) + "}")


def _changed(one_in: int, change: Callable[[str], str]) -> Callable[[], Iterator[str]]:
    return lambda: (text if number % one_in else change(text) for number, text in enumerate(record_texts(), 1))


def _with_quoted_id(text: str) -> str:
    number, _, rest = text.removeprefix('{"id":').partition(",")
    return f'{{"id":"A-{number}",{rest}'


def _without_id(text: str) -> str:
    return f'{{"id":"n/a",{text.partition(",")[2]}'


def _respelled(text: str) -> str:
    """With its id in quotes, a number for its session, and a lone tag in place of a list of one."""
    record = json.loads(text)
    tags = record["tags"][0] if len(record["tags"]) == 1 else record["tags"]
    changes = {"id": str(record["id"]), "session": record["user"]["id"], "tags": tags}
    return json.dumps(record | changes, ensure_ascii=False, separators=(",", ":"))


def _pretty() -> Iterator[str]:
    return cycle(json.dumps(json.loads(text), indent=2, ensure_ascii=False) for text in islice(record_texts(), 50_000))


def _unsigned_ids() -> Iterator[str]:
    chance = Random(1)
    return (f'{{"id":{chance.getrandbits(64)},{text.partition(",")[2]}' for text in record_texts())


def _pages() -> Iterator[str]:
    texts = record_texts()
    for page in count(1):
        yield f'{{"page":{page},"data":[{",".join(islice(texts, _PAGE_RECORDS))}],"next":"/events?page={page + 1}"}}'


def _line_string(chance: Random) -> str:
    x, y = chance.uniform(-170, 170), chance.uniform(-80, 80)
    points = [[round(x + chance.random(), 6), round(y + chance.random(), 6)] for _ in range(chance.randint(2, 40))]
    properties = {"road": chance.randrange(10**7), "lanes": chance.randint(1, 4)}
    feature = {"type": "Feature", "properties": properties, "geometry": {"type": "LineString", "coordinates": points}}
    return json.dumps(feature)


def _basket(chance: Random) -> str:
    entries = {
        str(chance.randrange(10**6, 10**7)): {"count": chance.randint(1, 5), "price": chance.randint(100, 9999) / 100}
        for _ in range(chance.randint(1, 8))
    }
    return json.dumps({"user": chance.randrange(10**6), "shop": chance.choice("ABC"), "basket": entries})


def _few_keys(chance: Random) -> str:
    return json.dumps({f"field_{key}": chance.randrange(10**6) for key in range(4)})


def _scattered_keys(chance: Random) -> str:
    return json.dumps({f"field_{key}": chance.randrange(1000) for key in chance.sample(range(8000), 8)})


SHAPES = {
    "nested": Shape("Nested records, one a line", record_texts, 1.5, share=1),
    "gzip": Shape(
        "The same, gzipped",
        record_texts,
        1.5,
        share=1,
        joined=lambda texts: gzip.compress(_lines(texts), 6, mtime=0),
        suffix=".jsonl.gz",
    ),
    "pretty": Shape(
        "The same, as a pretty-printed array",
        _pretty,
        1.5,
        share=1,
        joined=lambda texts: b"[\n%b\n]\n" % ",\n".join(texts).encode(),
        suffix=".json",
    ),
    "floats": Shape("Ten floats a record, in their shortest form", _floats("%r"), 3, share=1),
    "c-floats": Shape("The same, as C prints them (%.17g)", _floats("%.17g"), 3, share=1),
    "exponents": Shape("The same, with exponents", _floats("%r", wide_range=True), 4, share=1),
    "unsigned": Shape("One unsigned 64-bit id a record", _unsigned_ids, 3),
    "drift": Shape("One field of another type in 5% of records", _changed(20, _with_quoted_id), 3),
    "converted": Shape("Three values to convert in every other record", _changed(2, _respelled), 3),
    "pages": Shape(
        "API pages of 100 records, with records_path", _pages, 2, rows=_PAGE_RECORDS, settings={"records_path": "data"}
    ),
    "geojson": Shape("GeoJSON line strings, one a line", _seeded(_line_string), 3),
    "map": Shape("A nested map keyed by ids", _seeded(_basket), 2),
    "rescued": Shape("A rescued value in every record", _changed(1, _without_id), 8, earlier='{"id":1}'),
    "broken": Shape(
        "One line in five broken",
        _changed(5, lambda text: text[: len(text) // 2]),
        6,
        rows=0.8,
        settings={"max_rejected_fraction": 0.5},
    ),
    "declared": Shape(
        "Nested records with declared timestamps and decimals, a rule and a hash",
        record_texts,
        1.5,
        against="nested",
        declared=_DECLARED,
    ),
    "debezium": Shape(
        "Debezium's events, with their schema",
        partial(debezium_texts, schema_block=True),
        3,
        share=1,
        settings={"unwrap": "debezium", "key": ("id",)},
        select=DEBEZIUM_SQL.format("payload."),
    ),
    "debezium-bare": Shape(
        "The same, without it",
        partial(debezium_texts, schema_block=False),
        3,
        share=1,
        settings={"unwrap": "debezium", "key": ("id",)},
        select=DEBEZIUM_SQL.format(""),
    ),
    "datastream": Shape(
        "Datastream's events", datastream_texts, 3, share=1, settings={"unwrap": "datastream"}, select=DATASTREAM_SQL
    ),
    "wide": Shape(
        "Four keys a record, into a table of 9,000 columns",
        _seeded(_few_keys),
        10,
        share=0.04,
        earlier=json.dumps({f"field_{key}": key for key in range(9000)}),
    ),
    "sparse": Shape("Eight of 8,000 keys a record", _seeded(_scattered_keys), 10, share=0.03),
}
