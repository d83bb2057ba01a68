"""The steps that make a release live on a stage, in the order that keeps a trigger with its own script."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from etl_cli.release.bundle import Release, fetch_release, upload_release
from etl_cli.release.deployed_stage import (
    EXPRESS_IMAGE,
    LINEAGE_IMAGE,
    REQUEST_TIMEOUT,
    TRIGGER_IMAGE,
    Deployed,
    raise_ack_deadline,
)
from etl_cli.release.images import build_image, copy_image
from etl_core.config.settings import Settings
from etl_core.config.stage import default_feed
from etl_core.errors import LakedropError, UnavailableError
from etl_core.gcp.clients import unavailable_on_error
from etl_core.state.documents import highest_format

_RELEASES_LISTED = 10


@dataclass(frozen=True)
class Step:
    description: str
    take: Callable[[], None]
    # The release is live without it, so its failure is a warning.
    optional: bool = False


def steps(target: Deployed, release: Release, origin: Deployed | None) -> Iterator[Step]:
    """`origin` is the stage that has the release already: the target itself in a rollback, and None for a new one."""
    image = target.image(TRIGGER_IMAGE, release.version)
    if origin != target:
        # The images go first, so a release whose scripts are whole can be rolled back to without Docker.
        yield _image_step(target, TRIGGER_IMAGE, release.version, origin)
        yield _image_step(target, EXPRESS_IMAGE, release.version, origin)
        folder = f"gs://{target.stage.processed_bucket}/scripts/{release.version}/"
        yield Step(f"Upload the scripts to {folder}", partial(_upload, target, release))
    if target.express:
        # Until the trigger follows, its calls are refused and their files wait.
        express_image = target.image(EXPRESS_IMAGE, release.version)
        yield Step(
            f"Move {target.stage.express_service} to {express_image}", partial(target.express.move_to, express_image)
        )
    yield Step(f"Move {target.stage.trigger_service} to {image}", partial(target.trigger.move_to, image))
    yield Step(f"Raise the ack deadline past {REQUEST_TIMEOUT} s", partial(raise_ack_deadline, target), optional=True)

    # Not in a rollback: an older lineage service may not know the database that a newer one has migrated.
    if target.lineage_parts and origin != target and (origin is None or origin.lineage_parts):
        image = target.image(LINEAGE_IMAGE, release.version)
        yield _image_step(target, LINEAGE_IMAGE, release.version, origin)
        for part in target.lineage_parts:
            yield Step(f"Move {part.name.rpartition('/')[2]} to {image}", partial(part.move_to, image))


def live_version(deployed: Deployed) -> str:
    """The release that a stage is serving, and so has proved fit to start."""
    rollout = deployed.trigger.rollout()
    version = deployed.release_in(rollout.image)
    if not version:
        raise LakedropError(f"Stage {deployed.name} has no release yet. Run `make deploy STAGE={deployed.name}`.")
    if not rollout.ready:
        reason = rollout.failure or "it is still starting"
        raise LakedropError(f"Release {version} is not live on {deployed.name}: {reason}")
    return version


def stored_release(deployed: Deployed, version: str) -> Release:
    client, bucket = deployed.google.storage(), deployed.stage.processed_bucket
    if re.fullmatch("[a-z0-9-]+", version) and (release := fetch_release(client, bucket, version)):
        return release
    with unavailable_on_error(f"Listing gs://{bucket}/scripts/"):
        marks = [blob for blob in client.list_blobs(bucket, prefix="scripts/") if blob.name.endswith("/release.json")]
    newest = sorted(marks, key=lambda blob: blob.time_created, reverse=True)[:_RELEASES_LISTED]
    known = ", ".join(f"{blob.name.split('/')[1]} ({blob.time_created:%Y-%m-%d %H:%M} UTC)" for blob in newest)
    raise LakedropError(f"Stage {deployed.name} has no release {version!r}. Its newest are: {known or 'none'}.")


def mismatch(release: Release, settings: Settings) -> str | None:
    """Why the default feed's files would fail with this release under these settings, or None."""
    if settings.transform and settings.transform != release.transform:
        carried = f"the transform {release.transform}" if release.transform else "no transform"
        return f"The stage's transform is {settings.transform}, and release {release.version} carries {carried}."
    if settings.schema_file and default_feed(settings).names.schema_file not in release.files:
        return f"The stage has a schema_file, and release {release.version} carries none."
    return None


def check_formats(target: Deployed, release: Release) -> None:
    """Refuses a release that could not read what the stage has stored."""
    from etl_core.gcp.storage import GcsBucket

    try:
        held = highest_format(GcsBucket(target.google.storage(), target.stage.state_bucket))
    except UnavailableError as error:
        raise LakedropError(
            f"Cannot tell whether release {release.version} reads what the stage has stored. {error} "
            f"If a grant is missing, `make apply STAGE={target.name}` adds it."
        ) from error
    if held > release.reads_format:
        raise LakedropError(
            f"Stage {target.name} holds documents of format {held}, and release {release.version} reads only up to "
            f"format {release.reads_format}. Nothing was changed. Choose a newer release."
        )


def _image_step(target: Deployed, name: str, version: str, origin: Deployed | None) -> Step:
    image = target.image(name, version)
    if origin:
        original = origin.image(name, version)
        return Step(f"Copy {original} to {image}", partial(copy_image, original, image))
    return Step(f"Build and push {image}", partial(build_image, image, name.replace("-", "_"), version))


def _upload(target: Deployed, release: Release) -> None:
    upload_release(release, target.google.storage(), target.stage.processed_bucket)
    # An upload never overwrites, so what is there may be older than this one, and damaged.
    if stored_release(target, release.version) != release:
        folder = f"gs://{target.stage.processed_bucket}/scripts/{release.version}/"
        raise LakedropError(f"{folder} holds code that differs from this release. Delete that folder and deploy again.")
