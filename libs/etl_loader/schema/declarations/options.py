"""One key's declaration: its options, read and checked."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any, Literal

from etl_core.config.paths import parse_path
from etl_loader.schema.columns import decimal_digits, is_numeric
from etl_loader.schema.times import EPOCH_UNITS, is_pattern
from etl_loader.schema.types import NAMED_TYPES, Fit, as_number, conversion_for, scalar_text

Redaction = Literal["drop", "hash"]
# In the path of a drop or a hash: every key of a map.
ANY_KEY = "*"

_FLAG, _BOUND = ((bool,), "true or false"), ((int, float, str, date), "a number, or a time in quotes")
# The Python types that each option takes, and those in words.
_OPTIONS: dict[str, tuple[tuple[type, ...], str]] = {
    "type": ((str,), 'a name such as "string"'),
    "required": _FLAG,
    "format": ((str,), 'text such as "epoch_ms"'),
    "truncate": _FLAG,
    "min": _BOUND,
    "max": _BOUND,
    "one_of": ((list, tuple), "a list of values"),
    "pattern": ((str,), "a regular expression in quotes"),
    "drop": _FLAG,
    "hash": _FLAG,
}


@dataclass(frozen=True)
class Rule:
    name: str
    # As the user wrote it, for messages.
    written: str
    # A bound or a set of values, as the declared type stores them; or a compiled pattern.
    operand: Any


@dataclass(frozen=True)
class Declaration:
    # As the user wrote it.
    path: str
    # Each key, and whether `[]` follows it.
    steps: tuple[tuple[str, bool], ...]
    # None leaves the type to be inferred.
    type: str | None = None
    required: bool = False
    format: str | None = None
    truncate: bool = False
    rules: tuple[Rule, ...] = ()
    redaction: Redaction | None = None
    # `drop = false`: the key is not the protected one that it resembles.
    is_kept: bool = False

    @cached_property
    def keys(self) -> tuple[str, ...]:
        return tuple(key for key, _ in self.steps)

    @property
    def repeated(self) -> bool:
        return self.steps[-1][1]

    @property
    def fit(self) -> Fit | None:
        return conversion_for(self.type, self.format, self.truncate) if self.type else None


def read_declaration(path: str, declaration: Any) -> Declaration:
    """Raises ValueError."""
    options = declaration if isinstance(declaration, Mapping) else {"type": declaration}
    steps = tuple(parse_path(path))
    try:
        for name, value in options.items():
            _check_option(name, value)
        kind, format = _type(options["type"]) if "type" in options else None, options.get("format")
        _check_combination(options, kind, has_any_key=any(key == ANY_KEY for key, _ in steps))
        fit = conversion_for(kind, format) if kind else None
        rules = tuple(
            _rule(name, options[name], fit) for name in ("min", "max", "one_of", "pattern") if name in options
        )
        bounds = [rule.operand for rule in rules if rule.name in ("min", "max")]
        if len(bounds) == 2 and (isinstance(bounds[0], str) != isinstance(bounds[1], str) or bounds[0] > bounds[1]):
            raise ValueError("has a min and a max that no value lies between")
    except ValueError as error:
        raise ValueError(f"{path} {error}") from None
    redaction: Redaction | None = "drop" if options.get("drop") else "hash" if options.get("hash") else None
    required, truncate = options.get("required", False), options.get("truncate", False)
    return Declaration(path, steps, kind, required, format, truncate, rules, redaction, options.get("drop") is False)


def _check_option(name: str, value: Any) -> None:
    if name not in _OPTIONS:
        if close := difflib.get_close_matches(name, _OPTIONS, n=1):
            raise ValueError(f"has the unknown option {name!r}; the nearest is {close[0]}")
        raise ValueError(
            f"has the unknown option {name!r}; the options are {', '.join(_OPTIONS)}. "
            'The path of a nested key goes in quotes, as in "customer.email"'
        )
    kinds, words = _OPTIONS[name]
    if not isinstance(value, kinds) or (isinstance(value, bool) and bool not in kinds):
        raise ValueError(f"must be given {words} for its {name}")


def _type(name: str) -> str:
    kind = "decimal(38,9)" if name.lower() == "decimal" else name.lower()
    if digits := decimal_digits(kind):
        if not (digits[0] >= max(digits[1], 1) and is_numeric(*digits)):
            raise ValueError(f"is {kind}, but a decimal has up to 29 digits before the point and 9 after it")
        return f"decimal({digits[0]},{digits[1]})"
    if kind not in NAMED_TYPES:
        raise ValueError(f"has the type {kind!r}; the types are {', '.join(NAMED_TYPES)} and decimal(P,S)")
    return kind


def _check_combination(options: Mapping[str, Any], kind: str | None, *, has_any_key: bool) -> None:
    given = {name for name, value in options.items() if value is not False}
    if not options:
        raise ValueError('must be given a type or an option, such as {"type": "string", "required": true}')
    if {"drop", "hash"} <= given:
        raise ValueError("has both drop and hash; keep one")
    if "hash" in given and kind not in (None, "string"):
        raise ValueError(f"is {kind}, but a hash is a string; leave the type out")
    if has_any_key and given & {"drop", "hash"} and len(given) > 1:
        raise ValueError(f"has {ANY_KEY} in its path, so it takes drop or hash and nothing else")
    if (timely := sorted(given & {"format", "truncate"})) and kind not in ("timestamp", "date"):
        raise ValueError(f"has the option {timely[0]}, which needs the type timestamp or date")
    if "format" in given and not (options["format"] in EPOCH_UNITS or is_pattern(options["format"])):
        raise ValueError(
            f"has the format {options['format']!r}; the formats are {', '.join(EPOCH_UNITS)}, "
            "and strptime patterns with a year and without %Z, such as %d.%m.%Y"
        )
    if "pattern" in given and kind not in (None, "string"):
        raise ValueError(f"is {kind}, but a pattern is for strings")
    if (bounds := sorted(given & {"min", "max"})) and kind in ("boolean", "json"):
        raise ValueError(f"is {kind}, which has no {bounds[0]}")


def _rule(name: str, written: Any, fit: Fit | None) -> Rule:
    if name == "pattern":
        try:
            return Rule(name, written, re.compile(written))
        except re.error as error:
            raise ValueError(f"has a pattern that is no regular expression: {error}") from None
    # TOML has dates and times of its own.
    listed = written if name == "one_of" else [written]
    values = [value.isoformat() if isinstance(value, date) else value for value in listed]
    operands = [(fit or comparable)(value) for value in values]
    if not operands:
        raise ValueError("has an empty one_of, which would reject every record")
    if None in operands:
        raise ValueError(f"has {values[operands.index(None)]!r} in its {name}, which does not fit its type")
    shown = ", ".join(scalar_text(value) or repr(value) for value in values)
    return Rule(name, shown, frozenset(operands) if name == "one_of" else operands[0])


def comparable(value: Any) -> Any:
    """What a rule with no type compares: a number's exact value, or any other scalar's text."""
    number = None if type(value) is str else as_number(value)
    return scalar_text(value) if number is None else number
