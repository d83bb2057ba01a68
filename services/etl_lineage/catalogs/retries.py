"""Timeouts and retries for calls to catalogs, within the sync's deadline."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from requests import ConnectionError as LostConnectionError
from requests import Timeout
from requests.exceptions import ChunkedEncodingError, SSLError
from tenacity import RetryCallState, Retrying, retry_if_exception, retry_if_result, wait_exponential

from etl_core.deadline import seconds_left
from etl_core.errors import OutOfTimeError

# The statuses that Iceberg's and Google's own clients try again.
_TRANSIENT = (408, 429, 500, 502, 503, 504)
_CALL_SECONDS = 30
# Google grants read quota by the minute.
_RETRY_SECONDS = 90
_FIRST_PAUSE_SECONDS, _RETRIES = 0.25, 5


class Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


def call_seconds() -> float:
    """The timeout of one try. Raises if the sync's deadline has passed."""
    left = seconds_left()
    if left <= 0:
        raise OutOfTimeError("The sync ran out of time. Narrow the connector, or raise LINEAGE_SYNC_SECONDS.")
    return min(_CALL_SECONDS, left)


def retried_call() -> dict[str, Any]:
    """The `timeout` and `retry` of a call by one of Google's clients."""
    from google.api_core.retry import Retry

    retry = Retry(_is_transient, initial=_FIRST_PAUSE_SECONDS, timeout=min(_RETRY_SECONDS, seconds_left()))
    return {"timeout": call_seconds(), "retry": retry}


def retried_request(send: Callable[[], Answer]) -> Answer:
    """Sends again after a lost connection or a transient status. The last try's answer or error is the result."""
    return Retrying(
        retry=retry_if_exception(_is_lost_connection) | retry_if_result(lambda answer: answer.status in _TRANSIENT),
        wait=_pause,
        stop=lambda tries: tries.attempt_number > _RETRIES or _pause(tries) >= min(_RETRY_SECONDS, seconds_left()),
        retry_error_callback=lambda tries: tries.outcome and tries.outcome.result(),
    )(send)


def _pause(tries: RetryCallState) -> float:
    """Exponential backoff, or the server's Retry-After if that is longer."""
    answer = tries.outcome.result() if tries.outcome and not tries.outcome.failed else None
    asked = answer.headers.get("Retry-After", "") if answer else ""
    return max(wait_exponential(_FIRST_PAUSE_SECONDS)(tries), float(asked) if asked.isdecimal() else 0)


def _is_lost_connection(error: BaseException) -> bool:
    return isinstance(error, LostConnectionError | Timeout | ChunkedEncodingError) and not isinstance(error, SSLError)


def _is_transient(error: Exception) -> bool:
    from google.api_core.exceptions import GoogleAPICallError
    from google.api_core.retry import if_transient_error

    if not isinstance(error, GoogleAPICallError):
        return bool(if_transient_error(error))
    # BigQuery answers 403 to a rate that is too high.
    reasons = [detail.get("reason") for detail in error.errors if isinstance(detail, dict)]
    return error.code in _TRANSIENT or "rateLimitExceeded" in reasons
