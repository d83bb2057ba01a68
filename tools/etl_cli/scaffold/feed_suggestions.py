"""Feeds for lakedrop.toml, suggested from sample files by `init` and `inspect`."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path

from etl_cli.options import UsageError
from etl_cli.output.terminal import plain
from etl_cli.project.feed_file import parse_project, usable_feed_name
from etl_core.config.feed import FEED_KEYS, Feed
from etl_core.config.toml import toml_declaration, toml_line
from etl_core.errors import SettingsError
from etl_core.model.routing import glob_for, is_leftover
from etl_loader.advice.suggested_feed import Suggestion, read_sample, suggest_rules
from etl_loader.errors import BadFileError
from etl_loader.reading.source import Source

# A folder that divides a producer's files, and does not name them: dt=2026-03-01, 2026, 03.
PARTITION = re.compile(r".+=.*|[\d_-]+")
_HEADING = """\
# Suggested from samples. With widen = true, a column takes a wider type when a file needs one.
# A feed may also have a key, a destination and a transform, such as transform = "transforms:trim_text".
"""
# Of the files that one glob takes.
_MOST_READ = 20
# Two folders hold one producer's files when their records share this much of their keys.
_SHARED_KEYS = 2 / 3

# Files by the names that they would have in the bucket.
Samples = dict[str, Path]


def suggest_feed(name: str, samples: Mapping[str, Path], given: Feed | None = None) -> Suggestion:
    """A feed that fits the samples, which are keyed by object name. The keys that `given` sets are kept."""
    feed = replace(given or Feed(), name=usable_feed_name(name))
    feed = replace(feed, files=feed.files or tuple(dict.fromkeys(map(sample_glob, samples))))
    return suggest_rules(feed, {object_name: Source.of_file(path) for object_name, path in samples.items()})


def feed_table(suggestion: Suggestion) -> str:
    """TOML that sets only what differs from the defaults."""
    feed, default = suggestion.feed, Feed()
    lines = [f"[feeds.{feed.name}]"]
    for key in (key for key in FEED_KEYS if key != "columns"):
        if (value := getattr(feed, key)) != getattr(default, key):
            lines.append(toml_line(key, value[0] if key in ("files", "key") and len(value) == 1 else value))
    comments = (*suggestion.remarks, *(f"Not read: {error}" for error in suggestion.errors))
    lines += ["# " + plain(comment).plain.replace("\n", " ") for comment in comments]
    if feed.columns:
        lines += ["", f"[feeds.{feed.name}.columns]"]
        lines += [toml_declaration(path, options) for path, options in feed.columns.items()]
    return "\n".join(lines) + "\n"


def sample_glob(name: str) -> str:
    """A glob for a sample and its siblings. In a top-level partition folder, it also takes the other partitions."""
    folder, slash, _ = name.partition("/")
    if not (slash and PARTITION.fullmatch(folder)):
        return glob_for(name)
    key, equals, _ = folder.partition("=")
    return f"{glob.escape(key) + '=' if equals else '[0-9_-]'}*/**/{glob_for(name.rpartition('/')[2])}"


def likely_names(files: Sequence[Path]) -> tuple[str, dict[str, Path]]:
    """A name for the files' feed, and each one's name in a bucket that has their shared folder at its top."""
    paths = [file.parent.resolve() / file.name for file in files]
    folder = Path(os.path.commonpath([path.parent for path in paths]))
    while PARTITION.fullmatch(folder.name):
        folder = folder.parent
    if folder in (Path.cwd(), folder.parent):
        return paths[0].name.partition(".")[0], {path.relative_to(folder).as_posix(): path for path in paths}
    return folder.name, {path.relative_to(folder.parent).as_posix(): path for path in paths}


def suggest_project(folder: Path, samples: Mapping[str, Path]) -> tuple[str, list[str]]:
    """The file's text, and why each sample that was left out could not be read."""
    groups, skipped = _readable_groups({name: path for name, path in samples.items() if not is_leftover(name, "**")})
    if not groups:
        raise UsageError("\n".join([f"No file in {folder} holds records. Nothing was written.", *skipped]))
    groups = _merged(groups)
    tables: dict[str, str] = {}
    # The first feed that takes a name has it, so orders/returns/ must come before orders/.
    for prefix in sorted(groups, key=lambda prefix: prefix + "\U0010ffff"):
        name = next(name for name in _names(prefix, list(groups), folder) if name not in tables)
        globs = tuple(dict.fromkeys(_glob(prefix, sample) for sample in groups[prefix]))
        tables[name] = feed_table(suggest_feed(name, groups[prefix], Feed(files=globs)))
    text = "\n".join([_HEADING, *tables.values()])
    try:
        parse_project(text, Path())
    except SettingsError as error:
        raise UsageError(f"The samples give no usable feeds, so nothing was written.\n{error}") from None
    return text, skipped


def _prefix(name: str) -> str:
    """What a producer's names start with: its folders down to the first date or, with no folder, its first words."""
    *folders, file = name.split("/")
    if not folders:
        return re.split(r"[-_ ]*[\d.]", file)[0]
    return "".join(f"{folder}/" for folder in takewhile(lambda folder: not PARTITION.fullmatch(folder), folders))


def _glob(prefix: str, name: str) -> str:
    if not prefix:
        return sample_glob(name)
    return glob.escape(prefix) + "**/" * ("/" in name) + glob_for(name.rpartition("/")[2])


def _readable_groups(samples: Samples) -> tuple[dict[str, Samples], list[str]]:
    by_glob = defaultdict(list)
    for name in samples:
        by_glob[_glob(_prefix(name), name)].append(name)
    groups: dict[str, Samples] = defaultdict(dict)
    skipped = []
    for names in by_glob.values():
        for name in names[:: -(-len(names) // _MOST_READ)]:
            try:
                if not read_sample(Source.of_file(samples[name]), name, Feed()).records:
                    raise BadFileError("It holds no records.")
                groups[_prefix(name)][name] = samples[name]
            except BadFileError as error:
                skipped.append(f"{name}: {error.reason}")
    return groups, skipped


def _merged(groups: dict[str, Samples]) -> dict[str, Samples]:
    """Joins sibling folders that hold the same kind of record, such as orders/eu/ and orders/us/."""
    by_top = defaultdict(list)
    for prefix in groups:
        by_top[prefix[: prefix.find("/") + 1]].append(prefix)
    merged = {}
    for top, prefixes in by_top.items():
        parts = {prefix: groups[prefix] for prefix in prefixes}
        if len(parts) > 1 and _are_alike([_keys(samples) for samples in parts.values()]):
            merged[top] = {name: path for samples in parts.values() for name, path in samples.items()}
        else:
            merged |= parts
    return merged


def _keys(samples: Samples) -> set[str]:
    """The samples' top-level keys. Empty for change events, whose keys are the same for every table."""
    feed = suggest_feed("samples", samples).feed
    keys: set[str] = set()
    for name, path in () if feed.unwrap else samples.items():
        with suppress(BadFileError):
            keys.update(*read_sample(Source.of_file(path), name, feed).records)
    return keys


def _are_alike(keys: list[set[str]]) -> bool:
    return all(len(keys[0] & other) > _SHARED_KEYS * len(keys[0] | other) for other in keys[1:])


def _names(prefix: str, prefixes: list[str], folder: Path) -> Iterator[str]:
    """Names to try for a feed: its last folder's name if that is unique, and else its whole prefix."""
    last = Path(prefix).name
    is_unique = [Path(other).name for other in prefixes].count(last) == 1
    name = usable_feed_name((last if is_unique else prefix) or folder.resolve().name)
    yield name
    yield from (f"{name[:58]}_{number}" for number in count(2))
