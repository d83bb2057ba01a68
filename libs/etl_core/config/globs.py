"""Globs on an object's whole name. `*`, `?` and `[a-z]` stay within a folder; `**` is any number of folders."""

import re
from fnmatch import fnmatchcase
from functools import cache

_WILDCARD = re.compile(r"[*?\[]")


@cache
def fixed_start(glob: str) -> str:
    """What every name that the glob matches starts with."""
    return _WILDCARD.split(glob, maxsplit=1)[0]


def fixed_folder(glob: str) -> str:
    """The deepest folder that holds every name that the glob matches, with its slash; empty for the bucket."""
    start = fixed_start(glob)
    return start[: start.rfind("/") + 1]


def with_file_part(glob: str) -> str:
    """The glob with `/*` added if it ends in `**`, which stands for every object in those folders."""
    return f"{glob}/*" if glob.rpartition("/")[2] == "**" else glob


def matches(glob: str, name: str) -> bool:
    if not name.startswith(fixed_start(glob)):
        return False
    parts = name.split("/")
    # How many parts of the name the glob may have used up so far.
    used = {0}
    for step in with_file_part(glob).split("/"):
        if step == "**":
            used = set(range(min(used, default=len(parts)), len(parts)))
        else:
            used = {count + 1 for count in used if count < len(parts) and fnmatchcase(parts[count], step)}
    return len(parts) in used
