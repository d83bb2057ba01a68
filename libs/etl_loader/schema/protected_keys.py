"""Finds the keys that a `drop` or a `hash` applies to, however a file spells or flattens them.

A declared path and a file's keys are cut into tokens in four ways, and compared token by token. For `customer.ssn`:

    as written      {"customer": {"ssn": …}}                          protected
    flattened       "customer.ssn", "customer[0][ssn]", "ssn "        protected
    column's name   "SSN"                                             doubtful, so the file fails
    words           "customer_ssn", "Customer/SSN"                    doubtful, so the file fails
"""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from etl_loader.schema.columns import column_name, in_ascii, plain_name
from etl_loader.schema.declarations import Declaration
from etl_loader.schema.paths import ANY_KEY

_AS_WRITTEN, _FLATTENED, _COLUMN_NAME, _WORDS = range(4)
# A word, with the underscores that start it as in `_id`; or a mark that exporters put between levels.
_WORD = re.compile(r"((?<![\w ])_++[a-z][a-z0-9]*|[a-z0-9]+)|[.\[/:|>]|__")
_LEVEL_MARK = "."
# A map's keys are endless, so only this many keys of an object are remembered, and only short ones.
_KEYS_CACHED = 10_000
_LONGEST_CACHED = 200


def _pieces(key: str) -> list[str]:
    names = map(plain_name, re.split(r"[.\[\]]+", unicodedata.normalize("NFD", key)))
    return [name for name in names if name] or [key.strip()]


def _words(key: str) -> list[str]:
    words = _WORD.findall(in_ascii(unicodedata.normalize("NFD", key.casefold())).lower())
    return [word or _LEVEL_MARK for word in words] if any(words) else [key]


_TOKENIZERS: tuple[Callable[[str], list[str]], ...] = (
    lambda key: [key],
    _pieces,
    lambda key: [column_name(key, top=True).lower()],
    _words,
)


class _Pattern:
    """A declared path, as the tokens of one spelling. None stands for `*`."""

    def __init__(self, declaration: Declaration, spelling: int) -> None:
        self.declaration, self.spelling = declaration, spelling
        self.tokens: list[str | None] = []
        # The positions at which a declared key ends.
        self.key_ends: set[int] = set()
        for key in declaration.keys:
            own = [token for token in _TOKENIZERS[spelling](key) if spelling != _WORDS or token != _LEVEL_MARK]
            self.tokens += [None] if key == ANY_KEY else own or [key]
            self.key_ends.add(len(self.tokens))

    def advance(self, start: int, tokens: list[str]) -> set[int]:
        """The positions that one key's tokens can lead to from `start`. At `len(self.tokens)` the path is matched."""
        end, positions, matched = len(self.tokens), {start}, set()
        for token in tokens:
            following = set()
            for at in positions:
                if at > start and self.tokens[at - 1] is None:
                    following.add(at)
                if at == end:
                    if self._leads_inside(token):
                        matched.add(end)
                    continue
                if self.tokens[at] in (token, None):
                    following.add(at + 1)
                if self.can_skip(token, at):
                    following.add(at)
            if not (positions := following):
                break
        return positions | matched

    def can_skip(self, token: str, at: int) -> bool:
        """Whether the token is an array's index or a mark between levels, which a declared path leaves out."""
        if self.spelling == _WORDS:
            return token == _LEVEL_MARK or (token.isdigit() and at > 0)
        return self.spelling == _FLATTENED and token.isdigit()

    def _leads_inside(self, token: str) -> bool:
        """Whether a key that goes on with this token names a part of the value: `ssn.last4`, but not `ssn_checked`."""
        return self.spelling != _WORDS or token == _LEVEL_MARK or (token.isdigit() and self.declaration.repeated)


class Match(NamedTuple):
    """A drop or hash that a key may fall under, and the closest spelling in which it does."""

    declaration: Declaration
    spelling: int

    @property
    def is_exact(self) -> bool:
        return self.spelling == _AS_WRITTEN

    @property
    def is_doubtful(self) -> bool:
        return self.spelling >= _COLUMN_NAME

    @property
    def shares_only_words(self) -> bool:
        return self.spelling == _WORDS


class Place:
    """A path into a record, with what the declarations say about the value there."""

    def __init__(
        self, partial: Iterable[tuple[_Pattern, int]], match: Match | None = None, inner: Match | None = None
    ) -> None:
        # The drop or hash of this value.
        self.match = match
        # A drop or hash of a key inside it, if it should therefore be an object.
        self.inner = inner
        # The patterns that have matched so far, with their positions, by spelling and next token.
        self._partial: dict[int, dict[str | None, list[tuple[_Pattern, int]]]] = defaultdict(lambda: defaultdict(list))
        for pattern, at in partial:
            self._partial[pattern.spelling][pattern.tokens[at]].append((pattern, at))
        self._children: dict[str, Place | None] = {}
        self._alike: dict[object, Place] = {}

    @classmethod
    def of_record(cls, declarations: Iterable[Declaration]) -> Place:
        return cls(
            (_Pattern(declaration, spelling), 0)
            for declaration in declarations
            for spelling in (range(len(_TOKENIZERS)) if declaration.redaction else (_AS_WRITTEN,) * declaration.is_kept)
        )

    def child(self, key: str) -> Place | None:
        """The place of a key of the object here. None if nothing in its value can be protected."""
        try:
            return self._children[key]
        except KeyError:
            child = self._step(key)
        if len(self._children) < _KEYS_CACHED and len(key) <= _LONGEST_CACHED:
            self._children[key] = child
        return child

    def _step(self, key: str) -> Place | None:
        partial: dict[tuple[_Pattern, int], None] = {}
        matched, parents = [], []
        for spelling, by_token in self._partial.items():
            first, *_ = tokens = _TOKENIZERS[spelling](key)
            may_skip = first.isdigit() or first == _LEVEL_MARK
            groups = by_token.values() if may_skip else (by_token.get(first, []), by_token.get(None, []))
            for pattern, start in (state for group in groups for state in group):
                for at in pattern.advance(start, tokens):
                    if at == len(pattern.tokens):
                        matched.append(pattern)
                        continue
                    partial[pattern, at] = None
                    if at in pattern.key_ends and (at > start or spelling == _WORDS):
                        parents.append(pattern)
        if not partial and not matched:
            return None
        is_kept = any(not pattern.declaration.redaction for pattern in matched)
        state = tuple(partial), _closest(matched, is_kept), _closest(parents, is_kept)
        if state not in self._alike:
            self._alike[state] = Place(*state)
        return self._alike[state]


def _closest(patterns: list[_Pattern], is_kept: bool) -> Match | None:
    """The match whose spelling is closest, with a drop winning a tie.

    A key with `drop = false` matches only as written.
    """
    found = [each for each in patterns if each.declaration.redaction and (each.spelling == _AS_WRITTEN or not is_kept)]
    best = min(found, key=lambda each: (each.spelling, each.declaration.redaction != "drop"), default=None)
    return Match(best.declaration, best.spelling) if best else None
