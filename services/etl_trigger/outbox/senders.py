"""The receivers of lineage events: Google Data Lineage, and any OpenLineage URL."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import requests
from google.api_core.exceptions import Forbidden, GoogleAPICallError

from etl_core.config.lineage import RECEIVERS, Receiver, check_lineage, receiver_url
from etl_core.config.stage import Stage
from etl_core.deadline import call_timeout
from etl_core.errors import LakedropError, UnavailableError
from etl_core.gcp.clients import Google, unavailable_on_error
from etl_core.gcp.secrets import read_lineage_token
from etl_trigger.outbox.lineage_event import Json


@dataclass(frozen=True)
class Sender:
    # Raises RefusedEventError or UnavailableError.
    send: Callable[[Json], None]
    # Tries several events in one request. False unless all were taken. Google and DataHub have no such call.
    send_all: Callable[[Sequence[Json]], bool] = lambda _: False


# Called once in each sweep that has something to send, so that a new version of the token is picked up.
Connect = Callable[[], Sender]

# Answers that may be about this one event. DataHub gives 500 for an event that it cannot parse.
_REFUSALS = (400, 409, 413, 422, 500)
_QUOTED_BYTES = 300
_TOKEN_PIECE = 8
_ALL_TAKEN = re.compile(r'"status":\s*"success"')


class RefusedEventError(LakedropError):
    """The receiver is up and does not take this event. It may take others."""


def receivers(stage: Stage, google: Google) -> dict[Receiver, Connect]:
    """The receivers that the lineage setting names."""
    settings = stage.settings
    check_lineage(settings)

    def to_url() -> Sender:
        secret = settings.lineage_token_secret
        endpoint = _Endpoint(receiver_url(settings), read_lineage_token(google, secret) if secret else None)
        return Sender(endpoint.send) if settings.lineage == "datahub" else Sender(endpoint.send, endpoint.send_all)

    known = {"google": google_receiver(stage, google), "url": to_url}
    return {receiver: known[receiver] for receiver in RECEIVERS[settings.lineage]}


def google_receiver(stage: Stage, google: Google) -> Connect:
    return lambda: Sender(partial(_send_to_google, google, stage))


def _send_to_google(google: Google, stage: Stage, event: Json) -> None:
    path = f"v1/{stage.location}:processOpenLineageRunEvent"
    # With a request id, Google ignores a repeat.
    once = {"requestId": event["run"]["runId"]}
    with unavailable_on_error("Sending to Google Data Lineage"):
        try:
            google.call("datalineage", "POST", path, params=once, json=event, timeout=call_timeout())
        except Forbidden as error:
            raise UnavailableError(
                f"Google Data Lineage answered: {error.message} Enable datalineage.googleapis.com in {stage.project}, "
                "and grant the trigger's identity roles/datalineage.producer."
            ) from error
        except GoogleAPICallError as error:
            if error.code in _REFUSALS:
                raise RefusedEventError(f"Google Data Lineage answered {error}") from error
            raise


@dataclass(frozen=True)
class _Endpoint:
    url: str
    token: str | None = field(repr=False)

    def send(self, event: Json) -> None:
        try:
            status, text = self._post(self.url, event)
        except (OSError, ValueError) as error:
            raise UnavailableError(f"lineage_url did not answer: {self._quoted(str(error))}") from None
        answer = f"lineage_url answered {status}: {self._quoted(text)}"
        if status in _REFUSALS:
            raise RefusedEventError(answer)
        if status in (401, 403):
            raise UnavailableError(f"{answer} Check the token that lineage_token_secret names.")
        if 300 <= status < 400:
            raise UnavailableError(f"lineage_url redirects ({status}), which is never followed. Give the final URL.")
        if status >= 400:
            raise UnavailableError(answer)

    def send_all(self, events: Sequence[Json]) -> bool:
        """Uses OpenLineage's batch route, which not every receiver has."""
        url = urlsplit(self.url)
        with suppress(OSError, ValueError):
            status, text = self._post(url._replace(path=f"{url.path.rstrip('/')}/batch").geturl(), events)
            return status == 204 or (status == 200 and bool(_ALL_TAKEN.search(text)))
        return False

    def _post(self, url: str, body: Json | Sequence[Json]) -> tuple[int, str]:
        with requests.Session() as session:
            # A proxy would read a token that plain http carries.
            session.trust_env = not self.token or self.url.startswith("https:")
            request = session.prepare_request(requests.Request("POST", url, json=body, auth=self._sign))
            options: Any = session.merge_environment_settings(self.url, {}, True, None, None)
            # The adapter, because it follows no redirect and reads no more of an answer than it is asked to.
            with session.get_adapter(self.url).send(request, timeout=call_timeout(), **options) as response:
                start = next(response.iter_content(_QUOTED_BYTES), b"") if not response.ok or url != self.url else b""
                return response.status_code, start.decode(errors="replace")

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self.token:
            request.headers["Authorization"] = f"Bearer {self.token}"
        return request

    def _quoted(self, text: str) -> str:
        """The text for a message, withheld if it has part of the token: some servers echo the request's headers."""
        token = self.token or ""
        starts = range(max(1, len(token) - _TOKEN_PIECE + 1))
        if token and any(token[start : start + _TOKEN_PIECE] in text for start in starts):
            return "(withheld, because it holds the token)"
        return " ".join(text.split()) or "(no text)"
