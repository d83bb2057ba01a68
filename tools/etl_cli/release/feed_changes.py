"""How a deploy would change a stage's feeds, and which of the changes need the user's consent."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from etl_cli.output.terminal import shown
from etl_cli.release.bundle import Release, fetch_release
from etl_cli.release.deployed_stage import Deployed
from etl_cli.release.glob_overlaps import TooManyOverlapsError, rerouted
from etl_core.config.feed import FEED_KEYS, Feed
from etl_core.config.stage import Stage
from etl_core.errors import LakedropError
from etl_core.state.shipped_feeds import WITH_FEEDS
from etl_loader.errors import BadFileError
from etl_loader.schema.declarations import feed_declarations
from etl_loader.schema.store import schema_folder


@dataclass(frozen=True)
class FeedChange:
    # None when it is not known which feeds change.
    feed: str | None
    description: str
    needs_yes: bool = False


def changes_on(target: Deployed, live_version: str | None, release: Release) -> list[FeedChange]:
    if live_version is None:
        return [_added(feed) for feed in release.feed_file.feeds]
    if live_version == release.version:
        return []
    live = None
    # A deploy is the remedy for a damaged release, so that must not stop it.
    with suppress(LakedropError):
        live = fetch_release(target.google.storage(), target.stage.processed_bucket, live_version)
    if live is None and (live_version.endswith(WITH_FEEDS) or target.stage.settings.schema_file):
        return [FeedChange(None, f"The live release {live_version} cannot be read, so any feed may change.", True)]
    return feed_changes(target.stage, live or Release(live_version, {}), release, partial(_has_loaded, target))


def _has_loaded(target: Deployed, feed_name: str) -> bool:
    """Whether the feed has a schema. It only lists, since a deployer may not read the state bucket's objects."""
    from etl_core.gcp.storage import GcsBucket

    return any(GcsBucket(target.google.storage(), target.stage.state_bucket).names(schema_folder(feed_name)))


def feed_changes(stage: Stage, live: Release, release: Release, has_loaded: Callable[[str], bool]) -> list[FeedChange]:
    old, new = (replace(stage, feed_file=one.feed_file) for one in (live, release))
    before, after = old.feeds, new.feeds
    changes = [_added(feed) for name, feed in after.items() if name not in before]
    for name, feed in before.items():
        if name not in after:
            changes.append(FeedChange(name, f"Feed {name} is removed. Its table stays, and its queued files wait."))
            continue
        changes += _changed_keys(feed, after[name], has_loaded)
        if feed.schema_file and _schema_file(feed, live) != _schema_file(feed, release):
            changes.append(FeedChange(name, f"Feed {name} has changes in its schema file."))
        # A schema file that cannot be used fails every file, and so lets no value through.
        with suppress(BadFileError, ValueError):
            redactions = _redactions(after[name], release)
            changes += _changed_redactions(name, _redactions(feed, live), redactions)
    return [*changes, *_moved_names(old, new)]


def _added(feed: Feed) -> FeedChange:
    backfill = f"For objects that are there already, run `lakedrop backfill --feed {feed.name}`."
    return FeedChange(feed.name, f"Feed {feed.name} is added, and takes {', '.join(feed.files)}. {backfill}")


def _changed_keys(old: Feed, new: Feed, has_loaded: Callable[[str], bool]) -> Iterator[FeedChange]:
    for key in FEED_KEYS:
        before, after = getattr(old, key), getattr(new, key)
        if before == after:
            continue
        if key == "columns":
            paths = [path for path in before | after if before.get(path) != after.get(path)]
            yield FeedChange(new.name, f"Feed {new.name} changes the columns {', '.join(paths)}.")
            continue
        change = f"Feed {new.name} changes {key} from {shown(before)} to {shown(after)}."
        if key == "destination":
            yield FeedChange(new.name, f"{change} Its rows so far stay in {before}.", needs_yes=True)
        elif key == "partition_by" and has_loaded(new.name):
            remedy = f"While its rows are partitioned otherwise, its files fail: run `lakedrop rebuild {new.name}`."
            yield FeedChange(new.name, f"{change} {remedy}", needs_yes=True)
        else:
            yield FeedChange(new.name, change)


def _schema_file(feed: Feed, release: Release) -> bytes | None:
    return release.files.get(feed.names.schema_file)


def _redactions(feed: Feed, release: Release) -> dict[tuple[str, ...], str]:
    """The keys that are dropped or hashed."""
    shipped = _schema_file(feed, release) if feed.schema_file else None
    declared = feed_declarations(feed, shipped.decode() if shipped else None)
    return {item.keys: item.redaction for item in declared.declarations if item.redaction}


def _changed_redactions(
    name: str, old: dict[tuple[str, ...], str], new: dict[tuple[str, ...], str]
) -> Iterator[FeedChange]:
    for keys, redaction in old.items():
        covering = {new.get(keys[:length]) for length in range(1, len(keys) + 1)}
        if not covering & {redaction, "drop"}:
            stored = "A hash of it" if "hash" in covering else "Its value"
            description = f"Feed {name} removes the {redaction} of {'.'.join(keys)}. {stored} will be stored."
            yield FeedChange(name, description, needs_yes=True)
    for keys, redaction in new.items():
        if keys not in old:
            kept = f"Rows that are loaded already keep the value until you run `lakedrop rebuild {name}`."
            yield FeedChange(name, f"Feed {name} adds a {redaction} of {'.'.join(keys)}. {kept}")


def _moved_names(old: Stage, new: Stage) -> Iterator[FeedChange]:
    try:
        for (loser, gainer), name in rerouted(old, new).items():
            yield FeedChange(gainer, f"Feed {gainer} takes names from {loser}, such as {name}.", needs_yes=True)
    except TooManyOverlapsError as error:
        yield FeedChange(None, str(error), needs_yes=True)
