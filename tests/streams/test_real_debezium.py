"""A real PostgreSQL table, changed at random and captured by Debezium's own engine, is found in `<feed>_current`."""

import json
from contextlib import contextmanager
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from random import Random
from urllib.parse import urlsplit
from uuid import UUID

import psycopg
import pytest

from etl_core.config.feed import DESTINATION_NAMES
from tests.keys.stages import FeedStage
from tests.lineage.jars import class_path, jars, jdk_program
from tests.lineage.postgres_server import postgres_server
from tests.lineage.processes import running, wait_until
from tests.streams.landing import current_rows, land_shuffled

pytestmark = [pytest.mark.interop, pytest.mark.timeout(600)]

VERSION = "2.7.3.Final"
TABLE = """
    CREATE TABLE items (
        id int PRIMARY KEY, price numeric(10,2), rate numeric, due date, made timestamp(3), seen timestamptz,
        opens time, body text, tags text[], counts int[], photo bytea, refs uuid[]
    );
    CREATE TABLE signals (id text PRIMARY KEY, type text, data text);
"""
LARGE = ("body", "tags", "counts", "photo", "refs")


def small_values(chance):
    moment = datetime(1960, 1, 1, tzinfo=UTC) + timedelta(microseconds=chance.randrange(3 * 10**15))
    return {
        "price": chance.choice([Decimal("-26588.24"), Decimal(chance.randrange(-(10**9), 10**9)).scaleb(-2), None]),
        "rate": Decimal(chance.randrange(-(10**12), 10**12)).scaleb(-chance.randrange(9)),
        "due": moment.date(),
        "made": moment.replace(microsecond=123_000),
        "seen": moment,
        "opens": time(chance.randrange(24), 5, 9),
    }


def large_values(chance):
    """Random, so that PostgreSQL cannot compress them into the row."""
    return {
        "body": chance.randbytes(3000).hex(),
        "tags": [chance.randbytes(1500).hex() for _ in range(2)],
        "counts": [chance.randrange(2**31) for _ in range(800)],
        "photo": chance.randbytes(3000),
        "refs": [UUID(bytes=chance.randbytes(16)) for _ in range(200)],
    }


def change_at_random(database, chance, count):
    for _ in range(count):
        ids = [row[0] for row in database.execute("SELECT id FROM items ORDER BY id")]
        free = chance.choice([number for number in range(1000) if number not in ids][:4])
        kind = (
            chance.choice(["insert", "insert", "small", "small", "large", "key", "key", "delete"]) if ids else "insert"
        )
        values = small_values(chance)
        if kind == "insert":
            values |= large_values(chance) | {"id": free}
            places = ", ".join(f"%({name})s" for name in values)
            database.execute(f"INSERT INTO items ({', '.join(values)}) VALUES ({places})", values)
        elif kind == "delete":
            database.execute("DELETE FROM items WHERE id = %s", [chance.choice(ids)])
        else:
            name = chance.choice(LARGE)
            values |= {"large": {name: chance.choice([large_values(chance)[name], None])}, "key": {"id": free}}.get(
                kind, {}
            )
            changes = ", ".join(f"{name} = %({name})s" for name in values)
            database.execute(f"UPDATE items SET {changes} WHERE id = %(old)s", values | {"old": chance.choice(ids)})


@contextmanager
def debezium(url, folder):
    """Yields a function that waits for a line of events with some text in it, and returns all the lines."""
    address, output, log = urlsplit(url), folder / "events.jsonl", folder / "debezium.log"
    properties = {
        "name": "test",
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "offset.storage": "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
        "database.hostname": address.hostname,
        "database.port": address.port,
        "database.user": address.username,
        "database.password": address.password,
        "database.dbname": address.path[1:],
        "topic.prefix": "shop",
        "plugin.name": "pgoutput",
        "skipped.operations": "none",
        "signal.data.collection": "public.signals",
    }
    (folder / "properties").write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
    output.touch()
    parts = (f"io.debezium:debezium-{part}:{VERSION}" for part in ("embedded", "connector-postgres"))
    command = [*jdk_program("java"), "-cp", class_path(jars(*parts, transitive=True))]
    with running([*command, Path(__file__).with_name("Capture.java"), folder / "properties", output], log) as process:

        def until(text):
            wait_until(lambda: text in (found := output.read_text()) and found.endswith("\n"), process, log)
            return output.read_text().splitlines()

        yield until


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    """The events, and the table after them."""
    chance = Random(1)
    with postgres_server(wal_level="logical") as server:
        url = server.new_database()
        with psycopg.connect(url, autocommit=True, row_factory=psycopg.rows.namedtuple_row) as database:
            database.execute(TABLE)
            change_at_random(database, chance, 10)
            with debezium(url, tmp_path_factory.mktemp("debezium")) as until:
                until('"op":"r"')
                change_at_random(database, chance, 15)
                database.execute("TRUNCATE items")
                change_at_random(database, chance, 25)
                # A new column's default reaches the stream only through a snapshot.
                database.execute("ALTER TABLE items ADD COLUMN zone text DEFAULT 'north'")
                database.execute("INSERT INTO items (id, zone) VALUES (5000, 'west')")
                until('"west"')
                signal = json.dumps({"data-collections": ["public.items"]})
                database.execute("INSERT INTO signals VALUES ('1', 'execute-snapshot', %s)", [signal])
                until('"snapshot":"incremental"')
                change_at_random(database, chance, 40)
                database.execute("INSERT INTO items (id, made, zone) VALUES (5001, 'infinity', 'the end')")
                events = until('"the end"')
            database.execute("UPDATE items SET made = '9999-12-31 23:59:59.999' WHERE id = 5001")
            return events, [row._asdict() for row in database.execute("SELECT * FROM items ORDER BY id")]


def comparable(value):
    if isinstance(value, list):
        # BigQuery has no null array.
        return [comparable(item) for item in value] or None
    if isinstance(value, datetime):
        return value.replace(tzinfo=None).isoformat(timespec="milliseconds" if value.year == 9999 else "auto")
    return str(value) if isinstance(value, UUID | time | date) else value


@pytest.mark.parametrize("destination", DESTINATION_NAMES)
def test_the_view_is_the_source_table(cloud, captured, destination):
    events, table = captured
    feed = f'[feeds.items]\nfiles = "items/*"\nunwrap = "debezium"\nkey = "id"\ndestination = "{destination}"'
    stage = FeedStage(cloud, feed)

    land_shuffled(stage, "items", events, Random(2))

    expected = [tuple(map(comparable, row.values())) for row in table]
    assert [tuple(map(comparable, row)) for row in current_rows(stage, "items", *table[0])] == expected
    assert stage.query("SELECT count(*) FROM items WHERE _rescued IS NOT NULL") == [(0,)]
    assert all(text in "".join(events) for text in ('"op":"t"', '"op":"d"', "__debezium_unavailable_value"))
