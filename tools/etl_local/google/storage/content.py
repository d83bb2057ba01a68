"""Temporary files that hold an upload until it becomes an object."""

import base64
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path

from etl_local.server.json_api import CHUNK_BYTES, ApiError, Json

# MD5 is ten times slower than CRC32C. Larger objects go without it, as Google's composite objects do.
_MD5_UP_TO_BYTES = 32 * 2**20


class Draft:
    """An upload's bytes so far, with their running checksum."""

    def __init__(self, scratch: Path) -> None:
        self.path = scratch / uuid.uuid4().hex
        self.size = 0
        self._crc32c = 0
        self._md5 = hashlib.md5(usedforsecurity=False)

    def append(self, chunks: Iterable[bytes]) -> None:
        import google_crc32c

        with self.path.open("ab") as file:
            for chunk in chunks:
                file.write(chunk)
                self._crc32c = google_crc32c.extend(self._crc32c, chunk)
                self.size += len(chunk)
                if self.size <= _MD5_UP_TO_BYTES:
                    self._md5.update(chunk)

    def append_file(self, path: Path) -> None:
        with path.open("rb", buffering=0) as file:
            self.append(iter(lambda: file.read(CHUNK_BYTES), b""))

    def checksums(self, declared: Json) -> Json:
        """The object's size and checksums. Raises if they differ from those that the uploader declared."""
        digests = {"crc32c": self._crc32c.to_bytes(4, "big")}
        if self.size <= _MD5_UP_TO_BYTES:
            digests["md5Hash"] = self._md5.digest()
        elif declared.get("md5Hash"):
            with self.path.open("rb") as file:
                digests["md5Hash"] = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).digest()
        found = {kind: base64.b64encode(digest).decode() for kind, digest in digests.items()}
        for kind, value in found.items():
            if declared.get(kind) not in (None, value):
                raise ApiError(400, f"Provided {kind} {declared[kind]!r} does not match calculated {kind} {value!r}.")
        return found | {"size": str(self.size)}

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except FileNotFoundError:
        raise
    except OSError:
        shutil.copyfile(source, target)
