"""Which engine reads a file. Nothing here does I/O."""

from etl_core.config.feed import Feed
from etl_core.config.stage import Stage
from etl_core.model.history import Progress
from etl_core.model.loads import Load

ENGINE_IS_SPARK = "Its feed's engine is spark."
FITS_EXPRESS = "It is within express_max_bytes, and its feed has no transform."


def may_use_express(feed: Feed) -> bool:
    return feed.engine == "auto" and not feed.transform


def why_spark(stage: Stage, load: Load, progress: Progress | None = None) -> str | None:
    """None for a load that takes the express lane. Without `progress`, the answer is for its first attempt."""
    feed, limit = stage.loading_feeds[load.feed], stage.settings.express_max_bytes
    if not may_use_express(feed):
        return "Its feed has a transform." if feed.engine == "auto" else ENGINE_IS_SPARK
    if not stage.express_url:
        return "The stage has no express lane yet."
    if load.file.size > limit:
        return f"It has {load.file.size:,} bytes, and express_max_bytes is {limit:,}."
    entries = progress.entries if progress else ()
    return next((entry.reason for entry in entries if entry.cause == "needs_spark"), None)
