"""A release: the script, its package and the user's files, named by a hash of all the code that goes with them."""

import hashlib
import io
import json
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from etl_cli.project.feed_file import Project
from etl_cli.release.images import image_files, image_packages
from etl_cli.release.package_files import locate, read_files
from etl_cli.release.transform_files import arrow_libraries, transform_files
from etl_core.config.feed import FEED_FILE, FeedFile
from etl_core.config.settings import Settings
from etl_core.config.stage import PACKAGE, SCRIPT, default_feed
from etl_core.errors import LakedropError, SettingsError
from etl_core.gcp.clients import unavailable_on_error
from etl_core.state.documents import NEWEST_FORMAT, decode, encode
from etl_core.state.shipped_feeds import SHIPPED_FEEDS, WITH_FEEDS

_INDEX = "release.json"
_JOB_PACKAGES = ("libs/etl_core", "libs/etl_loader", "spark_jobs/etl_spark")


@dataclass(frozen=True)
class Release:
    version: str
    files: dict[str, bytes]
    transform: str | None = None
    # The highest format of stored documents that its code reads.
    reads_format: int = NEWEST_FORMAT

    @property
    def feed_file(self) -> FeedFile:
        shipped = self.files.get(SHIPPED_FEEDS)
        return (
            decode(FeedFile, shipped.decode(), f"{SHIPPED_FEEDS} of release {self.version}") if shipped else FeedFile()
        )


@dataclass(frozen=True)
class _Index:
    sha256: dict[str, str]
    transform: str | None = None
    reads_format: int = 1


def build_release(settings: Settings, source: Path, project: Project | None = None) -> Release:
    """A release of the installed code and the project. `source` holds the default feed's transform and schema file."""
    project = project or Project()
    modules, arrow_transforms = _job_modules(), {}
    files = {SCRIPT: locate("spark_jobs/etl_transform.py").read_bytes()}
    declared = [
        (feed, project.folder, f"{project.folder / FEED_FILE}: feed {feed.name}:") for feed in project.feed_file.feeds
    ]
    for feed, folder, origin in [(default_feed(settings), source, "Setting"), *declared]:
        if feed.transform:
            modules |= transform_files(feed.transform, folder, origin)
            if (lacking := arrow_libraries(feed.transform, folder)) is not None:
                arrow_transforms[feed.transform] = lacking
        if feed.schema_file:
            files[feed.names.schema_file] = _schema_file(folder / feed.schema_file, origin)
    files[PACKAGE] = zipped(modules)
    files[SHIPPED_FEEDS] = encode(replace(project.shipped_feeds, arrow_transforms=arrow_transforms)).encode()
    # The version is also the tag of the images, so all that goes into them counts.
    in_images = {name: data for package in image_packages() for name, data in image_files(package).items()}
    everything = json.dumps([settings.transform, _hashes(files | in_images)], sort_keys=True)
    version = hashlib.sha256(everything.encode()).hexdigest()[:12] + (
        WITH_FEEDS if project.feed_file != FeedFile() else ""
    )
    return Release(version, files, settings.transform)


def upload_release(release: Release, client: Any, bucket_name: str) -> None:
    """Uploads the files that are not there yet. The index goes last, and marks the release as complete."""
    from google.api_core.exceptions import PreconditionFailed

    folder = f"scripts/{release.version}/"
    bucket = client.bucket(bucket_name)
    with unavailable_on_error(f"Uploading to gs://{bucket_name}/{folder}"):
        if bucket.blob(folder + _INDEX).exists():
            return
        index = _Index(_hashes(release.files), release.transform, release.reads_format)
        for name, data in (release.files | {_INDEX: encode(index).encode()}).items():
            with suppress(PreconditionFailed):
                bucket.blob(folder + name).upload_from_string(data, "application/octet-stream", if_generation_match=0)


def fetch_release(client: Any, bucket_name: str, version: str) -> Release | None:
    """Downloads and checks a release. None when the bucket has no complete release of that version."""
    from google.api_core.exceptions import NotFound

    folder = f"gs://{bucket_name}/scripts/{version}/"

    def download(name: str) -> bytes | None:
        with unavailable_on_error(f"Reading {folder}{name}"), suppress(NotFound):
            return bytes(client.bucket(bucket_name).blob(f"scripts/{version}/{name}").download_as_bytes())
        return None

    if (text := download(_INDEX)) is None:
        return None
    index = decode(_Index, text.decode(errors="replace"), folder + _INDEX)
    files = {name: download(name) or b"" for name in index.sha256}
    for name, found in _hashes(files).items():
        if found != index.sha256[name]:
            raise LakedropError(f"{folder}{name} is missing or has been changed. Delete {folder} and deploy it again.")
    return Release(version, files, index.transform, index.reads_format)


def _job_modules() -> dict[str, bytes]:
    files = (file for folder in _JOB_PACKAGES for file in read_files(folder).items())
    return {path.partition("/")[2]: data for path, data in files if path.endswith(".py")}


def _schema_file(path: Path, origin: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise SettingsError(f"{origin} schema_file names {path}, which cannot be read: {error.strerror}.") from error


def zipped(modules: Mapping[str, bytes]) -> bytes:
    """An uncompressed zip with no dates, so that the same code gives the same bytes on any machine."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(modules):
            archive.writestr(zipfile.ZipInfo(name), modules[name])
    return buffer.getvalue()


def _hashes(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
