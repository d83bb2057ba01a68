"""A release's feeds, which lie beside its script in the processed bucket."""

from dataclasses import replace

from etl_core.config.feed import FeedFile
from etl_core.config.stage import Stage
from etl_core.errors import FormatError
from etl_core.state.bucket import Bucket
from etl_core.state.documents import decode

SHIPPED_FEEDS = "feeds.json"
# Ends the version of a release that declares feeds, so that a lost list is never taken for an empty one.
WITH_FEEDS = "-feeds"


def with_shipped_feeds(stage: Stage, processed: Bucket) -> Stage:
    where = f"gs://{processed.name}/{stage.scripts}"
    if stored := processed.read(stage.scripts + SHIPPED_FEEDS):
        return replace(stage, feed_file=decode(FeedFile, stored.text, where + SHIPPED_FEEDS))
    if stage.release.endswith(WITH_FEEDS):
        raise FormatError(f"{where}{SHIPPED_FEEDS} is missing. Delete {where} and deploy the release again.")
    return stage
