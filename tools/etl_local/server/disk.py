"""Detects a full disk. The local stage then stops writing, as in a crash, and the next start finishes the work."""

import errno
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from etl_core.errors import LakedropError

# As text, which is all that Arrow, DuckDB, SQLite and a batch's log give.
_NO_ROOM = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "database or disk is full")
# The trigger cannot report that it has no room for its log, so the space itself is watched too.
_LEAST_FREE_BYTES = 2**18


def is_no_room(error: BaseException | str | None) -> bool:
    return any(text in str(error) for text in _NO_ROOM)


class Disk:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._full = False

    @property
    def full(self) -> bool:
        """Whether the disk has been full at any time. A failed write frees its space, but would only fail again."""
        # Batches work in the temporary folder.
        for folder in filter(Path.is_dir, (self._folder, Path(tempfile.gettempdir()))):
            usage = shutil.disk_usage(folder)
            self._full |= usage.total > 0 and usage.free < _LEAST_FREE_BYTES
        return self._full

    def explains(self, error: BaseException | str | None) -> bool:
        """Whether a full disk is the cause of this error."""
        self._full |= is_no_room(error)
        return self.full

    def check(self) -> None:
        if self.full:
            raise LakedropError(
                f"The disk is full: that of {self._folder}, or of the temporary folder. Nothing is lost. "
                "Free some space and run the command again."
            )

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Replaces any error that a full disk causes, in any thread, with the message of `check`."""
        usual = threading.excepthook
        threading.excepthook = lambda failure: None if self.explains(failure.exc_value) else usual(failure)
        try:
            yield
        except Exception as error:
            if self.explains(error):
                self.check()
            raise
        finally:
            threading.excepthook = usual
