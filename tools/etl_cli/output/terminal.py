"""Printing. Names, errors and values come from users' files, so they are shown as text and never as markup."""

import base64
import json
import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, time
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

# Control characters would reach the terminal as commands, and direction marks would reorder the line.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# A pipe has no width, and cutting its lines would lose text.
_PIPE_WIDTH = 100_000


def console(*, errors: bool = False) -> Console:
    stream = sys.stderr if errors else sys.stdout
    return Console(
        stderr=errors, markup=False, highlight=False, emoji=False, width=None if stream.isatty() else _PIPE_WIDTH
    )


def plain(value: object, style: str = "") -> Text:
    return Text(_UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(value)), style)


def say(text: object = "", style: str = "", *, errors: bool = False) -> None:
    console(errors=errors).print(plain(text, style), soft_wrap=True)


def say_first(lines: Sequence[str], most: int = 20) -> None:
    """Prints the first lines, and how many more there are."""
    for line in lines[:most]:
        say(line)
    if len(lines) > most:
        say(f"... and {len(lines) - most:,} more")


def jsonable(value: Any) -> Any:
    """What JSON cannot hold exactly (decimals, NaN, times, bytes) becomes text."""
    match value:
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case None | bool() | int() | float() | str():
            return value
        case Mapping():
            return {str(key): jsonable(item) for key, item in value.items()}
        case list() | tuple():
            return [jsonable(item) for item in value]
        case date() | time():
            return value.isoformat()
        case bytes():
            return base64.b64encode(value).decode()
    return str(value)


def shown(value: Any) -> str:
    """A value of lakedrop.toml, for a message."""
    return json.dumps(value, default=str, ensure_ascii=False)


def print_json(value: Any) -> None:
    print(json.dumps(jsonable(value), indent=2))


def cell(value: Any) -> Text:
    if value is None:
        return Text("null", "dim")
    shown = jsonable(value)
    return plain(shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False))


def table(headings: Iterable[str], rows: Iterable[Sequence[Text]], *, numbers: Sequence[str] = ()) -> Table:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        grid.add_column(plain(heading), justify="right" if heading in numbers else "left", overflow="fold")
    for row in rows:
        grid.add_row(*row)
    return grid
