"""Pub/Sub over REST: publishing, and pull subscriptions with filters."""

import base64
import json
import re
import time
from collections import deque
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from etl_local.google.administration import RESOURCE, SUBSCRIPTION
from etl_local.server.database import Records
from etl_local.server.json_api import ApiError, Body, Json, Request, Route, timestamp

# Named by the subscription and the message's id, which is its time of publishing.
_WAITING = "pubsub-message"
_BETWEEN = "kind = ? AND name > ? AND name < ?"
_RETENTION_SECONDS = 7 * 86400
_ID = re.compile(r"(?!goog)[A-Za-z][\w.~+%-]{2,254}", re.ASCII)
# From cloud.google.com/pubsub/quotas.
_MOST_REQUEST_BYTES = 10_000_000
_MOST_MESSAGES = 1000
_MOST_KEY_BYTES, _MOST_VALUE_BYTES = 256, 1024
_MOST_FILTER_BYTES = 256
_TEXT = r'"(?:[^"\\]|\\.)*"'
_KEY = rf"[\w-]+|{_TEXT}"
_TOKEN = re.compile(
    rf"attributes\.(?P<key>{_KEY})\s*(?P<operator>!?=)\s*(?P<value>{_TEXT})"
    rf"|attributes:(?P<present>{_KEY})"
    rf"|hasPrefix\(\s*attributes\.(?P<prefixed>{_KEY})\s*,\s*(?P<prefix>{_TEXT})\s*\)"
    r"|\w+|\S"
)


class _Message(Body):
    data: str = ""
    attributes: dict[str, str] = Field(default={}, max_length=100)

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if not (base64.b64decode(self.data, altchars=b"-_", validate=True) or self.attributes):
            raise ValueError("a message must have data, or at least one attribute")
        for key, value in self.attributes.items():
            if not 0 < len(key.encode()) <= _MOST_KEY_BYTES or key.lower().startswith("goog"):
                raise ValueError(f"an attribute's key has 1 to {_MOST_KEY_BYTES} bytes, and cannot start with goog")
            if len(value.encode()) > _MOST_VALUE_BYTES:
                raise ValueError(f"the attribute {key} is longer than {_MOST_VALUE_BYTES} bytes")
        return self


class _Publish(Body):
    messages: list[_Message] = Field(min_length=1, max_length=_MOST_MESSAGES)


class _Subscription(Body):
    name: str = ""
    topic: str
    filter: str = ""
    ack_deadline_seconds: Annotated[int, Field(ge=10, le=600)] | Literal[0] = 0


class _Pull(Body):
    max_messages: int = Field(ge=1)
    return_immediately: bool = False


class _Acknowledge(Body):
    ack_ids: list[str] = Field(min_length=1)


class _Extend(_Acknowledge):
    ack_deadline_seconds: int = Field(default=0, ge=0, le=600)


def own_subscription(topic: str) -> str:
    """The name of the subscription that is created with a local topic, so that it misses no message."""
    return topic.replace("/topics/", "/subscriptions/")


class PubSub:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._last_id = 0

    def routes(self) -> list[Route]:
        topic = '/v1/<resource("projects/*/topics/*"):name>'
        return [
            Route("pubsub.topics.publish", "POST", f"{topic}:publish", self._publish),
            Route("pubsub.subscriptions.create", "PUT", SUBSCRIPTION, self._create),
            Route("pubsub.subscriptions.delete", "DELETE", SUBSCRIPTION, self._delete),
            Route("pubsub.subscriptions.pull", "POST", f"{SUBSCRIPTION}:pull", self._pull),
            Route("pubsub.subscriptions.acknowledge", "POST", f"{SUBSCRIPTION}:acknowledge", self._acknowledge),
            Route("pubsub.subscriptions.modifyAckDeadline", "POST", f"{SUBSCRIPTION}:modifyAckDeadline", self._extend),
        ]

    def create_topic(self, name: str) -> None:
        if not self._records.get(RESOURCE, name):
            self._subscribe(own_subscription(name), {"topic": name})
            self._records.put(RESOURCE, name, {"name": name})

    def _subscribe(self, name: str, given: Json) -> Json:
        subscription = given | {"name": name, "ackDeadlineSeconds": given.get("ackDeadlineSeconds") or 10}
        self._records.put(RESOURCE, name, subscription)
        return subscription

    def _create(self, request: Request, name: str) -> Json:
        given = request.body(_Subscription)
        if not _ID.fullmatch(name.rpartition("/")[2]):
            raise ApiError(400, f"Invalid resource name given (name={name}).")
        passes(given.filter, {})
        with self._records.lock:
            self._find(given.topic)
            if self._records.get(RESOURCE, name):
                raise ApiError(409, f"Resource already exists in the project (resource={name}).")
            return self._subscribe(name, given.model_dump(by_alias=True, exclude_unset=True))

    def _delete(self, _request: Request, name: str) -> Json:
        with self._records.transaction():
            self._find(name)
            self._records.delete(RESOURCE, name)
            self._records.run(f"DELETE FROM records WHERE {_BETWEEN}", _WAITING, f"{name}/", f"{name}0")
        return {}

    def _publish(self, request: Request, topic: str) -> Json:
        if request.unread > _MOST_REQUEST_BYTES:
            raise ApiError(400, f"Request payload size exceeds the limit: {_MOST_REQUEST_BYTES} bytes.")
        given = [message.model_dump(exclude_unset=True) for message in request.body(_Publish).messages]
        with self._records.transaction():
            self._find(topic)
            messages = [message | {"messageId": self._new_id(), "publishTime": timestamp()} for message in given]
            for subscription in self._records.all(RESOURCE, "projects/"):
                if subscription.get("topic") == topic:
                    self._offer(subscription, messages)
        return {"messageIds": [message["messageId"] for message in messages]}

    def _new_id(self) -> str:
        self._last_id = max(self._last_id + 1, time.time_ns())
        return str(self._last_id)

    def _offer(self, subscription: Json, messages: list[Json]) -> None:
        name, expired = subscription["name"], time.time_ns() - _RETENTION_SECONDS * 10**9
        self._records.run(f"DELETE FROM records WHERE {_BETWEEN}", _WAITING, f"{name}/", f"{name}/{expired}")
        for message in messages:
            if passes(subscription.get("filter", ""), message.get("attributes", {})):
                self._records.put(_WAITING, f"{name}/{message['messageId']}", {"message": message, "due": 0})

    def _pull(self, request: Request, name: str) -> Json:
        """Returns at once, even with no messages, as Google's pull may."""
        most = request.body(_Pull).max_messages
        due = f"SELECT body FROM records WHERE {_BETWEEN} AND json_extract(body, '$.due') <= ? ORDER BY name LIMIT ?"
        with self._records.transaction():
            seconds = self._find(name)["ackDeadlineSeconds"]
            rows = self._records.run(due, _WAITING, f"{name}/", f"{name}0", time.time(), min(most, _MOST_MESSAGES))
            messages = [json.loads(body)["message"] for (body,) in rows]
            self._hide(name, [message["messageId"] for message in messages], seconds)
        received = [{"ackId": message["messageId"], "message": message} for message in messages]
        return {"receivedMessages": received} if received else {}

    def _acknowledge(self, request: Request, name: str) -> Json:
        ack_ids = request.body(_Acknowledge).ack_ids
        with self._records.transaction():
            self._find(name)
            for ack_id in ack_ids:
                self._records.delete(_WAITING, f"{name}/{ack_id}")
        return {}

    def _extend(self, request: Request, name: str) -> Json:
        body = request.body(_Extend)
        with self._records.transaction():
            self._find(name)
            self._hide(name, body.ack_ids, body.ack_deadline_seconds)
        return {}

    def _hide(self, subscription: str, ack_ids: list[str], seconds: int) -> None:
        for name in (f"{subscription}/{ack_id}" for ack_id in ack_ids):
            if waiting := self._records.get(_WAITING, name):
                self._records.put(_WAITING, name, waiting | {"due": time.time() + seconds})

    def _find(self, name: str) -> Json:
        if resource := self._records.get(RESOURCE, name):
            return resource
        raise ApiError(404, f"Resource not found (resource={name.rpartition('/')[2]}).")


def passes(expression: str, attributes: Mapping[str, str]) -> bool:
    """Whether the attributes pass a subscription's filter. An invalid filter raises, whatever the attributes."""
    try:
        if len(expression.encode()) > _MOST_FILTER_BYTES:
            raise ValueError(f"it is longer than {_MOST_FILTER_BYTES} bytes")
        tokens = deque(_compare(token, attributes) for token in _TOKEN.finditer(expression))
        return _group(tokens + deque([""]), until="") if tokens else True
    except ValueError as error:
        raise ApiError(400, f"Invalid filter expression: {error}.") from None


def _compare(token: re.Match[str], attributes: Mapping[str, str]) -> bool | str:
    """A comparison's result, or any other token's text."""
    if token["operator"]:
        is_equal = attributes.get(_unquoted(token["key"])) == _unquoted(token["value"])
        return is_equal == (token["operator"] == "=")
    if token["present"]:
        return _unquoted(token["present"]) in attributes
    if token["prefixed"]:
        value = attributes.get(_unquoted(token["prefixed"]))
        return value is not None and value.startswith(_unquoted(token["prefix"]))
    return token[0]


def _group(tokens: deque[bool | str], until: str) -> bool:
    results, operators = [_term(tokens)], set()
    while (token := tokens.popleft()) in ("AND", "OR"):
        operators.add(token)
        results.append(_term(tokens))
    if token != until:
        raise ValueError("AND, OR or a parenthesis is missing")
    if len(operators) > 1:
        raise ValueError("AND and OR cannot be mixed without parentheses")
    return any(results) if "OR" in operators else all(results)


def _term(tokens: deque[bool | str]) -> bool:
    match tokens.popleft():
        case bool(result):
            return result
        case "NOT" | "-":
            return not _term(tokens)
        case "(":
            return _group(tokens, until=")")
        case other:
            raise ValueError(f"expected a test of an attribute, and found {other!r}")


def _unquoted(text: str) -> str:
    return str(json.loads(text)) if text.startswith('"') else text
