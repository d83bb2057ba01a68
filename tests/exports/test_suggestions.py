"""What `inspect --suggest` prints is a valid feed, under which its samples load."""

import json
import tomllib
from pathlib import Path

import pytest

from etl_cli.commands.inspect import inspect_file
from etl_cli.project.feed_file import parse_project
from etl_cli.scaffold.feed_suggestions import feed_table, likely_names, suggest_feed
from etl_core.config.feed import Feed
from etl_core.config.globs import matches
from tests.loader.table import lines
from tests.stages import lakedrop

MONEY, DATE, TIME = ({"type": kind, "widen": True} for kind in ("decimal(18,2)", "date", "timestamp"))


@pytest.fixture
def suggested(capsys):
    def suggest(paths, given=None):
        name, samples = likely_names(paths)
        text = feed_table(suggest_feed(name, samples, given))
        (feed,) = parse_project(text, Path()).feed_file.feeds
        for object_name, path in samples.items():
            assert any(matches(glob, object_name) for glob in feed.files)
            assert inspect_file(path, feed, None, as_json=True)
            assert json.loads(capsys.readouterr().out)["rejected"] == 0
        return feed, text

    return suggest


@pytest.fixture
def files(tmp_path):
    def write(*texts):
        (folder := tmp_path / "Web Orders (EU)").mkdir()
        for number, text in enumerate(texts):
            (folder / f"{number}.json").write_text(text)
        return sorted(folder.iterdir())

    return write


@pytest.mark.parametrize(
    ("glob", "rules"),
    [
        ("cloudtrail*", {"records_path": "Records"}),
        ("firehose.gz", {"records_path": "logEvents"}),
        ("pandas-index.json", {"records_path": "*"}),
        ("pandas-table.json", {"records_path": "data"}),
        ("pandas-split.json", {"records_path": None}),
        ("firebase.json", {"records_path": "orders.*"}),
        ("keyed-by-username.json", {"records_path": "*"}),
        ("points-first.geojson", {"records_path": "features", "columns": {"geometry.coordinates": "json"}}),
        ("debezium.json", {"unwrap": "debezium", "key": ("id",)}),
        (
            "spark-output/dt*/*/*",
            {"name": "spark_output", "path_columns": ("dt", "country"), "columns": {"dt": DATE}},
        ),
    ],
)
def test_an_exporter_s_rules_are_found(exports, suggested, glob, rules):
    feed, _ = suggested(sorted(exports.glob(glob)))

    assert {key: getattr(feed, key) for key in rules} == rules


def test_times_money_and_maps_are_declared_from_all_the_samples(files, suggested):
    first = {"id": "20260301", "price_id": 7, "placed": "2026-03-01T10:00:00Z", "day": "2026-03-01", "kg": 2, "zip": 1}
    first |= {"sent_at": 1772359200123, "items": [{"unit price": 5}], "stock": {"12": 1}, 'a"\x9b.b': {"tax": "1.50"}}
    second = {"kg": 2.5, "zip": "01060", "items": [{"unit price": 5.25}], "count": 1772359200}

    feed, text = suggested(files(lines(first), lines(second)))

    assert (feed.name, feed.records_path, text.replace("\n", "").isprintable()) == ("web_orders_eu", None, True)
    assert feed.columns == {
        "placed": TIME,
        "day": DATE,
        "sent_at": TIME | {"format": "epoch_ms"},
        'items[]."unit price"': MONEY,
        "stock": "json",
        '"a\\"\x9b.b".tax': MONEY,
    }


def test_text_for_a_missing_value_does_not_decide_the_type(files, suggested):
    known = {"price": 5, "tax": "1.50", "paid_at": "2026-03-01T10:00:00Z", "sent_at": 1772359200, "qty": 2, "kg": 2.0}
    missing = {"price": "n/a", "tax": "", "paid_at": "NULL", "sent_at": "-", "qty": "N/A", "kg": "?", "fee": "n/a"}

    feed, _ = suggested(files(lines(known | {"cost": 1}, missing | {"cost": "ask us"})))

    times = {"paid_at": TIME, "sent_at": TIME | {"format": "epoch_s"}}
    assert feed.columns == {"price": MONEY, "tax": MONEY} | times


def test_an_order_s_own_items_are_only_mentioned(files, suggested):
    feed, text = suggested(files(lines({"id": 1, "items": [{"n": 1}, {"n": 2}]})))

    assert feed.records_path is None
    assert '# If each inner object should be a row: records_path = "items"' in text


def test_the_rules_that_a_feed_has_are_kept(files, suggested):
    given = Feed(records_path="page", columns={"buyer": {"drop": True}, "items.price": "float"})

    feed, _ = suggested(files(lines({"page": [{"buyer": {"balance": 1}, "items": [{"price": 1}], "fee": 2}]})), given)

    assert (feed.records_path, feed.columns) == ("page", given.columns | {"fee": MONEY})


def test_the_command_prints_toml_and_names_a_sample_that_it_could_not_read(files, tmp_path):
    paths = files(lines({"page": {"total": 1}}), "a,b\n1,2\n", "")

    text = lakedrop(
        "inspect", "--suggest", *paths, "--feed", "web", "--set", "records_path=page", cwd=tmp_path, status=1
    )

    rules = {"files": "Web Orders (EU)/*.json", "records_path": "page", "columns": {"total": MONEY}}
    assert tomllib.loads(text) == {"feeds": {"web": rules}}
    assert "# Not read: Web Orders (EU)/1.json: This looks like CSV" in text
