"""Reads lakedrop.toml, and reports all that is wrong with it at once."""

import re
import tomllib
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from etl_cli.project.feed_checks import feed_problems
from etl_cli.project.feed_keys import read_feed_keys, read_top_keys
from etl_cli.project.glob_overlaps import why_unreachable
from etl_core.config.feed import DEFAULT_FEED, DESTINATION_NAMES, FEED_FILE, DestinationName, Feed, FeedFile
from etl_core.errors import SettingsError

# A feed's name is a table's, a folder's and a label's value.
_NAME = re.compile("[a-z][a-z0-9_]{0,62}")
_RESERVED_NAMES = {DEFAULT_FEED: "the default feed"}
_VIEW_SUFFIX = "_current"

# In the raw bucket. It is hidden, so that other readers of a shared bucket pass it over.
VERIFY_FOLDER = ".lakedrop-verify/"


def verify_feed(destination: DestinationName, engine: str) -> Feed:
    """The scratch feed through which `lakedrop verify` loads one destination with one engine, spark or express."""
    return Feed(
        f"_lakedrop_verify_{destination}_{engine}",
        (f"{VERIFY_FOLDER}{destination}_{engine}/*/*.json",),
        destination=destination,
        engine="auto" if engine == "express" else "spark",
        on_overwrite="replace",
        max_rejected_fraction=0.5,
    )


VERIFY_FEEDS = tuple(verify_feed(name, engine) for name in DESTINATION_NAMES for engine in ("spark", "express"))


@dataclass(frozen=True)
class Project:
    # Where the feeds' transforms and schema files are found.
    folder: Path = Path()
    feed_file: FeedFile = field(default_factory=FeedFile)

    @property
    def shipped_feeds(self) -> FeedFile:
        """What a release carries. It includes the feeds of `verify`, because an operator cannot deploy them."""
        return replace(self.feed_file, scratch=VERIFY_FEEDS)


def is_project(folder: Path) -> bool:
    return (folder / FEED_FILE).exists()


def read_project(folder: Path) -> Project:
    """The checked project in a folder. Without a lakedrop.toml, it has no feeds."""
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
        raise SettingsError(f"{path} is not valid TOML: {error}.{_look_alike(text, error)}") from None
    top, faults = read_top_keys(document)
    feeds, problems = [], list(faults.values())
    for name, table in top.get("feeds", {}).items():
        values, faults = read_feed_keys(table)
        feeds.append(feed := Feed(name, **values))
        # A key that could not be read would be reported again as missing.
        whole = [f"{key} {fault}" for key, fault in feed_problems(feed, folder) if key not in faults]
        problems += [f"feed {name}: {fault}" for fault in (*_name_faults(name), *faults.values(), *whole)]
    for index, feed in enumerate(() if problems else feeds):
        if reason := why_unreachable(feed, feeds[:index]):
            problems.append(f"feed {feed.name}: it can never take a file, because {reason}")
    if problems:
        raise SettingsError("\n".join(f"{path}: {problem}" for problem in problems))
    return Project(folder, FeedFile(tuple(feeds), top.get("ignore", ())))


def _look_alike(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Names a space or a quote on the faulty line that only looks like TOML's, as when it is pasted from a page."""
    place = re.search(r"at line (\d+)", str(error))
    for character in text.split("\n")[int(place[1]) - 1 if place else -1]:
        if not character.isascii() and (kind := unicodedata.category(character)) in ("Zs", "Cf", "Pi", "Pf"):
            remedy = {"Zs": "Type an ordinary space in its place", "Cf": "Delete it"}.get(kind, 'Type " in its place')
            return f" That line has a {unicodedata.name(character).lower()} (U+{ord(character):04X}). {remedy}."
    return ""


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
