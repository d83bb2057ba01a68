"""`python -m benchmarks.shapes.reader SHAPE FILE OUTPUT` prints the loader's CPU seconds and rows."""

import shutil
import sys
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

import pyarrow.parquet as pq

import etl_loader.staging.range_reader  # noqa: F401 - the engine would import it while it is timed
from benchmarks.shapes.files import SHAPES, Shape
from etl_core.config.feed import Feed
from etl_core.model.loads import Failed, Load, SourceFile, StagedObject
from etl_loader.reading.source import Source
from etl_loader.schema.columns import Schema
from etl_loader.schema.declarations import declare
from etl_loader.staging.driver import Reading
from etl_loader.staging.engine import InProcessEngine
from etl_loader.staging.tasks import ReadOptions
from etl_transform import read_to_staging


class _Table:
    """The loader's storage on the local disk, and its schema in memory."""

    def __init__(self, shape: Shape, output: Path) -> None:
        self._options = ReadOptions(Feed(**shape.settings), declare(shape.declared), "run", hash_key=b"k" * 32)
        self._output = output
        self._schema = Schema()

    def load(self, path: Path) -> tuple[StagedObject, ...]:
        load = Load(SourceFile("raw", str(path), 1, path.stat().st_size, datetime.now(UTC)), "parquet")
        result = read_to_staging(Reading([load], self._options, self, InProcessEngine(self)))[load.id]
        if isinstance(result, Failed):
            raise RuntimeError(result.error)
        return result.parts

    def latest(self) -> Schema:
        return self._schema

    def save_successor(self, grown: Schema) -> bool:
        self._schema = replace(grown, version=grown.version + 1)
        return True

    def read(self, file: SourceFile, start: int, end: int) -> bytes:
        return Source.of_file(Path(file.name)).read(start, end)

    def write(self, name: str, content: IO[bytes], size: int) -> StagedObject:
        with (path := self._output / Path(name).name).open("wb") as file:
            shutil.copyfileobj(content, file)
        return StagedObject(str(path), 1)


def measure(shape: Shape, file: Path, output: Path) -> tuple[float, int]:
    table = _Table(shape, output)
    if shape.earlier:
        (earlier := output / "earlier.json").write_text(shape.earlier)
        table.load(earlier)
    started = time.process_time()
    parts = table.load(file)
    return time.process_time() - started, sum(pq.read_metadata(part.name).num_rows for part in parts)


if __name__ == "__main__":
    print(*measure(SHAPES[sys.argv[1]], Path(sys.argv[2]), Path(sys.argv[3])))
