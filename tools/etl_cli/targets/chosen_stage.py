"""Opens the stage that a command works on."""

from collections.abc import Iterator
from contextlib import contextmanager

from etl_cli.options import Purpose, StageChoice
from etl_cli.output.terminal import say
from etl_cli.targets.target import Target
from etl_core.errors import LakedropError
from etl_core.state.documents import collecting_unreadable
from etl_core.state.shipped_feeds import WITH_FEEDS, with_shipped_feeds


@contextmanager
def open_target(choice: StageChoice, purpose: Purpose) -> Iterator[Target]:
    with collecting_unreadable() as unreadable:
        try:
            if choice.deployed:
                yield _deployed(choice.deployed, purpose)
            else:
                from etl_cli.targets.local import open_local

                with open_local(choice, purpose) as target:
                    yield target
        finally:
            for message in sorted(unreadable):
                say(f"Skipped: {message}", "yellow", errors=True)


def _deployed(name: str, purpose: Purpose) -> Target:
    from etl_cli.release.deployed_stage import NO_RELEASE, UNKNOWN_RELEASE, find_stage
    from etl_core.gcp.storage import GcsBucket

    deployed = find_stage(name)
    if deployed.stage.release == NO_RELEASE and purpose == "run":
        raise LakedropError(f"Stage {name} has no release, so nothing would load. Run `make deploy STAGE={name}`.")
    processed = GcsBucket(deployed.google.storage(), deployed.stage.processed_bucket)
    if deployed.stage.release == UNKNOWN_RELEASE:
        unknown = f"Cloud Run did not say which release is live on {name}"
        # Without the release's feeds, their objects would be queued for the default feed.
        if purpose != "read" and any(f"{WITH_FEEDS}/" in path for path in processed.names("scripts/")):
            raise LakedropError(f"{unknown}, so its feeds are not known. Run `lakedrop doctor --stage {name}`.")
        say(f"{unknown}, so only the default feed is known.", "yellow", errors=True)
    return Target(with_shipped_feeds(deployed.stage, processed), deployed.google)
