"""Which feed takes a name."""

import re
from dataclasses import replace

import pytest

from etl_core.config.feed import Feed, FeedFile
from etl_core.config.globs import matches
from etl_core.model.routing import Ignored, route, watched_prefixes
from tests.programs import ROOT
from tests.values import stage

FEEDS = (
    Feed("eu", ("orders/eu/**",), exclude=("**/test/**", "**/*.csv")),
    Feed("orders", ("orders/**/*.json",)),
    Feed("special", ("input/special/*", ".exports/*")),
)
SHOP = replace(stage(), feed_file=FeedFile(FEEDS, ignore=("theirs/**", "orders/**/*.pdf", "orders/kept.json")))
PARTS = (
    "gcloud/tmp/parallel_composite_uploads/see_gcloud_storage_cp_help_for_details/17_9f2c_0",
    "orders/gcloud/tmp/parallel_composite_uploads/see_gcloud_storage_cp_help_for_details/17_9f2c_0",
    "3120/gsutil/tmp/parallel_composite_uploads/for_details_see/gsutil_help_cp/9f2c_0",
)


def with_feed(files):
    return replace(stage(), feed_file=FeedFile((Feed("new", (files,)),)))


def test_the_documented_globs_take_and_leave_what_the_page_says():
    table = (
        (ROOT / "docs/loading/feeds.md")
        .read_text()
        .split("| Glob | Takes | Leaves |\n|---|---|---|\n")[1]
        .split("\n\n")[0]
    )
    for row in table.splitlines():
        (glob,), takes, leaves = (re.findall("`(.*?)`", cell) for cell in row.strip("|").split("|"))
        assert [name for name in takes + leaves if matches(glob, name)] == takes


@pytest.mark.parametrize(
    ("name", "feed"),
    [
        ("orders/eu/a.json", "eu"),
        ("orders/eu/test/a.json", "orders"),
        ("orders/_lead.json", "orders"),
        ("orders/_SUCCESS.json", "orders"),
        ("orders/kept.json", "orders"),
        ("orders/a\nb [1].json", "orders"),
        (".exports/a", "special"),
        ("input/special/a.json", "special"),
        ("input/2026/a.JSON", "etl_output"),
        ("input/.hidden.json", "etl_output"),
        ("input/not_temporary/a.json", "etl_output"),
    ],
)
def test_the_first_feed_that_takes_a_name_gets_it(name, feed):
    assert route(SHOP, name) == SHOP.feeds[feed]
    assert name.startswith(tuple(watched_prefixes(SHOP)))


@pytest.mark.parametrize(
    "name",
    [
        "orders/_temporary/0/part-0.json",
        "orders/eu/_spark_metadata/0",
        "orders/2026/_SUCCESS",
        "orders/.part-0.json.crc",
        "orders/.staging/a.json",
        "orders/eu/",
        "orders/a.pdf",
        "theirs/a/b.json",
    ],
)
def test_leftovers_and_other_peoples_objects_are_passed_over_without_a_warning(name):
    assert route(SHOP, name).expected


@pytest.mark.parametrize("name", PARTS)
def test_the_parts_of_an_upload_load_in_no_feed(name):
    assert route(with_feed("**"), name).expected


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("input/_temporary/0/a.json", "It is in _temporary/"),
        ("input/x/_spark_metadata/a.json", "It is in _spark_metadata/"),
        ("x/_SUCCESS", "one that a writer leaves"),
        ("orders/eu/a.csv", 'The feed eu excludes "**/*.csv"'),
        ("input/a.jsonl.gz", 'files = "input/*.jsonl.gz"'),
    ],
)
def test_any_other_name_is_ignored_with_the_reason(name, reason):
    ignored = route(SHOP, name)
    assert reason in ignored.reason
    assert not ignored.expected


@pytest.mark.parametrize("name", ["a", "a.ndjson", "x/y/z/a.b.jsonl.zst", "[a]*/b.json", "x/2026.03"])
def test_the_suggested_glob_takes_the_object(name):
    (glob,) = re.findall('files = "(.*)"', route(stage(), name).reason)
    assert not isinstance(route(with_feed(glob), name), Ignored)


@pytest.mark.parametrize("name", ["orders/a.JSON", "orders/2026/a.json", "orders/a.csv", "exports/orders/a.json"])
def test_an_ignored_object_names_the_feed_that_it_nearly_matched(name):
    assert 'takes "orders/*.json"' in route(with_feed("orders/*.json"), name).reason
    assert "takes" not in route(with_feed("clicks/*.json"), name).reason
