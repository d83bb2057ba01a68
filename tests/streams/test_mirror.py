"""A table that is changed at random is found in `<feed>_current`, however its events land."""

import json
from decimal import Decimal
from random import Random

import pytest

from etl_core.config.feed import DESTINATION_NAMES
from tests.keys.stages import FeedStage
from tests.repair.stage import RepairedStage, orders
from tests.streams.events import (
    DATASTREAM_LOGS,
    PLACEHOLDER,
    START,
    datastream,
    datastream_avro,
    debezium,
    decimal_type,
    jsonl,
    record,
    text,
    unscaled,
)
from tests.streams.landing import current_rows, land_shuffled

FEED = '[feeds.items]\nfiles = "items/*"\ndestination = "{}"\n'
DEBEZIUM = FEED + 'unwrap = "debezium"\nkey = "id"\n'


def random_changes(chance, table, kinds, count=90):
    """Changes the table, and yields each change's kind with the row before and after it."""
    for _ in range(count):
        free = [number for number in range(7) if number not in table]
        kind = chance.choice(kinds) if table else "insert"
        if kind in ("insert", "key") and not free:
            kind = "delete"
        old = table.pop(chance.choice(sorted(table))) if kind in ("update", "key", "delete") else None
        new = None
        if kind in ("insert", "update", "key"):
            large = {"body": chance.choice([f"text {chance.random()}", None]), "counts": [chance.randrange(99)]}
            kept = {name: old[name] for name in large if old and chance.random() < 0.8}
            key = old["id"] if kind == "update" else chance.choice(free)
            new = table[key] = {"id": key, "cents": chance.randrange(-(10**8), 10**8)} | large | kept
        elif kind == "truncate":
            table.clear()
        yield kind, old, new


def debezium_events(chance, table):
    def event(op, row, lsn, **options):
        if row and "cents" in row:
            row = row | {"cents": unscaled(row["cents"])}
        return debezium(op, row, lsn, types={"cents": decimal_type(2)}, **options)

    kinds = ["insert", "update", "key"] * 8 + ["delete"] * 4 + ["truncate", "snapshot", "snapshot"]
    for step, (kind, old, new) in enumerate(random_changes(chance, table, kinds), 1):
        lsn, placeholders = step * 10, {"body": PLACEHOLDER, "counts": list(PLACEHOLDER.encode())}
        if old and new:
            new = new | {name: value for name, value in placeholders.items() if old[name] and old[name] == new[name]}
        if kind == "snapshot":
            # It repairs a change that the stream missed.
            for row in table.values():
                row["cents"] += 1
                yield event("r", row, None, ts_ms=START + lsn)
        elif kind == "key" and chance.random() < 0.5:
            yield event("u", new, lsn, before={"id": old["id"]})
        else:
            if kind in ("key", "delete"):
                yield from (event("d", {"id": old["id"], "body": ""}, lsn), None)
            if kind != "delete":
                yield event({"update": "u", "truncate": "t"}.get(kind, "c"), new, lsn)


def cases(count):
    """One quick seed for each destination, and then more."""
    return [
        pytest.param(DESTINATION_NAMES[seed % 3], seed, marks=[pytest.mark.interop] * (seed >= 3))
        for seed in range(count)
    ]


@pytest.mark.parametrize(("destination", "seed"), cases(12))
def test_debezium(cloud, destination, seed):
    chance, table, stage = Random(seed), {}, FeedStage(cloud, DEBEZIUM.format(destination))

    land_shuffled(stage, "items", [text(event) for event in debezium_events(chance, table)], chance)

    rows = [(key, Decimal(row["cents"]) / 100, row["body"], row["counts"]) for key, row in sorted(table.items())]
    assert rows
    assert current_rows(stage, "items", "id", "cents", "body", "counts") == rows


@pytest.mark.parametrize(("destination", "seed"), cases(9))
def test_datastream_in_json_and_avro(cloud, destination, seed):
    chance, stage = Random(seed), FeedStage(cloud, FEED.format(destination) + 'unwrap = "datastream"')
    database = list(DATASTREAM_LOGS)[(seed + seed // 3) % 3]
    table = {key: {"id": key, "cents": 0, "body": "old", "counts": [1]} for key in (1, 2, 9)}
    events = [datastream("backfill", row, 0, database, seconds=1.5) for row in table.values()]
    kinds = {"insert": [None, "INSERT"], "update": [None, "UPDATE"], "delete": ["DELETE", None]}
    for step, (kind, *rows) in enumerate(random_changes(chance, table, [*kinds, "key"], 60)):
        names = zip(kinds.get(kind, ["UPDATE-DELETE", "UPDATE-INSERT"]), rows, strict=True)
        events += [datastream(name, row, step, database, seconds=1 + step // 50) for name, row in names if name]
    chance.shuffle(events)
    row_type = record("payload", id="long", cents="long", body="string", counts={"type": "array", "items": "long"})

    stage.land("items/first.avro", datastream_avro(row_type, *events[:30]))
    land_shuffled(stage, "items", [text(event) for event in events[25:]], chance, files=3)

    assert current_rows(stage, "items", "id", "cents", "body") == [
        tuple(table[key].values())[:3] for key in sorted(table)
    ]


@pytest.mark.parametrize("destination", DESTINATION_NAMES)
def test_orders_and_deletes_of_a_users_own(cloud, destination):
    """Times as text, arrays, a delete that is marked by any value, and a truncate where positions began again."""
    feeds = {
        "times": 'key = "id"\norder_by = "at"\ndeleted_when = { "meta.gone_at" = { present = true } }',
        "arrays": 'key = "id"\norder_by = "sort_keys"',
        "restarted": 'key = "id"\norder_by = "_ts_ms"\nunwrap = "debezium"',
        "documents": 'key = "_id"\nunwrap = "debezium"',
    }
    stage = FeedStage(
        cloud, "\n".join(FEED.format(destination).replace("items", name) + keys for name, keys in feeds.items())
    )
    times = [
        ("2026-03-01T04:00:00Z", "2026-03-01T12:00:00+09:00"),
        ("2026-03-01T04:00Z", "2026-03-01T12:00+09:00"),
        ("2026-03-01 00:00:00.5 -0500", "2026-03-01T05:00:00.123456789Z"),
        ("2026-03-01T04:00:00.000000002Z", "2026-03-01T04:00:00.000000001Z"),
        ("2026-03-01 04:00:00 UTC", "2026-03-01T04:30:00+01:00[Europe/Paris]"),
        ("2026-03-01 04:00:01", "2026-03-01T04:00:00"),
        ("version b", "version a"),
    ]
    arrays = [
        ([5, "bin.2", 10250], [5, "bin.2", 9800]),
        ([5, "a", 0], [5, "", 9]),
        ([-1.5, 0], [-10, 1]),
        ([1, 0], [1]),
    ]
    for name, field, pairs in (("times", "at", times), ("arrays", "sort_keys", arrays)):
        rows = [
            {"id": key, "wins": not place, field: value}
            for key, pair in enumerate(pairs)
            for place, value in enumerate(pair)
        ]
        stage.land(f"{name}/1", jsonl(*rows))
    stage.land("times/2", jsonl({"id": 6, "at": "version c", "meta": {"gone_at": "today"}}))
    restarted = [("c", {"id": 1}, 900, 1), ("t", None, 5, 2), ("c", {"id": 2}, 6, 2), ("c", {"id": 3}, 4, 2)]
    stage.land("restarted/1", jsonl(*(debezium(op, row, lsn, ts_ms=at) for op, row, lsn, at in restarted)))
    documents = [("u", "a", "pro", 10), ("c", "a", "free", 9), ("c", "b", "free", 11), ("d", "b", "free", 12)]
    for number in range(2):
        stage.land(
            f"documents/{number}",
            jsonl(
                *(
                    debezium(op, json.dumps({"_id": {"$oid": key}, "plan": plan}), None, ord=place)
                    for op, key, plan, place in documents[number::2]
                )
            ),
        )
    stage.drain()

    assert current_rows(stage, "times", "id", "wins") == [(key, True) for key in range(6)]
    assert current_rows(stage, "arrays", "id", "wins") == [(key, True) for key in range(4)]
    assert current_rows(stage, "restarted", "id") == [(2,)]
    assert current_rows(stage, "documents", "_id", "plan") == [("a", "pro")]


@pytest.mark.interop
@pytest.mark.parametrize("unwrap", ["debezium", "datastream"])
def test_a_rebuild_keeps_what_the_events_have_shown(cloud, unwrap):
    keys = 'key = "id"\ncolumns.fee = "decimal(6,2)"' if unwrap == "debezium" else ""
    stage = RepairedStage(cloud, feeds=orders(more=f'unwrap = "{unwrap}"\n{keys}'))
    rows = [{"id": key, "cents": unscaled(150), "fee": fee} for key, fee in enumerate(["1.5", "1234", "2"])]
    events = [debezium("c", row, 1, types={"cents": decimal_type(2)} if row["id"] == 2 else None) for row in rows]
    for event in events[:2]:
        del event["after"]["cents"]
    if unwrap == "datastream":
        events = [datastream("INSERT", row | {"cents": 1.5}, 1) for row in rows]
    generations = [stage.load(number, event) for number, event in enumerate(events)]
    before = stage.query("SELECT id, cents, fee FROM orders_current ORDER BY id")
    stage.delete_raw(0, generations[0])

    assert stage.finish(stage.rebuild()).state == "done"

    assert stage.query("SELECT id, cents, fee FROM orders_current ORDER BY id") == before
    assert [row[:2] for row in before[2:]] == [(2, 1.5)]
