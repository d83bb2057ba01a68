"""Files for a catalog that runs on this machine, whose warehouse may be a folder of its disk."""

import glob
import io
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO

from etl_core.errors import UnavailableError
from etl_loader.destinations.iceberg.files import Files, MissingFileError


class DiskFiles:
    """Leaves `gs:` URIs, which staged parts have, to `cloud`."""

    def __init__(self, cloud: Files) -> None:
        self._cloud = cloud

    def read(self, uri: str) -> bytes:
        with self.open(uri) as file:
            return file.read()

    def open(self, uri: str) -> AbstractContextManager[IO[bytes]]:
        return self._cloud.open(uri) if _in_cloud(uri) else _opened(uri, "rb")

    def write(self, uri: str, content: IO[bytes], size: int) -> None:
        if _in_cloud(uri):
            self._cloud.write(uri, content, size)
            return
        content.seek(0)
        with _opened(uri, "wb") as file:
            shutil.copyfileobj(content, file)

    def copy(self, source: str, target: str) -> None:
        with self.open(source) as content:
            self.write(target, content, content.seek(0, io.SEEK_END))

    def under(self, prefix: str) -> list[str]:
        if _in_cloud(prefix):
            return self._cloud.under(prefix)
        start, folder = _path(prefix), prefix.rpartition("/")[0]
        return [f"{folder}/{path.name}" for path in start.parent.glob(f"{glob.escape(start.name)}*")]

    def delete(self, uri: str) -> None:
        if _in_cloud(uri):
            self._cloud.delete(uri)
        else:
            _path(uri).unlink(missing_ok=True)


def _in_cloud(uri: str) -> bool:
    return not uri.startswith(("file:", "/"))


def _path(uri: str) -> Path:
    return Path("/", uri.removeprefix("file:").lstrip("/"))


@contextmanager
def _opened(uri: str, mode: str) -> Iterator[IO[bytes]]:
    path = _path(uri)
    try:
        if mode == "wb":
            path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode) as file:
            yield file
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else UnavailableError
        raise kind(f"{uri} cannot be used: {error}") from error
