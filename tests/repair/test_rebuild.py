from decimal import Decimal

import pytest

from etl_cli.output.task_reports import task_report
from tests.repair.stage import orders

DECLARED = 'columns.total = "decimal(12,2)"'


@pytest.mark.parametrize("destination", ["parquet", "bigquery", "iceberg"])
def test_a_retyped_key_keeps_its_column_and_later_loads_go_there(open_stage, destination):
    stage = open_stage(feeds=orders(destination, 'key = "id"'))
    stage.load("1", {"id": 1, "total": 10})
    stage.change(orders(destination, f'key = "id"\n{DECLARED}'))

    outcome = stage.finish(stage.rebuild())
    stage.load("2", {"id": 2, "total": 2.25})
    stage.load("3", {"id": 1, "total": 0.5})

    assert (outcome.state, outcome.files, outcome.rows) == ("done", 1, 1)
    assert list(stage.columns()) == ["id", "total"]
    assert stage.values("total") == [Decimal("0.5"), Decimal("2.25"), 10]
    assert stage.values("total", "orders_current") == [Decimal("0.5"), Decimal("2.25")]
    assert [(report.state, report.rows, report.notes) for report in stage.reports()] == [("loaded", 1, ())] * 3
    assert not stage.names(stage.stage.state_bucket, "rebuilds/")


def test_undeclared_types_come_from_all_files_even_when_each_is_read_alone(open_stage):
    stage = open_stage(feeds=orders(), max_bytes_per_batch=1_048_576)
    padding = "x" * 600_000
    stage.load("1", {"total": 10, "code": "n/a", "pad": padding})
    stage.load("2", {"total": 2.5, "code": 7, "pad": padding}, {"total": 1.25, "code": 8})

    stage.finish(stage.rebuild())

    assert stage.columns() == {"total": "DOUBLE", "code": "BIGINT", "pad": "VARCHAR"}
    assert stage.values("total") == [1.25, 2.5, 10]
    assert [report.rescued for report in stage.reports()] == [1, 0]


@pytest.mark.interop
def test_dead_columns_and_old_rejects_go_and_new_rejects_come(open_stage):
    stage = open_stage(feeds=orders())
    stage.load("1", {"data": [{"n": 1}, {"n": 2}, {"n": -1}]})
    stage.change(
        orders(more='records_path = "data"\nmax_rejected_fraction = 0.5\ncolumns.n = { type = "integer", min = 0 }')
    )

    for _ in range(2):
        task = stage.rebuild()
        before = stage.names(stage.stage.processed_bucket, "rejects/")
        stage.run_to(task, "check")
        assert stage.names(stage.stage.processed_bucket, "rejects/") == before
        stage.finish(task)

        (report,) = stage.reports()
        assert (stage.columns(), stage.values("n"), report.rejected) == ({"n": "BIGINT"}, [1, 2], 1)
        assert stage.names(stage.stage.processed_bucket, "rejects/") == [f"rejects/orders/{report.load_id}/00000.jsonl"]


def test_it_catches_up_with_what_landed_was_replaced_or_was_unloaded(open_stage):
    stage = open_stage(feeds=orders(more='on_overwrite = "replace"'))
    for name, total in (("kept", 1), ("replaced", 2), ("unloaded", 3)):
        stage.load(name, {"total": total})
    task = stage.rebuild()
    stage.run_to(task, "infer")

    stage.land("orders/replaced", '{"total": 20}')
    stage.land("orders/landed", '{"total": 40}')
    stage.unload("unloaded")
    stage.run_to(task, "check")
    stage.land("orders/held", '{"total": 50}')
    assert "new files wait" in task_report(stage.ledger, task).message
    assert stage.states()[-1] == "queued"
    stage.finish(task)
    stage.drain()

    assert (stage.columns(), stage.values("total")) == ({"total": "BIGINT"}, [1, 20, 40, 50])


def test_a_file_that_fails_stops_it_unless_it_may_be_skipped(open_stage):
    stage = open_stage(feeds=orders())
    stage.load("good", {"n": 1})
    stage.load("bad", {"n": -2})
    stage.delete_raw("gone", stage.load("gone", {"n": 3}))
    first, _ = stage.load("copied", {"n": 4}), stage.load("copied", {"n": 4})
    stage.delete_raw("copied", first)
    stage.change(orders(more='columns.n = { type = "integer", min = 0 }'))

    stopped = stage.finish(stage.rebuild())
    assert (stopped.state, sorted(file.name for file in stopped.failed)) == ("failed", ["orders/bad"])
    assert (stage.values("n"), set(stage.states())) == ([-2, 1, 3, 4], {"loaded"})

    assert stage.finish(stage.rebuild(skip_failed=True)).state == "done"
    assert stage.values("n") == [1, 3, 4]
    assert [report.name for report in stage.reports() if report.state == "failed"] == ["orders/bad"]


def test_a_skipped_file_can_be_replayed_though_a_later_upload_repeated_it(open_stage):
    stage = open_stage(feeds=orders(more=(replacing := 'on_overwrite = "replace"')))
    for _ in range(2):
        stage.load("a", {"n": -1})
    stage.change(orders(more=replacing + '\ncolumns.n = { type = "integer", min = 0 }'))
    assert stage.finish(stage.rebuild(skip_failed=True)).failed
    stage.change(orders(more=replacing))

    stage.replay_failed("a")

    assert stage.values("n") == [-1]


def test_a_cancelled_rebuild_leaves_the_table_as_it_was_and_lets_held_files_load(open_stage):
    stage = open_stage(feeds=orders("bigquery"))
    stage.load("1", {"total": 1})
    task = stage.rebuild()
    stage.run_to(task, "check")
    stage.land("orders/2", '{"total": 2}')

    stage.ledger.tasks.cancel(task)
    assert stage.finish(task).state == "cancelled"
    stage.drain()

    assert stage.values("total") == [1, 2]
    assert [table.table_id for table in stage.cloud.google.bigquery().list_tables(stage.stage.dataset)] == ["orders"]


@pytest.mark.parametrize(("destination", "step"), [("parquet", "infer"), ("bigquery", "check"), ("iceberg", "check")])
def test_rules_that_are_deployed_meanwhile_hold_for_the_whole_new_table(open_stage, destination, step):
    stage = open_stage(feeds=orders(destination))
    stage.load("1", {"n": 1, "ssn": "secret", "phone": "secret"})
    stage.run_to(task := stage.rebuild(), step)

    stage.change(orders(destination, "columns.ssn = { drop = true }\ncolumns.phone = { hash = true }"))
    stage.land("orders/2", '{"n": 2, "ssn": "secret", "phone": "secret"}')

    assert stage.finish(task).state == "done"
    stage.drain()
    assert (list(stage.columns()), stage.values("n")) == (["n", "phone"], [1, 2])
    assert "secret" not in str(stage.query("SELECT * FROM orders"))
    assert not stage.names(stage.stage.state_bucket, "rebuilds/")


def test_it_outlasts_a_deploy_that_leaves_its_rules_alone_and_stops_when_its_feed_goes(open_stage):
    stage = open_stage(feeds=orders())
    stage.load("1", {"n": 1})
    stage.run_to(task := stage.rebuild(), "infer")

    stage.change(orders(more='expect_every = "1d"\n[feeds.other]\nfiles = "other/*"'))
    stage.run_to(task, "check")
    assert stage.ledger.tasks.current().find(task.id).version == task.id
    stage.change("")

    assert "a deploy removed the feed" in stage.finish(task).message
