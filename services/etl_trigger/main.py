"""The function that Cloud Run serves: `functions-framework --source main.py --target handle`."""

import logging
import os
import threading
from datetime import datetime
from functools import cache

import functions_framework
from flask import Request

from etl_core.config.lineage import check_lineage
from etl_core.config.stage import Stage
from etl_core.errors import LakedropError, SettingsError
from etl_core.gcp.clients import Google
from etl_core.logs import log, log_to_stdout
from etl_trigger.bootstrap import connect
from etl_trigger.http import Answer, Routes, unavailable

__all__ = ["handle"]

log_to_stdout()
try:
    _stage = Stage.from_environment(os.environ)
    check_lineage(_stage.settings)
except SettingsError as error:
    log("bad_setting", str(error), level=logging.ERROR)
    raise SystemExit(2) from None

_connecting = threading.Lock()


@cache
def _routes() -> Routes:
    # Set by a host that runs the only express instance, as a local stage does.
    started_at = os.environ.get("EXPRESS_STARTED_AT")
    # Not at import: the server forks after that, and connections do not survive a fork.
    return connect(
        _stage, Google.from_environment(_stage.project), datetime.fromisoformat(started_at) if started_at else None
    )


@functions_framework.http
def handle(request: Request) -> Answer:
    try:
        with _connecting:
            routes = _routes()
    except LakedropError as error:
        return unavailable(error)
    return routes.answer(request)
