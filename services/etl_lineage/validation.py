"""Checking what callers send, with errors that name the field and never repeat its value."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, TypeVar
from uuid import UUID

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainValidator,
    StringConstraints,
    ValidationError,
)

from etl_lineage.errors import InvalidError

# Google Data Lineage has the same limit.
MAX_NAME_LENGTH = 4000

_SURROGATE = re.compile("[\ud800-\udfff]")
_LEAP_SECOND = re.compile(r"(?<=:\d\d):60")
_PLAINER = {"model_type": "must be a JSON object", "string_unicode": "must not contain half of a surrogate pair"}

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")


def _storable(text: str) -> str:
    # PostgreSQL cannot hold it in text.
    if "\0" in text:
        raise ValueError("must not contain a NUL character")
    return text


def _key(text: str) -> str:
    if not re.fullmatch("[A-Za-z0-9][A-Za-z0-9_.-]{0,127}", text):
        raise ValueError(
            "must be 1 to 128 letters, digits, dots, hyphens or underscores, starting with a letter or digit"
        )
    return text


def _time(value: object) -> datetime:
    try:
        # Java's ZonedDateTime adds the zone's name in brackets.
        text = value.upper().partition("[")[0] if isinstance(value, str) else ""
        parsed = datetime.fromisoformat(_LEAP_SECOND.sub(":59", text))
        return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ValueError("must be a time such as 2026-01-31T12:00:00Z") from None


Text = Annotated[str, StringConstraints(max_length=MAX_NAME_LENGTH), AfterValidator(_storable)]
Name = Annotated[str, StringConstraints(min_length=1, max_length=MAX_NAME_LENGTH), AfterValidator(_storable)]
# A namespace and a name together, so it can be longer than either.
Uri = Annotated[str, StringConstraints(min_length=1), AfterValidator(_storable)]
Label = Annotated[str, StringConstraints(min_length=1, max_length=200), AfterValidator(_storable)]
# Free text, in which a damaged character is no reason to lose the event.
Prose = Annotated[str, AfterValidator(lambda text: text if text.isascii() else _SURROGATE.sub("\ufffd", text))]
Key = Annotated[str, AfterValidator(_key)]
# Taken as UTC when it has no zone.
Time = Annotated[datetime, PlainValidator(_time)]
# A filter's text, without the spaces that are copied along with it.
Pasted = Annotated[T, BeforeValidator(str.strip)]


def as_run_id(text: str) -> str | None:
    """The text as a run's id, if it is a UUID in any spelling. A row's `_load_id` is one without hyphens."""
    with suppress(ValueError):
        return str(UUID(text))
    return None


class Request(BaseModel):
    """A request's fields. Unknown ones are refused, so that a misspelt option is not silently ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid")


def checked(model: type[M], value: object, where: str = "") -> M:
    """The value as the model, or else InvalidError. `where` is put before each field's path in the message."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        problems = []
        for problem in error.errors(include_input=False)[:5]:
            path = where + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])
            message = _PLAINER.get(problem["type"], problem["msg"])
            problems.append(f"{path.lstrip('.')[:200] or 'body'}: {message.removeprefix('Value error, ')}")
        raise InvalidError("; ".join(problems)) from None
