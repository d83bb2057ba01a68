"""Keeps a transform's input in memory, instead of writing it to the state bucket and reading it back."""

from dataclasses import dataclass, field
from typing import IO

from etl_core.model.loads import SourceFile, StagedObject
from etl_loader.staging.tasks import Storage


@dataclass(frozen=True)
class KeptParts:
    """A Storage that keeps a transform's input in memory, for an engine that reads and transforms in one process."""

    storage: Storage
    _parts: dict[str, bytes] = field(default_factory=dict)

    def read(self, file: SourceFile, start: int, end: int) -> bytes:
        return self.storage.read(file, start, end)

    def write(self, name: str, content: IO[bytes], size: int) -> StagedObject:
        if not name.endswith(".parquet"):
            return self.storage.write(name, content, size)
        self._parts[name] = content.read()
        return StagedObject(name, 0)

    def fetch(self, part: StagedObject) -> bytes:
        return self._parts[part.name]
