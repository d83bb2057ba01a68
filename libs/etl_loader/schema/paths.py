"""Paths into a record, as messages and `_rescued` spell them: `order.items[2]."unit price"`."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass

from etl_loader.schema.values import json_text


@dataclass(frozen=True)
class Earlier:
    """The value that a repeated key had on its nth occurrence, counting from 1."""

    occurrence: int


# None stands for a whole record that is not an object.
Key = str | None
Path = tuple[Key | int | Earlier, ...]

# In the path of a drop or a hash: every key of a map.
ANY_KEY = "*"

_PLAIN = re.compile(r"[\w-]+")


def spell(path: Path, *, positions: bool = True) -> str:
    """The path as text. Without `positions`, all the elements of an array have one path."""
    text = ""
    for step in path:
        if isinstance(step, int):
            text += f"[{step}]" if positions else "[]"
        elif isinstance(step, Earlier):
            text += f"#{step.occurrence}" if positions else " (repeated key)"
        elif step is None:
            text += "$"
        else:
            text += ("." if text else "") + (step if _PLAIN.fullmatch(step) else json_text(step))
    return text


def nearest_key(key: str, others: Iterable[str]) -> str:
    """A sentence to append that names the most similar of the other keys, or nothing if none is similar."""
    by_folded = {other.casefold(): other for other in others if other != key}
    close = difflib.get_close_matches(key.casefold(), by_folded, n=1)
    return f" The nearest key is {by_folded[close[0]][:80]}." if close else ""
