import json

import pytest

from etl_cli.options import UsageError
from etl_cli.project.feed_file import read_project
from etl_cli.release.package_files import write_files
from etl_core.config.settings import Settings
from etl_core.model.routing import Ignored, route
from etl_local.stage.deployment import local_stage
from tests.cli.scaffold.test_init import invoke
from tests.programs import ROOT

ORDER = {"order_id": 1, "total": 2.5, "status": "paid"}
USER = {"email": "a@example.com", "name": "Ada"}
CHANGE = json.loads((ROOT / "examples/shop/data/cdc/stock/000001.json").read_text().splitlines()[0])


@pytest.fixture
def init(tmp_path):
    def run(samples, *flags):
        files = {
            name: value if isinstance(value, bytes) else json.dumps(value).encode() for name, value in samples.items()
        }
        write_files(files, tmp_path / "Exports")
        return invoke("init", tmp_path / "project", "--from", tmp_path / "Exports", *flags)

    return run


def feeds_taking(names, project):
    stage = local_stage("unused", Settings(), read_project(project).feed_file)
    return [None if isinstance(taker := route(stage, name), Ignored) else taker.name for name in names]


def test_three_producers_get_a_feed_each_with_its_rules(tmp_path):
    invoke("init", tmp_path, "--from", ROOT / "examples/shop/data")

    feeds = {feed.name: feed for feed in read_project(tmp_path).feed_file.feeds}
    assert {name: feed.files for name, feed in feeds.items()} == {
        "stock": ("cdc/stock/**/*.json",),
        "clicks": ("clicks/**/*.jsonl.gz",),
        "orders": ("orders/**/*.json",),
    }
    assert (feeds["orders"].records_path, feeds["stock"].unwrap) == ("data", "debezium")
    assert feeds["clicks"].columns["ts"] == {"type": "timestamp", "format": "epoch_ms", "widen": True}
    assert not (tmp_path / "samples").exists()


@pytest.mark.parametrize(
    "samples",
    [
        {"orders/eu/a.json": (ORDER, "orders"), "orders/us/2026/a.jsonl": (ORDER | {"tax": 1}, "orders")},
        {"api/orders/a.json": ({"data": [ORDER]}, "orders"), "api/users/a.json": ({"data": [USER]}, "users")},
        {"cdc/stock/1.json": (CHANGE, "stock"), "cdc/returns/1.json": (CHANGE, "returns")},
        {"orders/a.json": (ORDER, "orders"), "orders/buyers/a.json": (USER, "buyers")},
        {"a/v1/x.json": (ORDER, "a_v1"), "b/v1/x.json": (USER, "b_v1")},
        {"Web Orders [old]/dt=2026-03-01/a": (ORDER, "web_orders_old"), "etl_output/a.json": (USER, "my_etl_output")},
        {"a b/x.json": (ORDER, "a_b"), "a-b/x.json": (USER, "a_b_2")},
        {"orders-2026-03-01.json": (ORDER, "orders"), "orders_buyers.json": (USER, "orders_buyers")},
        {"monday.json": (ORDER, "exports"), "tuesday.json": (ORDER, "exports")},
        {"2026/03/a.json": (ORDER, "exports"), "users/a.json": (USER, "users")},
    ],
    ids=lambda samples: next(iter(samples)),
)
def test_each_sample_belongs_to_its_producers_feed(init, tmp_path, samples):
    init({name: record for name, (record, _) in samples.items()})

    assert feeds_taking(samples, tmp_path / "project") == [feed for _, feed in samples.values()]


@pytest.mark.parametrize(("sample", "later"), [("2026/03/a.json", "2027/01/b.json"), ("dt=1/a.json", "dt=2/b.json")])
def test_a_feed_of_partitions_at_the_top_takes_no_other_folder(init, tmp_path, sample, later):
    init({sample: ORDER})

    feeds = feeds_taking([later, "users/a.json", "input/a.json"], tmp_path / "project")
    assert feeds == ["exports", None, "etl_output"]


def test_what_is_of_no_known_format_is_reported_and_gets_no_feed(init, tmp_path):
    others = {"README.md": b"# Exports\n", "orders/a.xml": b"<orders/>", "empty/a.json": b""}
    leftovers = {"orders/_SUCCESS": b"", "orders/_temporary/0/a.txt": ORDER}

    report = init({"orders/a.json": ORDER} | others | leftovers, "--json")

    assert {reason.partition(":")[0] for reason in report["skipped"]} == set(others)
    assert [feed.files for feed in read_project(tmp_path / "project").feed_file.feeds] == [("orders/**/*.json",)]


@pytest.mark.parametrize(
    ("samples", "cause"), [({"a.xml": b"<orders/>"}, "a.xml: "), ({"{a,b}/x.json": ORDER}, "has braces")]
)
def test_samples_that_give_no_feed_write_nothing(init, tmp_path, samples, cause):
    with pytest.raises(UsageError, match=cause):
        init(samples)

    assert not (tmp_path / "project").exists()


def test_a_lakedrop_toml_is_kept_and_the_suggestion_printed(init, tmp_path):
    write_files({"lakedrop.toml": b"# Mine"}, tmp_path / "project")

    assert "[feeds.orders]" in init({"orders/a.json": ORDER})
    assert (tmp_path / "project/lakedrop.toml").read_text() == "# Mine"
