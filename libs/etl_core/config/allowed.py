"""The values that a setting or a feed's key allows, kept as data so that Terraform's checks can be generated."""

import codecs
import re
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Allowed:
    kind: type
    # Completes "The setting must be ...".
    words: str
    bounds: tuple[float, float] | None = None
    choices: tuple[Any, ...] = ()
    # In the syntax that Python and Terraform's RE2 share.
    pattern: str | None = None

    def convert(self, text: str) -> Any:
        """The value that a setting's text stands for. Raises ValueError or LookupError."""
        return {"true": True, "false": False}[text.lower()] if self.kind is bool else self.kind(text)

    def accepts(self, value: Any) -> bool:
        if self.bounds:
            return bool(self.bounds[0] <= value <= self.bounds[1])
        if self.choices:
            return value in self.choices
        if self is ENCODING:
            return is_text_encoding(value)
        return not self.pattern or bool(re.fullmatch(self.pattern, value))


FLAG = Allowed(bool, "true or false")
TEXT = Allowed(str, "text")
GLOB = Allowed(str, 'a glob such as "orders/**/*.json", or a list of them', pattern="(?s).+")
ENCODING = Allowed(str, "a text encoding such as utf-8 or cp1252")


def whole(low: int, high: int) -> Allowed:
    return Allowed(int, f"a whole number from {low} to {high}", bounds=(low, high))


def number(low: float, high: float) -> Allowed:
    return Allowed(float, f"a number from {low} to {high}", bounds=(low, high))


def one_of(*choices: Any) -> Allowed:
    return Allowed(type(choices[0]), f"one of {', '.join(map(str, choices))}", choices=choices)


def matching(pattern: str, words: str) -> Allowed:
    return Allowed(str, words, pattern=pattern)


def table(example: str) -> Allowed:
    return Allowed(dict, f"a table such as {example}")


def is_text_encoding(name: str) -> bool:
    """Whether a file can be read with it piece by piece. Python also has codecs such as hex, idna and punycode."""
    sample = '{"a": [1]}'
    try:
        pieces = (bytes([byte]) for byte in sample.encode(name, errors="replace"))
        return "".join(codecs.iterdecode(pieces, name)) == sample
    except (LookupError, ValueError):
        return False
