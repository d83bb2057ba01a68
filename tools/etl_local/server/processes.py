"""Child processes that cannot outlive this one."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from etl_core.gcp.clients import ENDPOINT_VARIABLE

# A second process of the group waits on a pipe that only we can write to. However we end, SIGKILL included, the pipe
# closes and it kills the group.
_LIFELINE = 'exec 3<&0 </dev/null; { read -r _ <&3; kill -s KILL 0; } & exec "$@" 3<&-'

# What would point a child at the user's own cloud, emulator or Spark.
_FOREIGN = ("GOOGLE_", "SPARK_", "PYSPARK_", "HADOOP_", "YARN_", "STORAGE_EMULATOR_", "BIGQUERY_EMULATOR_")


def child_environment(endpoint: str) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN)}
    no_proxy = ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy") or os.environ.get("NO_PROXY")]))
    return inherited | {
        ENDPOINT_VARIABLE: endpoint,
        "NO_GCE_CHECK": "true",
        "no_proxy": no_proxy,
        "PYTHONUNBUFFERED": "1",
    }


class Child:
    """Python in a process group of its own, with its output added to a file."""

    def __init__(
        self,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        log: Path,
        *,
        folder: Path | None = None,
        descriptors: Sequence[int] = (),
    ) -> None:
        log.parent.mkdir(parents=True, exist_ok=True)
        self._lock = threading.Lock()
        self._killed = False
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                # -P keeps the working folder's modules from shadowing ours.
                ["/bin/sh", "-c", _LIFELINE, "lakedrop", sys.executable, "-P", *arguments],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=environment,
                cwd=folder,
                pass_fds=descriptors,
                start_new_session=True,
            )
        self.pid = self._process.pid

    def wait(self) -> int:
        """Waits for the process, kills any children that it left, and returns its exit status."""
        status = self._process.wait()
        self.kill()
        return status

    def kill(self) -> None:
        with self._lock:
            # Only once: afterwards the group's id may be someone else's.
            if not self._killed:
                self._killed = True
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.pid, signal.SIGKILL)
        if self._process.stdin:
            self._process.stdin.close()
        self._process.wait()
