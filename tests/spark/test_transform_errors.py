"""Telling an outage from a fault of the file by an executor's traceback. This starts no Spark."""

import traceback

import pytest
from google.api_core.exceptions import Forbidden
from pyspark.errors import PythonException
from urllib3.exceptions import ProtocolError

from etl_core.errors import UnavailableError
from etl_spark.transform_errors import is_transient, outage_in


def trace_of(error, cause=None):
    try:
        try:
            raise cause or error
        except Exception as first:
            if cause:
                raise error from first
            raise
    except Exception as last:
        return "".join(traceback.format_exception(last))


@pytest.mark.parametrize("cause", [None, Forbidden("no"), ConnectionRefusedError(111, "no"), ProtocolError("no")])
def test_an_outage_is_known_whatever_led_to_it(cause):
    error = PythonException(trace_of(UnavailableError("Writing failed"), cause))

    assert is_transient(error)
    assert str(outage_in(error)).endswith("UnavailableError: Writing failed")


def test_a_row_that_quotes_an_outage_is_not_one():
    log_line = trace_of(UnavailableError("Writing failed"), Forbidden("no"))
    error = PythonException(trace_of(ValueError(f"Cannot parse {log_line}")))

    assert not is_transient(error)
    assert outage_in(error) is None
