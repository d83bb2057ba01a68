"""The ownership mark on each table and view that Lakedrop creates. One without the feed's mark is never changed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from etl_core.config.stage import STAGE_LABEL
from etl_core.errors import UnavailableError

_FEED_LABEL = "lakedrop-feed"


class ForeignTableError(UnavailableError):
    """Someone else's table or view has the name that a feed needs. Nothing was changed, and the work can wait."""


@dataclass(frozen=True)
class Owner:
    stage: str
    feed: str

    @property
    def mark(self) -> dict[str, str]:
        """The ownership mark: labels in BigQuery, and table properties in Iceberg."""
        return {STAGE_LABEL: self.stage, _FEED_LABEL: self.feed}

    def missing_mark(self, name: str, labels: Mapping[str, str], made_here: Callable[[], bool]) -> dict[str, str]:
        """The labels that an own table still lacks. Raises ForeignTableError for anyone else's.

        `made_here` is asked only about an unmarked table, which an earlier release or a copy job may have made.
        """
        stage, feed = labels.get(STAGE_LABEL), labels.get(_FEED_LABEL)
        if (stage, feed) == (self.stage, self.feed):
            return {}
        if feed is None and stage in (None, self.stage) and made_here():
            return self.mark
        whose = f": it is marked for the feed {feed} of the stage {stage}" if feed and stage else ""
        raise ForeignTableError(
            f"{name} is someone else's{whose}. Lakedrop has left it as it is, but the feed {self.feed} needs that "
            "name. Move it to another name, or drop it, and the feed's waiting files will load."
        )
