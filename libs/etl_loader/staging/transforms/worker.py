"""The process in which an Arrow transform runs, so that a hang, a crash or a lack of memory ends only that process."""

import faulthandler
import importlib
import os
import resource
import subprocess
import sys
import traceback
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from etl_core.deadline import seconds_left
from etl_core.errors import LakedropError, OutOfTimeError
from etl_loader.staging.transforms.errors import FRAME

# For one chunk. They are the same on every engine, so that a file fails on all or on none.
SECONDS = 30
_MEMORY_BYTES = 2**30
# For the process to start and to answer, on top of SECONDS.
_SPARE_SECONDS = 30
# Threads and Arrow's own allocator reserve memory that they do not use, which would count against the limit.
_VARIABLES = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "TZ": "UTC"}


@dataclass(frozen=True)
class Failure:
    """Why a transform gave no table."""

    what: str
    # The error's type, or other words that quote no row.
    kind: str
    message: str = ""
    trace: str = ""
    is_transient: bool = False
    lacks_memory: bool = False


class Worker:
    """Calls transforms in a child process, which is started when one is needed and replaced after a failure."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._child: _Child | None = None

    def call(self, transform: str, rows: pa.Table) -> pa.Table | Failure:
        if seconds_left() < SECONDS:
            raise OutOfTimeError("The request has too little time left for the transform.")
        used, self._child = self._child, None
        child = used if used and used.process.poll() is None else _Child(self._package)
        result = child.call(transform, rows)
        if not isinstance(result, Failure):
            self._child = child
            return result
        child.stop()
        if result.is_transient:
            raise LakedropError(f"The transform {transform} was stopped by {result.kind}.")
        # What earlier calls left in memory may have been another feed's.
        return self.call(transform, rows) if result.lacks_memory and child is used else result


_idle: dict[str, list[Worker]] = defaultdict(list)


@contextmanager
def worker_for(package: str) -> Iterator[Worker]:
    """A worker that finds modules in the zip `package`, if any, and where we do. It is kept, as it is slow to start."""
    try:
        worker = _idle[package].pop()
    except IndexError:
        worker = Worker(package)
    try:
        yield worker
    finally:
        _idle[package].append(worker)


class _Child:
    def __init__(self, package: str) -> None:
        folder = TemporaryDirectory(ignore_cleanup_errors=True)
        self._stack_file = Path(folder.name, "stack")
        self._pipe, theirs = Pipe()
        path = os.pathsep.join(filter(None, [package, *sys.path]))
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", f"from {__name__} import serve; serve({theirs.fileno()})"],
                stdin=subprocess.DEVNULL,
                # What it prints must not mix with a command's JSON.
                stdout=2,
                env=os.environ | _VARIABLES | {"PYTHONPATH": path, "TMPDIR": folder.name},
                pass_fds=[theirs.fileno()],
            )
        self.stop = weakref.finalize(self, _stop, self.process, self._pipe, folder)

    def call(self, transform: str, rows: pa.Table) -> pa.Table | Failure:
        with suppress(EOFError, ConnectionError):
            self._pipe.send((transform, SECONDS, self._stack_file))
            self._pipe.send_bytes(_as_bytes(rows))
            if self._pipe.poll(SECONDS + _SPARE_SECONDS):
                return self._pipe.recv() or pa.ipc.open_stream(self._pipe.recv_bytes()).read_all()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(1)
        return self._last_words()

    def _last_words(self) -> Failure:
        status = self.process.returncode
        if status == -9 or not self._stack_file.exists():
            return Failure("failed", f"the loss of its process, with status {status}", is_transient=True)
        stack = self._stack_file.read_text(errors="replace")
        # faulthandler lists the innermost frame first.
        trace = "".join(f'  File "{path}", line {line}\n' for path, line in reversed(FRAME.findall(stack)))
        if status is None or stack.startswith("Timeout"):
            return Failure("was stopped", f"it took over {SECONDS} seconds for one chunk of rows", trace=trace)
        return Failure("failed", f"its process ended with status {status}", trace=trace)


def _stop(process: "subprocess.Popen[bytes]", pipe: Connection, folder: "TemporaryDirectory[str]") -> None:
    process.kill()
    process.wait()
    pipe.close()
    folder.cleanup()


def serve(descriptor: int) -> None:
    """The child's side. It answers each chunk with a Failure, or with None and a table, until its parent goes."""
    # Only Linux counts mapped memory.
    if sys.platform == "linux":
        with suppress(ValueError):  # The parent's limit is lower.
            resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    with Connection(descriptor) as pipe, suppress(EOFError, ConnectionError):
        while True:
            transform, seconds, stack_file = pipe.recv()
            rows = pa.ipc.open_stream(pipe.recv_bytes()).read_all()
            with stack_file.open("w") as stack:
                # Unlike a signal's handler, these also work while the transform is inside compiled code.
                faulthandler.enable(stack)
                faulthandler.dump_traceback_later(seconds, exit=True, file=stack)
                result = _applied(transform, rows)
                faulthandler.cancel_dump_traceback_later()
            if isinstance(result, Failure):
                pipe.send(result)
                return
            pipe.send(None)
            pipe.send_bytes(result)
            del rows, result


def _applied(transform: str, rows: pa.Table) -> "pa.Buffer | Failure":
    module, _, name = transform.partition(":")
    what = "cannot be imported"
    try:
        function = getattr(importlib.import_module(module), name)
        what = "failed"
        if not isinstance(result := function(rows), pa.Table):
            return Failure(what, f"it returned {type(result).__name__}, and must return a pyarrow.Table")
        return _as_bytes(result)
    except BaseException as error:
        # Frees what the transform holds, since there may be no memory left to describe the error with.
        traceback.clear_frames(error.__traceback__)
        trace, kind = "".join(traceback.format_exception(error)), type(error).__name__
        if isinstance(error, MemoryError):
            return Failure("was stopped", "it needs over 1 GiB of memory", trace=trace, lacks_memory=True)
        return Failure(what, kind, str(error).strip(), trace, isinstance(error, ConnectionError | TimeoutError))


def _as_bytes(table: pa.Table) -> pa.Buffer:
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    return stream.getvalue()
