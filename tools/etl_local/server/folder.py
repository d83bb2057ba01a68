"""The layout of a local stage's folder, and the lock that gives it one owner."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from etl_core.errors import FormatError, LakedropError

PROJECT = "lakedrop-local"
REGION = "us-central1"

_FORMAT = "1"


class StageBusyError(LakedropError):
    """Another process runs this stage. Attach to `running_endpoint` instead."""


def bucket_folder(folder: Path, bucket: str) -> Path:
    return folder.absolute() / "buckets" / bucket


def trigger_log(folder: Path) -> Path:
    return folder.absolute() / "logs" / "trigger.log"


def express_log(folder: Path) -> Path:
    return folder.absolute() / "logs" / "express.log"


def driver_log(folder: Path, batch_id: str) -> Path:
    return folder.absolute() / "logs" / "batches" / f"{batch_id}.log"


def cloud_folder(folder: Path, part: str) -> Path:
    """The path of a service's private data, which users should not read or edit."""
    return folder.absolute() / "cloud" / part


def check_format(folder: Path) -> None:
    try:
        found = (folder / "format").read_text().strip()
    except FileNotFoundError:
        return
    if found not in ("", _FORMAT):
        raise FormatError(
            f"The local stage in {folder} has format {found[:20]!r}, and this release reads format {_FORMAT}. "
            "Upgrade Lakedrop, or pick another folder with --dir."
        )


def running_endpoint(folder: Path) -> str | None:
    """The URL of the process that owns the folder, or None. The lock ends with the process, so it is never stale."""
    try:
        with (folder / "endpoint").open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return file.read()
    except (FileNotFoundError, NotADirectoryError):
        pass
    return None


@contextmanager
def owning(folder: Path, endpoint: str) -> Iterator[None]:
    """Locks the folder for this process and publishes its endpoint. Raises StageBusyError if it is taken."""
    folder.mkdir(parents=True, exist_ok=True)
    check_format(folder)
    with (folder / "format").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StageBusyError(
                f"Another process is running the local stage in {folder}. Stop it, or pick another folder with --dir."
            ) from None
        if not lock.tell():
            print(_FORMAT, file=lock, flush=True)
        # A second lock, so that a process which only looks for the endpoint never makes the folder seem taken.
        with (folder / "endpoint").open("w") as file:
            print(endpoint, end="", file=file, flush=True)
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
