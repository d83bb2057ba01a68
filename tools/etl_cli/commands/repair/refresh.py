"""`lakedrop refresh`."""

from typing import Annotated

import typer

from etl_cli.commands.repair.reports import WaitForTask, conclude_task
from etl_cli.options import AsJson, Dir, Source, StageName, UsageError, choose_stage, find_feed, queueing_purpose
from etl_cli.targets.chosen_stage import open_target
from etl_cli.targets.progress import request_task


def refresh(
    feed_name: Annotated[str, typer.Argument(metavar="FEED")],
    wait: WaitForTask = False,
    source: Source = None,
    folder: Dir = None,
    stage: StageName = None,
    as_json: AsJson = False,
) -> None:
    """Bring a feed's stored current table up to date now."""
    choice = choose_stage(folder, stage, source=source)
    with open_target(choice, queueing_purpose(wait=wait, dry_run=False)) as target:
        feed = find_feed(target.stage.feeds, feed_name)
        if not feed.refresh_every:
            raise UsageError(
                f"{feed.name} has no stored current table. A feed in lakedrop.toml gets one with a key or "
                'snapshot = true, and a line such as refresh_every = "15m".'
            )
        conclude_task(target, request_task(target, "refresh", feed=feed), wait=wait, as_json=as_json)
