"""Shows each bucket's live objects as a plain folder.

A change is marked in the transaction that makes it and unmarked once the folder shows it, so a crash in between is
made good at the next start. Files of an editable bucket are copies, which people may overwrite; the rest are hard
links.
"""

import os
import shutil
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from etl_local.google.storage.content import link_or_copy
from etl_local.server.database import Database
from etl_local.server.folder import bucket_folder

MIRROR_TABLES = """
CREATE TABLE IF NOT EXISTS behind (bucket, name, PRIMARY KEY (bucket, name));
CREATE TABLE IF NOT EXISTS shown (bucket, name, fingerprint, content, PRIMARY KEY (bucket, name, fingerprint))
"""


def fingerprint(path: Path | os.DirEntry[str]) -> str | None:
    """The file's inode, size and modification time as text, or None if it is missing."""
    try:
        status = path.stat()
    except OSError:
        return None
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"


class Mirror:
    def __init__(
        self, folder: Path, database: Database, scratch: Path, live_content: Callable[[str, str], Path | None]
    ) -> None:
        self._folder = folder.resolve()
        self._database = database
        self._scratch = scratch
        self._live_content = live_content
        self._copiers: list[threading.Thread] = []

    def root(self, bucket: str) -> Path:
        return bucket_folder(self._folder, bucket)

    def mark(self, bucket: str, name: str) -> None:
        """Records that the folder does not yet show this object's latest change."""
        self._database.run("INSERT OR IGNORE INTO behind VALUES (?, ?)", bucket, name)

    def behind(self) -> list[tuple[str, str]]:
        return self._database.run("SELECT bucket, name FROM behind")

    def shown(self, bucket: str) -> set[tuple[str, str]]:
        """The name and fingerprint of each file in an editable bucket's folder that is a copy of an object."""
        return set(self._database.run("SELECT name, fingerprint FROM shown WHERE bucket = ?", bucket))

    def shows(self, bucket: str, name: str) -> dict[str | None, str]:
        """For each recorded fingerprint of this file, the generation that it is a copy of."""
        statement = "SELECT fingerprint, content FROM shown WHERE bucket = ? AND name = ?"
        return dict(self._database.run(statement, bucket, name))

    def claim(self, bucket: str, name: str, mark: str | None, content: Path) -> None:
        """Records that the file with the fingerprint `mark` is a copy of that content."""
        self._database.run("INSERT OR REPLACE INTO shown VALUES (?, ?, ?, ?)", bucket, name, mark, content.name)

    def update(self, bucket: str, name: str, *, editable: bool, in_background: bool = False) -> None:
        if in_background:
            copier = threading.Thread(target=lambda: self.update(bucket, name, editable=editable), daemon=True)
            self._copiers.append(copier)
            copier.start()
            return
        path = self._path(bucket, name)
        if path and editable:
            self._update_copy(bucket, name, path)
            return
        with self._database.lock:
            if path:
                self._update_link(bucket, name, path)
            self._unmark(bucket, name)

    def wait(self) -> None:
        while self._copiers:
            self._copiers.pop().join()

    def _update_link(self, bucket: str, name: str, path: Path) -> None:
        if content := self._live_content(bucket, name):
            # A new name needs no link on the side, since there is no file to replace in one step.
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                os.link(content, path)
                return
            link = self._scratch / uuid.uuid4().hex
            link_or_copy(content, link)
            _place(link, path)
            return
        with suppress(OSError):
            path.unlink()
            for parent in path.parents[: name.count("/")]:
                parent.rmdir()

    def _update_copy(self, bucket: str, name: str, path: Path) -> None:
        content = self._live_content(bucket, name)
        copy = self._scratch / uuid.uuid4().hex
        if content and self.shows(bucket, name).get(fingerprint(path)) != content.name:
            # Outside the lock, since it can take seconds.
            with suppress(FileNotFoundError):
                shutil.copyfile(content, copy)
        with self._database.lock:
            # Otherwise a later change has come, and its own update follows.
            if content == self._live_content(bucket, name):
                # A file that is not ours was put there by hand and is not an object yet.
                ours = fingerprint(path) in self.shows(bucket, name)
                if content and copy.exists() and (ours or not path.exists()):
                    self.claim(bucket, name, fingerprint(copy), content)
                    _place(copy, path)
                elif ours and not content:
                    path.unlink()
                forget = "DELETE FROM shown WHERE bucket = ? AND name = ? AND fingerprint IS NOT ?"
                self._database.run(forget, bucket, name, fingerprint(path))
                self._unmark(bucket, name)
        copy.unlink(missing_ok=True)

    def _unmark(self, bucket: str, name: str) -> None:
        self._database.run("DELETE FROM behind WHERE bucket = ? AND name = ?", bucket, name)

    def _path(self, bucket: str, name: str) -> Path | None:
        """The object's path in the folder. None if no file can have its name, or a symbolic link is on the way."""
        parts = name.split("/")
        if any(part in ("", ".", "..") or "\0" in part or len(part.encode()) > 255 for part in parts):
            return None
        # As text, since this runs at every write and Path is slow.
        path = str(self.root(bucket))
        for part in parts[:-1]:
            if os.path.islink(path := f"{path}/{part}"):  # noqa: PTH114
                return None
        return Path(f"{path}/{parts[-1]}")


def _place(file: Path, path: Path) -> None:
    # With both `a` and `a/b` in a bucket, the folder shows whichever came first.
    with suppress(FileExistsError, NotADirectoryError, IsADirectoryError):
        path.parent.mkdir(parents=True, exist_ok=True)
        file.replace(path)
    file.unlink(missing_ok=True)
