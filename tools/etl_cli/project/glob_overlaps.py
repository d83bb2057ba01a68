"""What feeds' globs do to every possible name: whether one moves to another feed, and whether a feed gets any.

Names are built a character at a time while all the globs are followed, until each combination of globs that one name
can match has an example. Only the examples need to be routed.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from itertools import count

from etl_core.config.feed import Feed
from etl_core.config.globs import fixed_start, matches, with_file_part
from etl_core.config.stage import Stage
from etl_core.errors import LakedropError
from etl_core.model.routing import Ignored, route

_MOST_STATES = 50_000
_TOKEN = re.compile(r"\[!?\]?[^\]]*\]|.", re.DOTALL)

# Each glob that can still match, with what is left of it.
_Progress = frozenset[tuple[str, str]]


class TooManyOverlapsError(LakedropError):
    """The globs can match a name in more combinations than can be tried."""


def rerouted(old: Stage, new: Stage) -> dict[tuple[str, str], str]:
    """For each feed that loses names and the feed that gains them, one such name."""
    rules = [[(feed.name, feed.files, feed.exclude) for feed in stage.feeds.values()] for stage in (old, new)]
    if rules[0] == rules[1]:
        return {}
    moves: dict[tuple[str, str], str] = {}
    for name in _examples({glob for feeds in rules for _, files, exclude in feeds for glob in (*files, *exclude)}):
        before, after = route(old, name), route(new, name)
        if not isinstance(before, Ignored) and not isinstance(after, Ignored) and before.name != after.name:
            moves.setdefault((before.name, after.name), name)
    return moves


def why_unreachable(feed: Feed, earlier: Sequence[Feed]) -> str | None:
    """Why no name can ever reach the feed, with the remedy. None if one can."""

    def takes(one: Feed, name: str) -> bool:
        return any(matches(glob, name) for glob in one.files) and not any(matches(glob, name) for glob in one.exclude)

    starts = [fixed_start(glob) for glob in feed.files]
    rivals = [
        one
        for one in earlier
        if any(a.startswith(b) or b.startswith(a) for a in map(fixed_start, one.files) for b in starts)
    ]
    if not (rivals or feed.exclude):
        return None
    takers = {}
    with suppress(TooManyOverlapsError):
        for name in _examples({glob for one in (feed, *rivals) for glob in (*one.files, *one.exclude)}):
            if takes(feed, name):
                if not (taker := next((one for one in rivals if takes(one, name)), None)):
                    return None
                takers[taker.name] = True
        if not takers:
            return "its exclude covers all its files. Narrow exclude."
        return (
            f"each file goes to the first feed that matches it, and all of its files go to {', '.join(takers)}. "
            "Give it other files, or move it above."
        )
    return None


def _examples(globs: Iterable[str]) -> Iterator[str]:
    """A name for each combination of the globs that one name can match, shortest first."""
    start = frozenset((glob, rest) for glob in globs for rest in _readings(with_file_part(glob)))
    waiting, seen = deque([("", start)]), set()
    while waiting:
        name, progress = waiting.popleft()
        if any(not rest for _, rest in progress):
            yield name
        for character in _telling_characters(progress):
            longer, after = name + character, _advanced(progress, character)
            # Feeds pass over hidden files and folders' placeholders, so those stand for no other name.
            state = after, "/." in f"/{longer}", character == "/"
            if after and state not in seen and "//" not in f"/{longer}":
                seen.add(state)
                waiting.append((longer, after))
        if len(seen) > _MOST_STATES:
            raise TooManyOverlapsError(
                "The feeds' globs overlap in too many ways to tell whether files move between feeds."
            )


def _telling_characters(progress: _Progress) -> list[str]:
    """The characters worth trying next: each that a glob names, and one that stands for all others."""
    named = {character for _, rest in progress for character in _first_token(rest)} - set("*?")
    other = next(character for character in map(chr, count(ord("a"))) if character not in named)
    return [other, *sorted(named | {"/"}, reverse=True)]


def _advanced(progress: _Progress, character: str) -> _Progress:
    return frozenset((glob, left) for glob, rest in progress for left in _after(rest, character))


@cache
def _after(rest: str, character: str) -> tuple[str, ...]:
    token = _first_token(rest)
    if not (token == "/" if character == "/" else fnmatchcase(character, token)):
        return ()
    return _readings(rest if token == "*" else rest[len(token) :])


def _readings(rest: str) -> tuple[str, ...]:
    """The ways to go on matching the rest of a glob: `*` may match nothing, and `**/` zero or more folders."""
    if rest.startswith("**/"):
        return (*_readings(rest[3:]), *_readings(f"*/{rest}"))
    return (rest, *_readings(rest[1:])) if rest.startswith("*") else (rest,)


def _first_token(rest: str) -> str:
    found = _TOKEN.match(rest)
    return found[0] if found else ""
