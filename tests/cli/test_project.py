"""lakedrop.toml is checked whole, before anything runs."""

import re
from contextlib import nullcontext
from pathlib import Path

import pytest

from etl_cli.project.feed_file import parse_project, read_project
from etl_core.config.feed import FEED_KEYS
from etl_core.errors import SettingsError
from tests.programs import ROOT
from tests.stages import lakedrop

ORDERS = '[feeds.orders]\nfiles = "orders/*"\n'
PAGE = (ROOT / "docs/loading/feeds.md").read_text()


def problems(text):
    with pytest.raises(SettingsError) as refusal:
        parse_project(text, Path("shop"))
    lines = str(refusal.value).splitlines()
    assert all(line.startswith("shop/lakedrop.toml") for line in lines)
    return lines


@pytest.mark.parametrize(
    ("line", "key", "remedy"),
    [
        ('record_path = "data"', "record_path", "Did you mean records_path?"),
        ("use_catalog = true", "use_catalog", 'destination = "bigquery"'),
        ("max_attempts = 3", "max_attempts", "a setting of the whole stage"),
        ('ignore = "x"', "ignore", "at the top of the file"),
        ('destination = "BigQuery"', "destination", "Did you mean bigquery?"),
        ('max_rejected_fraction = "0.5"', "max_rejected_fraction", 'not "0.5"'),
        ("max_rejected_fraction = true", "max_rejected_fraction", "from 0 to 1, not true"),
        ("max_rejected_fraction = nan", "max_rejected_fraction", "from 0 to 1"),
        ("takes_hidden = true", "no key takes_hidden", "The keys are: files"),
        ('exclude = ["a/*", ""]', "exclude", 'a list of them, not ""'),
        ("expect_every = 2", "expect_every", "such as 90s"),
        ("key = [1]", "key", "keys with dots"),
        ('columns = ["a"]', "columns", "must be a table"),
        ('columns.at = "timestmap"', "columns", "timestamp"),
        ('columns.at = { typ = "date" }', "columns", "type"),
        ('schema_file = "none.json"', "schema_file", "not a file"),
        ('exclude = "gs://b/old/*"', "exclude", 'Did you mean "old/*"?'),
        ('exclude = "/old/*"', "exclude", 'Did you mean "old/*"?'),
        ('exclude = "old/"', "exclude", 'Did you mean "old/**"?'),
        ('exclude = "old/**.gz"', "exclude", 'Did you mean "old/**/*.gz"?'),
        ('exclude = "*.{gz,zst}"', "exclude", 'Did you mean ["*.gz", "*.zst"]?'),
        ("exclude = 'old\\*'", "exclude", 'Did you mean "old/*"?'),
    ],
)
def test_a_mistake_gets_the_file_the_feed_the_key_and_a_suggestion(line, key, remedy):
    (problem,) = problems(ORDERS + line)
    assert re.search(f"feed orders: .*{key}.*{re.escape(remedy)}", problem)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (ORDERS.replace("feeds.orders", "feeds.etl_output"), "reserved for the default feed"),
        (ORDERS.replace("feeds.orders", "feeds.orders_current"), "reserved for views. Did you mean orders?"),
        (ORDERS.replace("feeds.orders", "feeds.Web-Clicks"), "Did you mean web_clicks?"),
        (ORDERS.replace("feeds.", "feed."), "Did you mean feeds?"),
        (ORDERS.replace("feeds.", ""), "Did you mean [feeds.orders]?"),
        ('[[feeds]]\nname = "orders"', "such as [feeds.orders]"),
        ("[feeds.orders]", "files is missing"),
        ("ignore = 1", "ignore must be a glob"),
        (ORDERS * 2, "line 3"),
    ],
)
def test_a_mistake_in_a_name_or_the_layout_is_explained(text, words):
    (problem,) = problems(text)
    assert words in problem


def test_the_file_may_be_saved_as_windows_saves_it(tmp_path):
    path = tmp_path / "lakedrop.toml"
    path.write_text(ORDERS, encoding="utf-8-sig", newline="\r\n")
    assert read_project(tmp_path) == parse_project(ORDERS, tmp_path)

    path.write_text(ORDERS, encoding="utf-16")
    with pytest.raises(SettingsError, match="Save it as UTF-8"):
        read_project(tmp_path)


def test_run_reports_every_mistake_and_makes_no_stage(tmp_path):
    (tmp_path / "lakedrop.toml").write_text(f'{ORDERS}record_path = "data"\n[feeds.clicks]\nfiles = "clicks/"')
    (tmp_path / "a.json").write_text("{}")

    printed = " ".join(lakedrop("run", "a.json", cwd=tmp_path, status=2).split())

    documented = re.findall(r"^lakedrop.toml: .*", PAGE, re.MULTILINE)
    assert [line in printed for line in documented] == [True, True]
    assert not (tmp_path / ".lakedrop").exists()


def test_the_page_has_every_key_and_a_valid_example():
    assert [key for key in FEED_KEYS if f"`{key}`" not in PAGE] == []
    example = parse_project(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1], ROOT)
    assert [feed.name for feed in example.feed_file.feeds] == ["orders", "clicks"]


@pytest.mark.parametrize(
    ("second", "told"),
    [
        ('files = "orders/**/*.json"', "all of its files go to a"),
        ('files = ["orders/eu/*.json", "orders/2???.json"]', "all of its files go to a"),
        ('files = "x/*.csv"\nexclude = "x/**"', "its exclude covers all its files"),
        ('files = "orders/*"', None),
        ('files = "orders/tests/*.json"', None),
    ],
)
def test_a_feed_that_can_never_take_a_file_is_refused(tmp_path, second, told):
    text = f'[feeds.a]\nfiles = "orders/**/*.json"\nexclude = "orders/tests/**"\n[feeds.b]\n{second}'
    text += '\nexclude = "orders/tests/**"' * (second == 'files = "orders/**/*.json"')
    with pytest.raises(SettingsError, match=f"feed b: it can never take.*{told}") if told else nullcontext():
        assert len(parse_project(text, tmp_path).feed_file.feeds) == 2


@pytest.mark.parametrize(
    ("line", "told"), [('files\u00a0= "a/*"', "no-break space"), ("files = \u201ca/*\u201d", "left double quotation")]
)
def test_a_character_that_only_looks_like_toml_is_named(tmp_path, line, told):
    with pytest.raises(SettingsError, match=f"line 2.*That line has a {told}"):
        parse_project(f"[feeds.a]\n{line}\n", tmp_path)
