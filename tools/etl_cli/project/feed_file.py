"""Reads lakedrop.toml, and reports all that is wrong with it at once."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from etl_cli.project.feed_checks import CHECKS
from etl_cli.project.values import READERS, read_globs, suggestion
from etl_core.config.feed import DEFAULT_FEED, FEED_FILE, Feed, FeedFile
from etl_core.config.settings import DECLARATIONS
from etl_core.errors import SettingsError

# A feed's name is a table's, a folder's and a label's value.
_NAME = re.compile("[a-z][a-z0-9_]{0,62}")
_RESERVED_NAMES = {DEFAULT_FEED: "the default feed"}
_VIEW_SUFFIX = "_current"
_TOP_KEYS = ("feeds", "ignore")


@dataclass(frozen=True)
class Project:
    # Where the feeds' transforms and schema files are found.
    folder: Path = Path()
    feed_file: FeedFile = field(default_factory=FeedFile)


def is_project(folder: Path) -> bool:
    return (folder / FEED_FILE).exists()


def read_project(folder: Path) -> Project:
    """A folder with no lakedrop.toml declares nothing."""
    if not is_project(folder):
        return Project(folder)
    try:
        return parse_project((folder / FEED_FILE).read_text(encoding="utf-8-sig"), folder)
    except OSError as error:
        raise SettingsError(f"{folder / FEED_FILE} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError:
        raise SettingsError(f"{folder / FEED_FILE} is not UTF-8. Save it as UTF-8.") from None


def parse_project(text: str, folder: Path) -> Project:
    path = folder / FEED_FILE
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}.") from None
    problems = [_stray_key(key) for key in document if key not in _TOP_KEYS]
    try:
        ignore = read_globs(document.get("ignore", []))
    except ValueError as error:
        problems.append(f"ignore {error}")
    tables = document.get("feeds", {})
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        problems.append("each feed needs a table with its name, such as [feeds.orders].")
        tables = {}
    feeds = []
    for name, table in tables.items():
        feed, faults = _read_feed(name, table, folder)
        feeds.append(feed)
        problems += [f"feed {name}: {fault}" for fault in (*_name_faults(name), *faults)]
    if problems:
        raise SettingsError("\n".join(f"{path}: {problem}" for problem in problems))
    return Project(folder, FeedFile(tuple(feeds), ignore))


def _read_feed(name: str, table: dict[str, Any], folder: Path) -> tuple[Feed, list[str]]:
    values, faults = {}, {}
    for key, value in table.items():
        if key not in READERS:
            faults[key] = f"there is no key {key}.{_hint_for_key(key)}"
            continue
        try:
            values[key] = READERS[key](value)
        except ValueError as error:
            faults[key] = f"{key} {error}"
    feed = Feed(name, **values)
    # A key that could not be read would be reported again as missing.
    whole = [f"{key} {fault}" for check in CHECKS for key, fault in check(feed, folder) if key not in faults]
    return feed, [*faults.values(), *whole]


def _hint_for_key(key: str) -> str:
    if key == "ignore":
        return " Put ignore at the top of the file, before the first feed, or use exclude."
    if key == "use_catalog":
        return ' Did you mean destination = "bigquery"?'
    if key in DECLARATIONS:
        return " It is a setting of the whole stage: see docs/settings.md."
    return suggestion(key, READERS) or f" The keys are: {', '.join(READERS)}."


def _stray_key(key: str) -> str:
    if key in READERS:
        return f"{key} belongs to a feed. Put it under a heading such as [feeds.orders]."
    return f"there is no top-level key {key}.{suggestion(key, _TOP_KEYS) or f' Did you mean [feeds.{key}]?'}"


def usable_feed_name(text: str) -> str:
    """The text itself if a feed may have it as its name, and otherwise the nearest that one may."""
    if _NAME.fullmatch(text) and text not in _RESERVED_NAMES and not text.endswith(_VIEW_SUFFIX):
        return text
    plain = re.sub("[^a-z0-9]+", "_", text.lower()).strip("_")
    name = re.sub(f"({_VIEW_SUFFIX})+$", "", (plain if plain[:1].isalpha() else f"feed_{plain}".rstrip("_"))[:63])
    return f"my_{name}" if name in _RESERVED_NAMES else name


def _name_faults(name: str) -> Iterator[str]:
    better = usable_feed_name(name)
    if name in _RESERVED_NAMES:
        yield f"the name is reserved for {_RESERVED_NAMES[name]}. Choose another, such as {better}."
    elif name.endswith(_VIEW_SUFFIX):
        yield f"names that end in {_VIEW_SUFFIX} are reserved for views. Did you mean {better}?"
    elif not _NAME.fullmatch(name):
        yield f"a name is up to 63 of a-z, 0-9 and _, and starts with a letter. Did you mean {better}?"
