"""Which engine reads a file, or runs a task's step. Nothing here does I/O."""

from collections.abc import Sequence

from etl_core.config.feed import Feed
from etl_core.config.stage import Stage
from etl_core.model.history import Progress
from etl_core.model.loads import Load
from etl_core.model.tasks import ActiveTask, Setback, Task

# More are read faster by batches, and could use up a BigQuery table's load jobs.
_MOST_FILES_OF_A_SMALL_REBUILD = 500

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


def is_express_step(stage: Stage, task: Task, setbacks: Sequence[Setback]) -> bool:
    """No step runs a transform. One that outgrows a call's time or memory is given a batch the next time."""
    feeds = stage.feeds.values() if task.kind == "unload" else [task.feed]
    is_wanted = bool(stage.express_url) and any(feed.engine == "auto" for feed in feeds)
    return is_wanted and all(setback.cause != "needs_spark" for setback in setbacks)


def is_small_rebuild(stage: Stage, active: ActiveTask) -> bool:
    """Whether its files may take the express lane, which has only the live release's code."""
    task = active.task
    is_possible = bool(stage.express_url) and may_use_express(task.feed) and task.release == stage.release
    return is_possible and active.step.files <= _MOST_FILES_OF_A_SMALL_REBUILD
