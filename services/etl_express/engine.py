"""The in-process engine, within the memory of a Cloud Run instance."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from etl_express.held_files import HeldFiles
from etl_loader.staging.engine import InProcessEngine
from etl_loader.staging.range_reader import read_range
from etl_loader.staging.tasks import Outcome, Task

# Files of up to this much text spend their time on the upload, so several are read at once. Others are read alone.
_TINY_BYTES = 2**19
_TINY_AT_ONCE = 8
# On Cloud Run a temporary file is memory too, so a part or a file of rejects is uploaded when it has this size.
_PART_BYTES = 32 * 2**20


@dataclass(frozen=True)
class ExpressEngine(InProcessEngine):
    storage: HeldFiles

    def run(self, tasks: list[Task]) -> list[Outcome]:
        tiny = [index for index, task in enumerate(tasks) if self.storage.text_size(task.load.file) <= _TINY_BYTES]
        with ThreadPoolExecutor(_TINY_AT_ONCE) as pool:
            done = dict(zip(tiny, pool.map(lambda index: self._read(tasks[index]), tiny), strict=True))
        return [done.get(index) or self._read(task) for index, task in enumerate(tasks)]

    def _read(self, task: Task) -> Outcome:
        options = replace(task.options, tuning=replace(task.options.tuning, part_bytes=_PART_BYTES))
        return read_range(self.storage, replace(task, options=options))
