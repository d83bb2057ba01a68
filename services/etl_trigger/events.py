"""Turns an HTTP request into the file that it announces."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from cloudevents.exceptions import GenericException
from cloudevents.http import from_http

from etl_core.errors import LakedropError
from etl_core.model.loads import SourceFile

_FINALIZED = "google.cloud.storage.object.v1.finalized"


class NotAnEventError(LakedropError):
    """The request is no CloudEvent."""


class IgnoredEventError(LakedropError):
    """The event is about something else."""


class UnusableEventError(LakedropError):
    """The event is damaged, so delivering it again would not help."""


def landed_file(headers: Mapping[str, str], body: bytes, raw_bucket: str) -> SourceFile:
    try:
        event = from_http(dict(headers), body, _json_or_none)
    # The library lets the last four escape when a structured body is not a JSON object.
    except (GenericException, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise NotAnEventError(
            "The request is not a CloudEvent. Send the ce-id, ce-source, ce-type and ce-specversion headers, "
            "or a structured event with those attributes."
        ) from error
    if event["type"] != _FINALIZED:
        raise IgnoredEventError(f"Only {_FINALIZED} events are used, and this is {event['type']!r}.")
    if not isinstance(event.data, dict):
        raise UnusableEventError("The event's data is not a JSON object.")

    # The subject is not used: it arrives percent-encoded by some senders and not by others.
    bucket, name = _text(event.data, "bucket"), _text(event.data, "name")
    if bucket != raw_bucket:
        raise IgnoredEventError(f"Bucket {bucket!r} is not this stage's raw bucket, {raw_bucket}.")
    checksums = [_text(event.data, key) if event.data.get(key) else None for key in ("md5Hash", "crc32c")]
    generation, size = _whole_number(event.data, "generation"), _whole_number(event.data, "size")
    return SourceFile(bucket, name, generation, size, _time(event.data, "timeCreated"), *checksums)


def _json_or_none(data: str | bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def _text(data: dict[str, Any], key: str) -> str:
    value = data.get(key)
    try:
        if isinstance(value, str) and 0 < len(value.encode()) <= 1024:
            return value
    except UnicodeEncodeError:
        pass
    raise UnusableEventError(f"The event's data.{key} must be text of 1 to 1,024 bytes.")


def _whole_number(data: dict[str, Any], key: str) -> int:
    # Google sends these as JSON strings, and its own event library as numbers.
    digits = str(data.get(key))
    if digits.isascii() and digits.isdigit() and len(digits) <= 19:
        return int(digits)
    raise UnusableEventError(f"The event's data.{key} must be a whole number.")


def _time(data: dict[str, Any], key: str) -> datetime:
    try:
        moment = datetime.fromisoformat(data[key])
        if moment.tzinfo:
            return moment.astimezone(UTC)
    except (KeyError, TypeError, ValueError, OverflowError):
        pass
    raise UnusableEventError(f"The event's data.{key} must be an RFC 3339 time.")
