"""The function that Cloud Run serves: `functions-framework --source main.py --target handle`."""

import logging
import os
import resource
import sys
from datetime import UTC, datetime
from typing import Any

import functions_framework
from flask import Request

from etl_core.deadline import deadline
from etl_core.errors import FormatError
from etl_core.gcp.clients import PROBE_HEADER, Google
from etl_core.logs import log, log_to_stdout
from etl_core.state.documents import decode, encode
from etl_core.state.plans import ExpressCall, Plan
from etl_express.run import run_plan
from etl_loader.run import cause_of

__all__ = ["handle"]

Answer = tuple[dict[str, Any], int]

log_to_stdout()
# A file's size does not bound what it takes to read: half a megabyte of empty objects in a list of wide ones is 400 MB
# of nulls. Past this limit an allocation fails, and the call's files go to Spark. Only Linux counts mapped memory.
if (_megabytes := os.environ.get("MEMORY_LIMIT_MB")) and sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_DATA, (int(_megabytes) * 2**20, resource.getrlimit(resource.RLIMIT_DATA)[1]))
_RELEASE = os.environ["RELEASE"]
_google = Google.from_environment(os.environ["PROJECT_ID"])


@functions_framework.http
def handle(request: Request) -> Answer:
    match request.method, request.path:
        case "POST", "/run" if request.is_json:
            return _run(request.get_data(as_text=True))
        case "GET", "/health" if PROBE_HEADER in request.headers and not _google.is_reachable():
            return _answer(503, "Cloud Storage cannot be reached yet.")
        case "GET", "/health":
            return _answer(200, "It is ready.")
    return _answer(404, "The routes are POST /run, with a plan as JSON, and GET /health.")


def _run(body: str) -> Answer:
    try:
        plan = decode(Plan, body, "The plan")
    except FormatError:
        return _answer(409, f"It runs release {_RELEASE}, which cannot read the plan.")
    if plan.stage.release != _RELEASE:
        return _answer(409, f"It runs release {_RELEASE}, and the plan is for {plan.stage.release}.")
    if not isinstance(plan.runner, ExpressCall):
        return _answer(409, "The plan is for a batch.")
    try:
        # Cloud Run would leave a call that has timed out running, beside the next one.
        with deadline((plan.runner.deadline - datetime.now(UTC)).total_seconds()):
            ended = run_plan(_google, plan)
    except Exception as error:
        log("express_crashed", f"{plan.batch_id} stopped", level=logging.CRITICAL, batch=plan.batch_id)
        return _answer(500, f"It stopped with {type(error).__name__}.", cause=cause_of(error))
    return _answer(200, "It has run the plan.", ended=[encode(entry) for entry in ended])


def _answer(status: int, reason: str, **more: Any) -> Answer:
    # The release also tells the trigger that the answer is not Cloud Run's own.
    return {"release": _RELEASE, "reason": reason, **more}, status
