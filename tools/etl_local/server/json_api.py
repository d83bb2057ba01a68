"""What Google's JSON APIs have in common: requests, answers, errors, paging and times."""

import base64
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from io import BufferedIOBase
from typing import Any, BinaryIO, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

T = TypeVar("T")
B = TypeVar("B", bound="Body")
Json = dict[str, Any]

CHUNK_BYTES = 2**20

# The status name of the newer APIs, and the reason of the older ones.
_MEANINGS = {
    400: ("INVALID_ARGUMENT", "invalid"),
    401: ("UNAUTHENTICATED", "authError"),
    403: ("PERMISSION_DENIED", "forbidden"),
    404: ("NOT_FOUND", "notFound"),
    409: ("ALREADY_EXISTS", "duplicate"),
    412: ("FAILED_PRECONDITION", "conditionNotMet"),
    416: ("OUT_OF_RANGE", "requestedRangeNotSatisfiable"),
    429: ("RESOURCE_EXHAUSTED", "rateLimitExceeded"),
    501: ("UNIMPLEMENTED", "notImplemented"),
    503: ("UNAVAILABLE", "backendError"),
    504: ("DEADLINE_EXCEEDED", "backendError"),
}


class ApiError(Exception):
    def __init__(self, code: int, message: str, *, reason: str | None = None, status: str | None = None) -> None:
        super().__init__(message)
        usual_status, usual_reason = _MEANINGS.get(code, ("INTERNAL", "internalError"))
        self.code = code
        self.status = status or usual_status
        self.reason = reason or usual_reason

    def body(self) -> Json:
        error: Json = {"code": self.code, "message": str(self), "status": self.status}
        if self.reason.isupper():
            kind = "type.googleapis.com/google.rpc.ErrorInfo"
            error["details"] = [{"@type": kind, "reason": self.reason, "domain": "googleapis.com"}]
        else:
            error["errors"] = [{"message": str(self), "domain": "global", "reason": self.reason}]
        return {"error": error}


class Body(BaseModel):
    """A request's JSON body. A field that the local stage does not implement is refused."""

    model_config = ConfigDict(extra="forbid", alias_generator=to_camel, defer_build=True)


@dataclass
class Request:
    """A request whose body is still in `stream`. `unread` counts the body's bytes that are left."""

    path: str
    query: Mapping[str, str]
    # Names are in title case: Content-Type.
    headers: Mapping[str, str]
    stream: BufferedIOBase
    unread: int

    def chunks(self) -> Iterator[bytes]:
        while self.unread:
            chunk = self.stream.read(min(self.unread, CHUNK_BYTES))
            if not chunk:
                raise ConnectionAbortedError("the client hung up in the middle of its request")
            self.unread -= len(chunk)
            yield chunk

    def json(self) -> Json:
        return json_object(b"".join(self.chunks()))

    def body(self, model: type[B]) -> B:
        try:
            return model.model_validate(self.json())
        except ValidationError as error:
            problem = error.errors()[0]
            raise ApiError(400, f"Invalid value at {'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from None

    def number(self, name: str) -> int | None:
        text = self.query.get(name)
        if text is None:
            return None
        if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) < 2**63):
            raise ApiError(400, f"Invalid value for {name}: {text!r} is not a whole number.")
        return int(text)


@dataclass(frozen=True)
class FilePart:
    """A body that goes from disk to the socket without passing through Python. The server closes the file."""

    file: BinaryIO
    start: int
    length: int


@dataclass(frozen=True)
class Response:
    status: int = 200
    body: bytes | FilePart | Iterator[bytes] = b""
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Route:
    """One call of an API. `name` is Google's for it, such as storage.objects.get.

    `path` is a werkzeug rule. The handler gets the request, then the rule's variables in order.
    """

    name: str
    method: str
    path: str
    handler: Callable[..., Json | Response]


def json_object(text: bytes) -> Json:
    try:
        value = json.loads(text or b"{}")
    except (ValueError, RecursionError) as error:
        raise ApiError(400, f"Invalid JSON payload received: {error}") from None
    if not isinstance(value, dict):
        raise ApiError(400, "Invalid JSON payload received: the root must be an object.")
    return value


def page_token(position: object) -> str:
    return base64.urlsafe_b64encode(json.dumps(position).encode()).decode()


def page_position(token: str) -> Any:
    try:
        return json.loads(base64.urlsafe_b64decode(token))
    except ValueError:
        raise ApiError(400, "Invalid page token.") from None


def paged(key: str, items: Sequence[T], token: str | None, size: int, order: Callable[[T], str]) -> Json:
    """One page of a listing. The token holds the last item's sort key, so adding or removing items skips none."""
    after = str(page_position(token)) if token else ""
    rest = sorted((item for item in items if order(item) > after), key=order)
    page: Json = {key: rest[:size]} if rest else {}
    if len(rest) > size:
        page["nextPageToken"] = page_token(order(rest[size - 1]))
    return page


def timestamp(microseconds: int | None = None, precision: str = "microseconds") -> str:
    """A time since 1970, or the current time, as RFC 3339 text."""
    epoch = datetime.fromtimestamp(0, UTC)
    moment = datetime.now(UTC) if microseconds is None else epoch + timedelta(microseconds=microseconds)
    return moment.isoformat(timespec=precision).replace("+00:00", "Z")
