"""A feed that drops or hashes, on Spark."""

import hmac
import logging

import pytest

from etl_core.errors import LakedropError
from tests.loader.buckets import Pipeline
from tests.loader.table import HASH_KEY


@pytest.fixture
def pipeline(spark, shared_cloud):
    pipeline = Pipeline(spark, shared_cloud)
    pipeline.put_schema_file('{"fields": {"ssn": {"drop": true}, "email": {"hash": true}}}')
    return pipeline


def run(pipeline, transform):
    load = pipeline.land('{"id": 1, "ssn": "1", "email": "a@b"}')
    return pipeline.run(load, schema_file="schema.json", transform=transform)[0]


@pytest.mark.interop
def test_a_transform_is_given_the_hash_and_no_dropped_column(pipeline):
    email = hmac.new(HASH_KEY, b"a@b", "sha256").hexdigest()

    assert run(pipeline, "retype").rows == [{"id": "1", "email": email, "total": 1.5}]


@pytest.mark.parametrize(
    ("transform", "kind", "message"),
    [("raise_at_once", "KeyError", "'rate'"), ("divide_in_python", "ZeroDivisionError", "by zero")],
)
def test_its_error_has_a_type_and_frames_but_no_message(pipeline, caplog, monkeypatch, transform, kind, message):
    monkeypatch.setattr(logging.getLogger("lakedrop"), "propagate", True)

    error = run(pipeline, transform).error

    assert f"failed: {kind} (tests/spark/transforms.py, line " in error
    assert 'transforms.py", line ' in caplog.text
    assert message not in error + caplog.text


def test_nor_has_one_that_is_worth_another_try(pipeline):
    with pytest.raises(LakedropError, match=r"was stopped by [\w.]*UnavailableError\.$"):
        run(pipeline, "lose_the_network")
