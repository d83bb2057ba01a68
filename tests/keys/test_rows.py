"""The current rows in Arrow are those of the view, also when only the needed rows are kept between arrivals."""

from dataclasses import replace
from random import Random

import duckdb
import pyarrow as pa
import pytest

from etl_loader.keys.current import ChangeLog, Current, Order, Unchanged, Value
from etl_loader.keys.fields import PRESENT
from etl_loader.keys.rows import Versions, counted, start_of
from etl_loader.keys.view import DUCKDB, current_rows, moved_rows, needed_rows

TYPES = {"n": "integer", "id": "integer", "ts": "integer", "gone": "boolean"}
TYPES |= dict.fromkeys(("op", "position", "at", "body", "flag"), "string")
SCHEMA = pa.schema({name: {"integer": "int64", "boolean": "bool"}.get(kind, kind) for name, kind in TYPES.items()})
N, ID, TS, GONE, OP, POSITION, AT, BODY, FLAG = (Value((name,), kind) for name, kind in TYPES.items())
TIMES = [
    "2026-03-01T04:00Z",
    "2026-03-01T12:00:00+09:00",
    "2026-03-01 03:30:00.5",
    "2026-03-01",
    "2026-13-01",
    "b",
    None,
]
LOG = ChangeLog(OP, POSITION, TS, True, (Unchanged("body", FLAG, False, False),))
EVENTS = Current(((ID,),), (Order(POSITION), Order(N)), ((((OP,), "d"),),), LOG)
KINDS = {
    "records": Current(
        ((ID,), (OP,)), (Order(AT, True), Order(AT), Order(N)), ((((GONE,), True), ((BODY,), PRESENT)),)
    ),
    "deliveries": Current(((ID,),), (Order(N),), (), snapshot=TS),
    "events": EVENTS,
    "events without large values": replace(EVENTS, changes=LOG._replace(unchanged=())),
    "events by time": replace(EVENTS, order=(Order(TS), *EVENTS.order), changes=LOG._replace(orders=False)),
}


def random_rows(chance):
    rows, kinds = [], "ccuuuuuudr" + chance.choice(["", "kkk"]) + chance.choice(["", "", "t"])
    for step in range(40):
        kind, place = chance.choice(kinds), f"{step:03d}"
        for op, position in [("d", place), ("c", place)] if kind == "k" else [(kind, "" if kind == "r" else place)]:
            lacks = kind in "uk" and chance.random() < 0.7
            row = {"id": None if op == "t" else chance.randrange(4), "op": op, "position": position, "ts": step // 3}
            row |= {"flag": "y"} if lacks else {"body": chance.choice([f"text {step}", None])}
            rows.append(row | {"at": chance.choice(TIMES), "gone": chance.choice([True, False, None])})
    rows += chance.sample(rows, 5)
    chance.shuffle(rows)
    return pa.Table.from_pylist([row | {"n": n} for n, row in enumerate(rows)], SCHEMA)


@pytest.fixture(scope="module")
def run():
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as database:
        database.execute("SET TimeZone = 'UTC'")
        yield lambda query, rows: database.register("events", rows).sql(query).to_arrow_table().cast(SCHEMA)


def listed(rows):
    return rows.sort_by("n").to_pylist()


@pytest.mark.parametrize("kind", KINDS)
def test_arrow_agrees_with_the_view(run, kind):
    current = KINDS[kind]
    for seed in range(25):
        rows = random_rows(Random(seed))
        wanted, start = listed(run(current_rows("events", current, DUCKDB), rows)), start_of(rows, current)
        assert listed(Versions(counted(rows, current, start), current).current()) == wanted, seed

        kept, is_split = rows[:0], False
        for first in range(0, len(rows), 9):
            versions = Versions(pa.concat_tables([kept, counted(rows[first : first + 9], current, start)]), current)
            is_split |= versions.splits_a_life(len(kept))
            kept = versions.needed()
        assert len(kept) < len(rows)
        if not (is_split and versions.moves()):
            assert listed(Versions(kept, current).current()) == wanted, seed


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "events by time"])
def test_the_needed_rows_in_sql_give_the_same_view(run, kind):
    current = KINDS[kind]
    view, moves = current_rows("events", current, DUCKDB), moved_rows("events", current, DUCKDB)
    for seed in range(8):
        rows = random_rows(Random(seed))
        kept = rows[:0]
        for first in range(0, len(rows), 20):
            kept = run(needed_rows("events", current, DUCKDB), pa.concat_tables([kept, rows[first : first + 20]]))
        if not (moves and len(run(f"SELECT * FROM events WHERE EXISTS ({moves})", kept))):
            assert listed(run(view, kept)) == listed(run(view, rows)), seed
