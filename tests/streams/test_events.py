"""What one file of change events becomes."""

import json
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal
from random import Random

import pytest

from etl_loader.reading.chunk import Chunk
from tests.loader.table import EXACT, Table, Tuning
from tests.streams.events import (
    DATASTREAM_LOGS,
    PLACEHOLDER,
    avro,
    datastream,
    datastream_avro,
    debezium,
    decimal_type,
    jsonl,
    record,
    text,
    time_type,
    unscaled,
)

DEBEZIUM = {"unwrap": "debezium", "key": ("id",)}
FAST = Tuning(sample_bytes=3000, chunk_bytes=30_000, wary_bytes=1)
MOMENT = datetime(2026, 3, 1, 8, 15, 30, 45000, UTC)
# Each field's type, its value as Debezium writes it, and what that means.
VALUES = {
    "price": (decimal_type(2), "1234", Decimal("-26588.24")),
    "huge": (decimal_type(0, 38), unscaled(10**25), Decimal(10**25)),
    "rate": ({"type": "struct"}, {"scale": 1, "value": "898="}, Decimal("-310.5")),
    "prices": ({"type": "array", "items": decimal_type(2)}, ["B88=", "/lc="], [Decimal("19.99"), Decimal("-4.25")]),
    "due": (time_type("Date"), -3105, date(1961, 7, 2)),
    "made": (time_type("Timestamp"), 1772352930045, MOMENT),
    "seen": (time_type("MicroTimestamp"), 1772352930045000, MOMENT),
    "sent": (time_type("NanoTimestamp"), 1772352930045000000, MOMENT),
    "zoned": (time_type("ZonedTimestamp"), "2026-03-01T09:15:30.045+01:00", MOMENT),
    "ends": (time_type("MicroTimestamp"), 9223372036825200000, datetime.max.replace(tzinfo=UTC)),
    "opens": (time_type("MicroTime"), 29730500000, "08:15:30.5"),
    "photo": ({"type": "bytes"}, "AP8=", b"\x00\xff"),
    "code": ({"type": "string"}, "1234", "1234"),
}
TYPES, WRITTEN, MEANT = ({name: parts[index] for name, parts in VALUES.items()} for index in range(3))


@pytest.fixture(params=[EXACT, replace(FAST, sample_bytes=1)], ids=["exact", "fast"])
def table(request):
    return Table(request.param)


def own(loaded):
    return [
        {key: value for key, value in row.items() if key not in ("_op", "_position", "_ts_ms")} for row in loaded.rows
    ]


def created(*rows, **options):
    return jsonl(*(debezium("c", {"id": 1} | row, 1, **options) for row in rows))


@pytest.mark.parametrize("fields", [None, {"price": "decimal(12,3)", "due": "date", "made": "timestamp"}])
def test_the_schema_block_gives_decimals_times_and_bytes(table, fields):
    loaded = table.load(created(*[WRITTEN] * 3, types=TYPES), fields=fields, **DEBEZIUM)

    assert own(loaded) == [{"id": 1} | MEANT] * 3
    assert loaded.counts.rescued == 0


def test_each_event_is_read_by_its_own_schema_block(table):
    first = created(*[{"n": unscaled(150), "at": 1772352930045}] * 2, types={"n": decimal_type(2), "at": TYPES["made"]})
    later = created(
        *[{"n": unscaled(15), "at": 1772352930045000}] * 2, types={"n": decimal_type(1), "at": TYPES["seen"]}
    )

    assert own(table.load(first + later + first, **DEBEZIUM)) == [{"id": 1, "n": Decimal("1.5"), "at": MOMENT}] * 6


def test_debezium_in_avro(table):
    row_type = record(
        "Value",
        id="int",
        price={"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 2},
        rate=record("VariableScaleDecimal", scale="int", value="bytes"),
        due={"type": "int", "connect.name": "io.debezium.time.Date"},
        seen={"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"},
        photo="bytes",
    )
    schema = record(
        "Envelope", before=row_type, after="Value", source=record("Source", lsn="long", ts_ms="long"), op="string"
    )
    meant = {"id": 1} | {name: MEANT[name] for name in ("price", "rate", "due", "seen", "photo")}
    row = meant | {"rate": {"scale": 1, "value": b"\xf3\xdf"}, "due": WRITTEN["due"], "seen": WRITTEN["seen"]}
    events = [debezium("c", row, 1), debezium("u", {"id": 1, "photo": PLACEHOLDER.encode()}, 2), debezium("t", None, 3)]

    loaded = table.load(avro(schema, *events), **DEBEZIUM)

    assert own(loaded) == [meant, {"id": 1, "_unchanged": {"photo": True}}, {}]


def test_datastreams_own_avro_types_are_times(table):
    day, clock = {"type": "int", "logicalType": "date"}, {"type": "long", "logicalType": "time-micros"}
    zoned = record("timestampTz", timestamp={"type": "long", "logicalType": "timestamp-micros"}, offset="int")
    row_type = record("payload", id="int", made=record("datetime", date=day, time=clock), paid="datetime", seen=zoned)
    local = {"date": MOMENT.date(), "time": MOMENT.time()}
    row = {"id": 1, "made": local, "paid": local, "seen": {"timestamp": MOMENT, "offset": 3_600_000}}

    loaded = table.load(datastream_avro(row_type, datastream("INSERT", row, 1)), unwrap="datastream")

    assert own(loaded) == [{"id": 1, "made": MOMENT, "paid": MOMENT, "seen": MOMENT}]


@pytest.mark.parametrize("values", [["1234"], ["B88=", "B88=", "1234"]])
def test_base64_without_a_schema_is_never_read_as_a_number(table, values):
    events = created(*({"price": value} for value in values))

    assert 'format = "base64"' in table.refusal(events, fields={"price": "decimal(10,2)"}, **DEBEZIUM)
    for format, meant in (("text", "1234"), ("base64", "-26588.24")):
        fields = {"price": {"type": "decimal(10,2)", "format": format}}
        assert Table(table.tuning).load(events, fields=fields, **DEBEZIUM).rows[-1]["price"] == Decimal(meant)
    assert [row["price"] for row in table.load(events, **DEBEZIUM).rows] == values


def test_nor_is_it_when_other_fields_are_plain_numbers_or_the_schema_stops_coming(table):
    events = created({"price": "1234", "weight": 1.5, "count": "12"})
    for kind in ("decimal(10,2)", "integer"):
        fields = {"price": kind, "weight": "float", "count": "integer"}
        assert "price may be a decimal in base64" in table.refusal(events, fields=fields, **DEBEZIUM)

    table.load(created({"price": "1234"}, types=TYPES), **DEBEZIUM)

    assert "price may be a decimal in base64" in table.refusal(events, **DEBEZIUM)


def test_an_order_by_of_times_in_another_spelling_is_a_timestamp(table):
    loaded = table.load(
        jsonl(*[{"id": 1, "at": "Sun, 1 Mar 2026 17:15:30.045 +0900"}] * 3), key=("id",), order_by=("at",)
    )

    assert loaded.rows == [{"id": 1, "at": MOMENT}] * 3


@pytest.mark.parametrize("types", [None, {"price": {"type": "string"}, "seen": TYPES["seen"]}])
def test_decimals_as_strings_and_times_with_a_format_load_as_they_are_written(types):
    table, fields = Table(), {"price": "decimal(10,2)", "seen": {"type": "timestamp", "format": "epoch_us"}}

    for prices in (["1234", "19.99"], ["5678"]):
        events = created(*({"price": price, "seen": WRITTEN["seen"]} for price in prices), types=types)
        rows = [{"id": 1, "price": Decimal(price), "seen": MOMENT} for price in prices]
        assert own(table.load(events, fields=fields, **DEBEZIUM)) == rows


def test_mongodbs_extended_json_becomes_plain_values(table):
    document = {
        "_id": {"$oid": "65f0"},
        "visits": [{"n": {"$numberLong": "9007199254740993"}, "at": {"$date": 1772352930045}}],
        "price": {"$numberDecimal": "19.99"},
        "score": {"$numberDouble": "Infinity"},
    }
    events = [
        debezium(op, row, None, connector="mongodb", ord=1) for op, row in (("c", json.dumps(document)), ("d", None))
    ]

    loaded = table.load(jsonl(*events), unwrap="debezium", key=("_id",), max_rejected_fraction=1)

    visits = [{"n": 2**53 + 1, "at": MOMENT}]
    assert own(loaded) == [{"_id": "65f0", "visits": visits, "price": Decimal("19.99"), "score": float("inf")}]
    assert "capture.mode=change_streams_update_full_with_pre_image" in loaded.rejects[0]["reason"]


def test_rules_pass_over_what_an_event_leaves_out(table):
    events = [debezium("c", {"id": 1, "body": "abc"}, 1), debezium("u", {"id": 1, "body": PLACEHOLDER}, 2)]
    events += [debezium("u", {"id": 2, "body": "abc"}, 3, before={"id": 1}), debezium("t", None, 4)]

    loaded = table.load(jsonl(*events), fields={"body": {"required": True, "pattern": "abc"}}, **DEBEZIUM)

    assert [(row["_op"], row.get("id")) for row in loaded.rows] == [("c", 1), ("u", 1), ("d", 1), ("c", 2), ("t", None)]


@pytest.mark.parametrize("kind", ["postgresql", "mongodb", "datastream"])
def test_drop_and_hash_reach_every_image_of_a_row(table, kind):
    old, new = ({"id": f"SECRET-{n}", "ssn": "SECRET", "who": {"phone": "SECRET"}, "n": n} for n in (1, 2))
    image = json.dumps if kind == "mongodb" else dict
    events = [debezium("c", image(old), 1), debezium("u", image(old), 2, before=image(old))]
    events += [
        debezium("u", image(new), 3, before=image(old)),
        debezium("d", image(new), 4),
        debezium("x", image(new), 5),
    ]
    if kind == "datastream":
        events = [datastream(name, old, 1) for name in ("INSERT", "UPDATE", "UPDATE-DELETE")] + [{"payload": old}]
    fields = {"id": {"hash": True}, "ssn": {"drop": True}, "who.phone": {"hash": True}}
    feed = {"unwrap": "datastream"} if kind == "datastream" else DEBEZIUM

    loaded = table.load(jsonl(*events), fields=fields, max_rejected_fraction=1, **feed)

    assert "SECRET" not in repr((loaded.full_rows, loaded.rejects, loaded.staged, table.versions))
    assert (len({row["id"] for row in loaded.rows[:3]}), loaded.rows[2]["_op"], len(loaded.rejects)) == (1, "d", 1)


def test_datastream_needs_one_key(table):
    keyless = datastream("INSERT", {"id": 1}, 1, "oracle", keys=())
    assert "names no primary key" in table.refusal(jsonl(keyless), unwrap="datastream")

    keyless["source_metadata"]["row_id"] = "AAAYwT"
    assert own(table.load(jsonl(keyless), unwrap="datastream")) == [{"id": 1, "_row_id": "AAAYwT"}]
    other = jsonl(datastream("INSERT", {"id": 1}, 2, "oracle"))
    assert "primary key id, but earlier events named _row_id" in table.refusal(other, unwrap="datastream")


def test_a_table_of_an_earlier_release_keeps_its_values_encoded(table):
    row = {"id": 1} | {name: WRITTEN[name] for name in ("price", "rate", "due", "photo")}
    table.load(jsonl(row))

    for _ in range(2):
        loaded = table.load(created(row, row, types=TYPES), **DEBEZIUM)
        assert own(loaded) == [row] * 2
        assert "lakedrop rebuild" in loaded.notes


def _random_event(chance, kind, number):
    row = {"id": chance.randrange(3), "name": "x", "price": unscaled(chance.randrange(-(10**9), 10**9) >> number % 30)}
    row |= {"rate": {"scale": number % 4, "value": unscaled(number)}, "seen": number * 10**13}
    if kind in DATASTREAM_LOGS:
        return datastream(
            chance.choice(["backfill", "INSERT", "UPDATE", "DELETE"]), row, number, kind, seconds=number / 7
        )
    source = {"file": f"bin.{number // 9}", "pos": number, "row": 0} if kind == "binlog" else {}
    op, types = chance.choice("cudr"), TYPES if kind == "block" else None
    before = chance.choice([None, row | {"name": "y"}]) if op == "u" else None
    return debezium(op, row, None if source else number, before=before, types=types, **source)


# Each makes an event that the fast path must not take at its word.
DAMAGE = [
    ('"id":', '"id":9,"was":'),
    ('"name":"x"', f'"name":"{PLACEHOLDER}"'),
    ('"name":"x"', '"after":{"id":5},"source":{"lsn":1},"payload":{"id":6}'),
    ('"name":"x"', '"_op":"d"'),
    ('"name":"y"', '"name":y'),
    ('"before":null', '"before":nul'),
    ('"before":null', '"before":{"id":77}'),
    (',"source"', ',"between":1,"source"'),
    ('"transaction":null', '"after":{"id":8}'),
    ('"op":"', '"op":"t","was":"'),
    ('"lsn":', '"lsn":null,"was":'),
    ('"lsn":', '"lsn":-4,"was":'),
    ('"scale":"2"', '"scale":"1"'),
    ('"price":"', '"price":"!'),
    ('"seen":', '"seen":9223372036825200000,"was":'),
    ('"is_deleted":false', '"is_deleted":true'),
    ('Z","read', '","read'),
    ("}}", "},}"),
]


@pytest.mark.parametrize("kind", ["plain", "block", "binlog", *DATASTREAM_LOGS])
def test_arrow_reads_most_events_and_gives_the_rows_of_the_exact_path(kind, monkeypatch):
    chance, exact, add_record = Random(kind), [], Chunk.add_record
    lines = [text(_random_event(chance, kind, number)).replace('"lsn":null,', "") for number in range(500)]
    for number, (old, new) in zip(chance.sample(range(20, 500), 2 * len(DAMAGE)), DAMAGE * 2, strict=True):
        lines[number] = lines[number].replace(old, new, 1)
    feed = {"unwrap": "datastream"} if kind in DATASTREAM_LOGS else DEBEZIUM

    def load(tuning):
        table, options = Table(tuning), {"max_rejected_fraction": 1, "path_columns": ("shop",), "name": "shop=a/1"}
        loaded = [table.load("\n".join(lines) + "\n", **feed, **options) for _ in range(2)]
        return [(each.rows, each.rescued, each.rejects) for each in loaded], table.latest().input

    expected = load(EXACT)
    monkeypatch.setattr(Chunk, "add_record", lambda *given: exact.append(1) or add_record(*given))

    assert load(FAST) == expected
    assert len(exact) < len(lines) * 0.7
