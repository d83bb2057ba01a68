"""The raw files and staged parts of a load, in a form that Spark can send to executors."""

from dataclasses import dataclass
from functools import cache
from typing import IO

from etl_core.gcp.clients import Google
from etl_core.gcp.storage import GcsBucket, MissingFileError
from etl_core.model.loads import SourceFile, StagedObject
from etl_loader.errors import BadFileError

# One for a process, since Spark keeps its Python workers from task to task.
_client = cache(Google.storage)


@dataclass(frozen=True)
class CloudStorage:
    google: Google
    state_bucket: str

    def read(self, file: SourceFile, start: int, end: int) -> bytes:
        generation = file.copy_generation or file.generation
        try:
            return self.bucket(file.bucket).download_range(file.name, generation, start, end)
        except MissingFileError:
            raise BadFileError(
                f"Generation {file.generation} is gone: it was deleted or overwritten before it could be read, "
                "and the bucket kept no old version. Upload the file again if its rows are needed."
            ) from None

    def write(self, name: str, content: IO[bytes], size: int) -> StagedObject:
        return StagedObject(name, self.bucket(self.state_bucket).upload(name, content, size))

    def fetch(self, staged: StagedObject) -> bytes:
        return self.bucket(self.state_bucket).download(staged.name, staged.generation)

    def bucket(self, name: str) -> GcsBucket:
        return GcsBucket(_client(self.google), name)
