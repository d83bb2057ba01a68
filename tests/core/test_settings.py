import re
import runpy

import pytest

from etl_core.config.settings import Settings
from etl_core.config.stage import Stage
from etl_core.errors import SettingsError
from etl_core.state.documents import decode, encode
from etl_core.state.plans import Batch, LoadFiles, Plan
from tests.programs import ROOT
from tests.values import stage


def test_a_stage_survives_the_trip_through_the_environment():
    original = stage(Settings(use_catalog=True, max_rejected_fraction=0.25, records_path="data.items"))
    assert Stage.from_environment(original.environment()) == original


def test_an_empty_value_means_the_default():
    assert Settings.parse({"spark_executors": "", "transform": ""}) == Settings()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("spark_executors", "1"),
        ("spark_executor_cores", "6"),
        ("spark_max_concurrent_batches", "0"),
        ("spark_max_concurrent_batches", "three"),
        ("slot_wait_seconds", "300"),
        ("use_catalog", "maybe"),
        ("max_rejected_fraction", "nan"),
        ("on_overwrite", "merge"),
        *(("encoding", name) for name in ("base64", "rot13", "idna", "punycode", "undefined", "klingon")),
        *(("records_path", path) for path in ("data..items", ".data", "data.", "$.", "a[0]", '"a', '"a"b', r'"\x"')),
        ("transform", "orders.py"),
    ],
)
def test_a_wrong_value_is_named_with_what_would_be_right(name, text):
    with pytest.raises(SettingsError, match=f"{name} .* must be .*, not {re.escape(repr(text))}"):
        Settings.parse({name: text})


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(SettingsError, match="Did you mean use_catalog"):
        Settings.parse({"use_catalogue": "true"})


@pytest.mark.parametrize(
    ("name", "text"), [("lineage_token_secret", "hunter2"), ("lineage_url", "https://a:hunter2@b")]
)
def test_a_secret_given_by_mistake_is_not_repeated(name, text):
    with pytest.raises(SettingsError) as refusal:
        Settings.parse({name: text})
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("name", ["utf-8-sig", "UTF-16", "latin1", "Windows-1252", "shift_jis", "cp500", "iso2022_jp"])
def test_the_encodings_of_real_files_are_accepted(name):
    assert Settings.parse({"encoding": name}).encoding == name


def test_a_plan_keeps_settings_that_only_an_earlier_release_accepted():
    earlier = stage(Settings(records_path="data..items", encoding="idna"))
    plan = Plan("id", "batch", earlier, Batch({}), LoadFiles(()))
    assert decode(Plan, encode(plan), "plans/id.json").stage == earlier


def test_terraform_and_the_manual_follow_the_declarations():
    script = runpy.run_path(str(ROOT / "scripts/generate_settings.py"))
    assert script["TERRAFORM"].read_text() == script["terraform"](), "Run `make settings`."
    assert script["MANUAL"].read_text() == script["manual"](), "Run `make settings`."
