"""Pub/Sub over REST: publishing, and pull subscriptions with filters."""

import base64
import json
import re
import time
from collections import deque
from collections.abc import Collection, Mapping
from typing import Any

from etl_local.google.administration import RESOURCE
from etl_local.server.database import Records
from etl_local.server.json_api import ApiError, Json, Request, Route, timestamp

# Named by the subscription and the message's id, which is its time of publishing.
_WAITING = "pubsub-message"
_BETWEEN = "kind = ? AND name > ? AND name < ?"
_RETENTION_SECONDS = 7 * 86400
_ID = re.compile(r"(?!goog)[A-Za-z][\w.~+%-]{2,254}", re.ASCII)


def own_subscription(topic: str) -> str:
    """The one that a local topic comes with, so that no message is published before anyone can pull it."""
    return topic.replace("/topics/", "/subscriptions/")


class PubSub:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._last_id = 0

    def routes(self) -> list[Route]:
        subscription = "/v1/(projects/[^/]+/subscriptions/[^/:]+)"
        return [
            Route("pubsub.topics.publish", "POST", "/v1/(projects/[^/]+/topics/[^/:]+):publish", self._publish),
            Route("pubsub.subscriptions.create", "PUT", subscription, self._create),
            Route("pubsub.subscriptions.delete", "DELETE", subscription, self._delete),
            Route("pubsub.subscriptions.pull", "POST", f"{subscription}:pull", self._pull),
            Route("pubsub.subscriptions.acknowledge", "POST", f"{subscription}:acknowledge", self._acknowledge),
            Route("pubsub.subscriptions.modifyAckDeadline", "POST", f"{subscription}:modifyAckDeadline", self._extend),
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
        given = with_only(request.json(), ["name", "topic", "filter", "ackDeadlineSeconds"])
        if not _ID.fullmatch(name.rpartition("/")[2]):
            raise ApiError(400, f"Invalid resource name given (name={name}).")
        if given.get("ackDeadlineSeconds", 0) not in (0, *range(10, 601)):
            raise ApiError(400, "The ack deadline must be from 10 to 600 seconds.")
        passes(str(given.get("filter", "")), {})
        with self._records.lock:
            self._find(str(given.get("topic")))
            if self._records.get(RESOURCE, name):
                raise ApiError(409, f"Resource already exists in the project (resource={name}).")
            return self._subscribe(name, given)

    def _delete(self, _request: Request, name: str) -> Json:
        with self._records.transaction():
            self._find(name)
            self._records.delete(RESOURCE, name)
            self._records.run(f"DELETE FROM records WHERE {_BETWEEN}", _WAITING, f"{name}/", f"{name}0")
        return {}

    def _publish(self, request: Request, topic: str) -> Json:
        if request.unread > MOST_REQUEST_BYTES:
            raise ApiError(400, f"Request payload size exceeds the limit: {MOST_REQUEST_BYTES} bytes.")
        given = checked_messages(request.json())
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
        """Never waits, which Google allows a pull to do too."""
        most = with_only(request.json(), ["maxMessages", "returnImmediately"]).get("maxMessages")
        if not isinstance(most, int) or most < 1:
            raise ApiError(400, "You have passed an invalid argument to the service (argument=max_messages).")
        due = f"SELECT body FROM records WHERE {_BETWEEN} AND json_extract(body, '$.due') <= ? ORDER BY name LIMIT ?"
        with self._records.transaction():
            seconds = self._find(name)["ackDeadlineSeconds"]
            rows = self._records.run(due, _WAITING, f"{name}/", f"{name}0", time.time(), min(most, MOST_MESSAGES))
            messages = [json.loads(body)["message"] for (body,) in rows]
            self._hide(name, [message["messageId"] for message in messages], seconds)
        received = [{"ackId": message["messageId"], "message": message} for message in messages]
        return {"receivedMessages": received} if received else {}

    def _acknowledge(self, request: Request, name: str) -> Json:
        ack_ids = _ack_ids(with_only(request.json(), ["ackIds"]))
        with self._records.transaction():
            self._find(name)
            for ack_id in ack_ids:
                self._records.delete(_WAITING, f"{name}/{ack_id}")
        return {}

    def _extend(self, request: Request, name: str) -> Json:
        body = with_only(request.json(), ["ackIds", "ackDeadlineSeconds"])
        if (seconds := body.get("ackDeadlineSeconds", 0)) not in range(601):
            raise ApiError(400, "The ack deadline must be from 0 to 600 seconds.")
        with self._records.transaction():
            self._find(name)
            self._hide(name, _ack_ids(body), seconds)
        return {}

    def _hide(self, subscription: str, ack_ids: list[str], seconds: int) -> None:
        for name in (f"{subscription}/{ack_id}" for ack_id in ack_ids):
            if waiting := self._records.get(_WAITING, name):
                self._records.put(_WAITING, name, waiting | {"due": time.time() + seconds})

    def _find(self, name: str) -> Json:
        if resource := self._records.get(RESOURCE, name):
            return resource
        raise ApiError(404, f"Resource not found (resource={name.rpartition('/')[2]}).")


def _ack_ids(body: Json) -> list[str]:
    if not (isinstance(ack_ids := body.get("ackIds"), list) and ack_ids):
        raise ApiError(400, "You have not specified an ack ID in the request.")
    return ack_ids


MOST_REQUEST_BYTES = 10_000_000
MOST_MESSAGES = 1000
_MOST_ATTRIBUTES = 100
_MOST_KEY_BYTES = 256
_MOST_VALUE_BYTES = 1024


def with_only(value: Any, fields: Collection[str]) -> Json:
    if not isinstance(value, dict):
        raise ApiError(400, "Invalid JSON payload received: expected an object.")
    if unknown := sorted(value.keys() - set(fields)):
        raise ApiError(400, f"The local stage takes only {', '.join(fields)} here, and not {unknown[0]}.")
    return value


def checked_messages(body: Json) -> list[Json]:
    messages = with_only(body, ["messages"]).get("messages")
    if not isinstance(messages, list) or not 1 <= len(messages) <= MOST_MESSAGES:
        raise ApiError(400, f"A publish request must have from 1 to {MOST_MESSAGES} messages.")
    for message in messages:
        attributes = with_only(message, ["data", "attributes"]).get("attributes", {})
        _check_attributes(attributes)
        try:
            data = base64.b64decode(message.get("data", ""), altchars=b"-_", validate=True)
        except (ValueError, TypeError):
            raise ApiError(400, "Invalid value at messages.data: Base64 decoding failed.") from None
        if not (data or attributes):
            raise ApiError(400, "Each message must have data, or at least one attribute.")
    return messages


def _check_attributes(attributes: Any) -> None:
    if not isinstance(attributes, dict) or len(attributes) > _MOST_ATTRIBUTES:
        raise ApiError(400, f"A message's attributes are a map of at most {_MOST_ATTRIBUTES} strings.")
    for key, value in attributes.items():
        if not 0 < len(key.encode()) <= _MOST_KEY_BYTES or key.lower().startswith("goog"):
            raise ApiError(400, f"An attribute's key has 1 to {_MOST_KEY_BYTES} bytes, and cannot start with goog.")
        if not isinstance(value, str) or len(value.encode()) > _MOST_VALUE_BYTES:
            raise ApiError(400, f"The attribute {key} must be a string of at most {_MOST_VALUE_BYTES} bytes.")


_MOST_BYTES = 256
_TEXT = r'"(?:[^"\\]|\\.)*"'
_KEY = rf"[\w-]+|{_TEXT}"
_TOKEN = re.compile(
    rf"attributes\.(?P<key>{_KEY})\s*(?P<operator>!?=)\s*(?P<value>{_TEXT})"
    rf"|attributes:(?P<present>{_KEY})"
    rf"|hasPrefix\(\s*attributes\.(?P<prefixed>{_KEY})\s*,\s*(?P<prefix>{_TEXT})\s*\)"
    r"|\w+|\S"
)


def passes(expression: str, attributes: Mapping[str, str]) -> bool:
    """Reads the whole expression whatever the attributes are, so any call refuses one that Google would."""
    try:
        if len(expression.encode()) > _MOST_BYTES:
            raise ValueError(f"it is longer than {_MOST_BYTES} bytes")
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
