"""Runs each plan as a Dataproc Serverless batch."""

from dataclasses import replace
from typing import Any

from google.api_core.exceptions import BadRequest, Conflict, Forbidden, NotFound

from etl_core.config.stage import STAGE_LABEL, Stage
from etl_core.deadline import call_timeout
from etl_core.gcp.clients import unavailable_on_error
from etl_core.state.plans import Batch, Plan
from etl_trigger.runners.batch_request import PLAN_LABEL, batch_request
from etl_trigger.runners.batch_status import UNFINISHED, batch_status
from etl_trigger.runners.protocol import RefusedError, Running, Stopped

_PAGE = 1000


class DataprocRunner:
    """Calls are not retried here: the next pass of the dispatcher looks again and repeats what is needed."""

    def __init__(self, client: Any, stage: Stage) -> None:
        self._client = client
        self._stage = stage

    def request(self, plan_id: str, batch_id: str, release: str | None = None) -> dict[str, Any]:
        return batch_request(replace(self._stage, release=release or self._stage.release), plan_id, batch_id)

    def start(self, plan: Plan) -> None:
        assert isinstance(plan.runner, Batch)
        with unavailable_on_error(f"Creating batch {plan.batch_id}"):
            try:
                self._client.create_batch(request=plan.runner.request, timeout=call_timeout())
            except Conflict:
                # 409 also stands for ABORTED, which leaves no batch.
                if not self.status(plan):
                    raise
            except (BadRequest, Forbidden, NotFound) as error:
                raise RefusedError(f"Dataproc refused the batch: {error.message}") from error

    def status(self, plan: Plan) -> Running | Stopped | None:
        with unavailable_on_error(f"Reading batch {plan.batch_id}"):
            try:
                batch = self._client.get_batch(
                    name=f"{self._stage.location}/batches/{plan.batch_id}", timeout=call_timeout()
                )
            except NotFound:
                return None
        # A state that this client does not know arrives as a number.
        state = getattr(batch.state, "name", str(batch.state))
        return batch_status(plan, state, batch.state_message, batch.labels.get(PLAN_LABEL))

    def unfinished(self) -> set[str]:
        # The simplest filter that Google documents, once for each state. The label is checked here.
        return {batch_id for state in UNFINISHED for batch_id in self._in_state(state)}

    def _in_state(self, state: str) -> list[str]:
        prefix = self._stage.prefix
        request = {"parent": self._stage.location, "filter": f"state = {state}", "page_size": _PAGE}
        ids = []
        while True:
            with unavailable_on_error("Listing batches"):
                page = self._client.list_batches(request=request, timeout=call_timeout())
            ids += [batch.name.rpartition("/")[2] for batch in page.batches if batch.labels.get(STAGE_LABEL) == prefix]
            if not page.next_page_token:
                return ids
            request["page_token"] = page.next_page_token
