"""A change of rules holds for the whole table, whether or not its raw files are still there."""

import json
from datetime import date
from decimal import Decimal

import pytest

from etl_loader.tasks.carry_over import CARRIED
from tests.repair.stage import orders

DESTINATIONS = ["parquet", "bigquery", "iceberg"]
HASHED = "columns.email = { hash = true }\n"


def rejects(stage):
    bucket = stage.storage.bucket(stage.stage.processed_bucket)
    names = stage.names(bucket.name, "rejects/")
    return [json.loads(line) for name in names for line in bucket.blob(name).download_as_text().splitlines()]


def settle(stage):
    stage.run_until(lambda: not stage.names(stage.stage.state_bucket, "queue/"))


@pytest.mark.parametrize("destination", DESTINATIONS)
def test_a_file_that_lands_after_a_change_of_type_waits_for_the_rebuild_that_it_asks_for(open_stage, destination):
    stage = open_stage(feeds=orders(destination))
    stage.load("1", {"price": 60})
    stage.change(orders(destination, 'columns.price = "decimal(12,2)"'))

    stage.land("orders/2", '{"price": 22.75}')
    stage.run_until(lambda: any(one.step.action == "check" for one in stage.ledger.tasks.current().active))
    assert (stage.states(), stage.values("price")) == (["loaded", "queued"], [60])
    settle(stage)

    assert (list(stage.columns()), stage.values("sum(price)")) == (["price"], [Decimal("82.75")])


@pytest.mark.parametrize("destination", DESTINATIONS)
def test_rows_of_a_file_that_is_gone_are_carried_over_under_the_new_rules(open_stage, destination):
    common = 'key = "id"\nmax_rejected_fraction = 0.5\ncolumns.extra = "json"\n'
    stage = open_stage(feeds=orders(destination, f'{common}columns.price = "integer"\n{HASHED}'))
    first = {"id": 1, "price": 1, "email": "a@x", "ssn": "secret", "on": "2026-03-04", "extra": {"k": [1]}}
    items = [{"n": 1, "card": "secret"}]
    gone = stage.load("1", first, {"ssn": "secret"}, first | {"price": 2.5, "phone": "secret", "Item List": items})
    stage.load("2", {"id": 2, "price": 3, "email": "a@x", "phone": "secret", "on": "2026-03-05"})
    stage.delete_raw("1", gone)
    source = "SELECT _source_uri, _source_generation, _source_record, _landed_at::TEXT, email FROM orders ORDER BY ALL"
    before = stage.query(source)

    rules = 'partition_by = "on"\ncolumns.on = "date"\ncolumns.price = "decimal(5,2)"\ncolumns.ssn.drop = true\n'
    rules += f"""columns.phone.hash = true\ncolumns.'"Item List".card'.drop = true\n{HASHED}"""
    stage.change(orders(destination, common + rules))
    assert stage.finish(stage.rebuild()).state == "done"

    assert stage.query(source) == before
    assert stage.query('SELECT price, "on", _rescued FROM orders ORDER BY 1') == [
        (1, date(2026, 3, 4), None),
        (Decimal("2.5"), date(2026, 3, 4), None),
        (3, date(2026, 3, 5), None),
    ]
    assert stage.query("SELECT extra, Item_List FROM orders_current WHERE id = 1") == [('{"k":[1]}', [{"n": 1}])]
    assert stage.query("SELECT count(phone), count(DISTINCT phone) FROM orders") == [(2, 1)]
    assert "secret" not in str([stage.query("SELECT * EXCLUDE (_landed_at) FROM orders"), rejects(stage)])
    assert [reject["source_record"] for reject in rejects(stage)] == [2]
    report = stage.reports("orders/1")[0]
    assert (report.rows, report.rejected, report.notes) == (2, 1, (CARRIED,))

    stage.finish(stage.unload("1"))
    assert (stage.values("id"), rejects(stage)) == ([2], [])


def test_a_hash_that_is_taken_off_and_put_back_is_not_applied_twice(open_stage):
    stage = open_stage(feeds=orders(more=HASHED))
    stage.delete_raw("1", stage.load("1", {"email": "a@x"}))
    stage.load("2", {"email": "a@x"})
    hashes = stage.values("email")

    stage.change(orders())
    stage.finish(stage.rebuild(is_required=True))
    assert set(stage.values("email")) == {hashes[0], "a@x"}
    stage.change(orders(more=HASHED))
    stage.finish(stage.rebuild(is_required=True))

    assert stage.values("email") == hashes


def test_repeated_keys_misfits_and_records_that_are_no_objects_come_through_as_from_the_file(open_stage):
    declared = 'columns."a.b" = "integer"\ncolumns."n[]" = "integer"\ncolumns."o[].k" = "integer"'
    stage = open_stage(feeds=orders(more=declared))
    text = (
        '{"a": {"b": "x", "c d": 1, "c d": 2}, "n": [1, "x", null], "o": [{"k": 1}, {"k": 1e400}], "r": 1, "r": 2}\n7'
    )
    for name in ("gone", "kept"):
        stage.deliver(event := stage.upload(f"orders/{name}", text))
        stage.drain()
        if name == "gone":
            stage.delete_raw(name, int(event["generation"]))

    assert stage.finish(stage.rebuild()).rows == 4

    rows = "SELECT a, n, o, r, value, _rescued FROM orders WHERE _source_uri LIKE '%{}' ORDER BY _source_record"
    gone, kept = (
        [(*row[:-1], json.loads(row[-1] or "{}")) for row in stage.query(rows.format(one))] for one in ("gone", "kept")
    )
    assert gone == kept
    assert len(gone[0][-1]) == 5


def test_a_file_that_goes_during_the_rebuild_is_carried_over_too(open_stage):
    stage = open_stage(feeds=orders())
    generation = stage.load("1", {"n": 1})
    stage.run_to(task := stage.rebuild(), "check")
    stage.delete_raw("1", generation)

    assert (stage.finish(task).state, stage.values("n")) == ("done", [1])


def test_a_rollback_ends_the_rebuild_and_lets_the_waiting_file_load(open_stage):
    stage = open_stage(feeds=orders())
    stage.load("1", {"n": 1})
    stage.change(orders(more='columns.n = "string"'))
    stage.land("orders/2", '{"n": 2}')
    (active,) = stage.run_until(lambda: stage.ledger.tasks.current().active)

    stage.change(orders())
    settle(stage)

    assert "no longer needed" in stage.ledger.tasks.outcome(active.task.id).message
    assert (stage.values("n"), stage.ledger.tasks.current().versions) == ([1, 2], {})


def test_when_the_rebuild_fails_new_files_fail_with_a_remedy_that_works(open_stage):
    stage = open_stage(feeds=orders())
    stage.load("1", {"n": -1})
    stage.change(orders(more='columns.n = { type = "float", min = 0 }'))

    stage.load("2", {"n": 2})
    assert "lakedrop rebuild orders" in stage.reports("orders/2")[0].error
    assert stage.values("n") == [-1]

    stage.finish(stage.rebuild(skip_failed=True))
    stage.replay_failed("2")
    assert (stage.columns(), stage.values("n")) == ({"n": "DOUBLE"}, [2])


def test_an_unload_of_a_waiting_file_does_not_block_the_rebuild(open_stage):
    stage = open_stage(feeds=orders())
    stage.load("1", {"n": 1})
    stage.change(orders(more='columns.n = "string"'))
    stage.land("orders/2", '{"n": 2}')
    stage.run_until(lambda: stage.ledger.tasks.current().active)

    stage.unload("2")
    settle(stage)

    assert stage.values("n") == ["1"]


@pytest.mark.interop
@pytest.mark.parametrize("gone", [["1"], ["1", "2"]])
def test_a_transform_with_another_result_type_rebuilds_and_is_not_applied_twice(cloud, open_stage, spark, gone):
    def feed(function):
        return orders(more=f'transform = "tests.repair.transforms:{function}"\ncolumns.n = "integer"\n')

    stage = open_stage(spark, feeds=feed("code_as_text"))
    generations = {"1": stage.load("1", {"n": 1}, {"n": "x", "ssn": "secret"}), "2": stage.load("2", {"n": 2})}
    for name in gone:
        stage.delete_raw(name, generations[name])

    stage.change(feed("code_as_number"))
    stage.load("3", {"n": 3})
    stage.change(feed("code_as_number") + "columns.ssn.drop = true")
    stage.load("4", {"n": 4})

    assert stage.columns() == {"n": "BIGINT", "code": "BIGINT"}
    rows = stage.query("SELECT n, code, _rescued FROM orders ORDER BY n")
    assert rows == [(10, 1, None), (20, 2, None), (30, 3, None), (40, 4, None), (None, None, '{"n":"x"}')]
