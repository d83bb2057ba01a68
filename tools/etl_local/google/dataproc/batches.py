"""The state of each batch: queued, running, ended, or run again after a restart."""

import threading
from collections.abc import Callable
from pathlib import Path

from etl_local.google.dataproc.launch import Run, output_uri, remove_abandoned_work, staging_bucket
from etl_local.google.dataproc.limits import FINAL, shortfall
from etl_local.google.storage.objects import Objects
from etl_local.server.database import Records
from etl_local.server.faults import Faults
from etl_local.server.folder import Disk
from etl_local.server.json_api import ApiError, Json, timestamp

# Kept apart, so that listing what is alive does not read the history.
_ALIVE, _ENDED = "unfinished-batch", "finished-batch"


class Batches:
    def __init__(
        self, folder: Path, records: Records, objects: Objects, faults: Faults, disk: Disk, endpoint: str
    ) -> None:
        self._disk = disk
        self._records = records
        self._objects = objects
        self._faults = faults
        self._new_run: Callable[[Json], Run] = lambda batch: Run(batch, folder, objects, faults, endpoint)
        self._runs: dict[str, Run] = {}
        self._threads: list[threading.Thread] = []
        self.on_end: Callable[[], None] = lambda: None
        # The most that were unfinished at once since the cloud was opened.
        self.peak = 0
        remove_abandoned_work(folder)

    def find(self, batch_id: str) -> Json | None:
        with self._records.lock:
            return self._records.get(_ALIVE, batch_id) or self._records.get(_ENDED, batch_id)

    def alive(self) -> list[str]:
        """The ids of the unfinished batches, oldest first."""
        batches = sorted(self.resources(only_unfinished=True), key=lambda batch: batch["createTime"])
        return [batch["name"].rpartition("/")[2] for batch in batches]

    def resources(self, *, only_unfinished: bool = False) -> list[Json]:
        with self._records.lock:
            return self._records.all(_ALIVE) + ([] if only_unfinished else self._records.all(_ENDED))

    def add(self, batch_id: str, batch: Json) -> None:
        if bucket := staging_bucket(batch):
            self._objects.bucket(bucket)
        with self._records.lock:
            no_room = shortfall(batch, self._records.all(_ALIVE), self._faults.quotas)
            self._records.put(_ALIVE, batch_id, batch | {"state": "PENDING", "stateTime": batch["createTime"]})
            self.peak = max(self.peak, len(self._records.all(_ALIVE)))
            if not no_room and not self._faults.hold_batches:
                self.release(batch_id)
        if no_room:
            self.end(batch_id, "FAILED", no_room)

    def release(self, batch_id: str) -> None:
        """Starts an unfinished batch that is not running."""
        with self._records.lock:
            batch = self._records.get(_ALIVE, batch_id)
            if batch is None or batch_id in self._runs:
                return
            batch["runtimeInfo"] = {"outputUri": output_uri(batch)}
            self._records.put(_ALIVE, batch_id, _moved(batch, "RUNNING", ""))
            run = self._runs[batch_id] = self._new_run(batch)
            thread = threading.Thread(target=self._watch, args=(batch_id, run), name=batch_id, daemon=True)
            self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
            thread.start()

    def end(self, batch_id: str, state: str = "SUCCEEDED", message: str = "", *, kill: bool = True) -> None:
        """Moves an unfinished batch to any state. With `kill=False` its process runs on, as a zombie job's does."""
        with self._records.transaction():
            batch = self._records.get(_ALIVE, batch_id)
            if batch is None:
                raise ApiError(400, f"Batch {batch_id} is not running.", status="FAILED_PRECONDITION")
            if kill:
                self.kill(batch_id)
            self._records.delete(_ALIVE, batch_id)
            self._records.put(_ENDED if state in FINAL else _ALIVE, batch_id, _moved(batch, state, message))
        self.on_end()

    def kill(self, batch_id: str) -> None:
        """Sends SIGKILL to the batch's processes, so that it fails."""
        if run := self._runs.get(batch_id):
            run.kill()

    def vanish(self, batch_id: str) -> None:
        """Kills the batch and deletes every record of it."""
        with self._records.transaction():
            self.kill(batch_id)
            self._runs.pop(batch_id, None)
            for kind in (_ALIVE, _ENDED):
                self._records.delete(kind, batch_id)

    def resume(self) -> None:
        """Runs the batches that were unfinished when the stage stopped. The job is safe to repeat."""
        if not self._faults.hold_batches:
            for batch_id in self.alive():
                self.release(batch_id)

    def suspend(self) -> None:
        """Kills the running batches, and leaves them unfinished for `resume`."""
        with self._records.lock:
            runs, self._runs = self._runs, {}
        for run in runs.values():
            run.kill()
        for thread in self._threads:
            thread.join()

    def _watch(self, batch_id: str, run: Run) -> None:
        failure: str | None = "The local stage failed while it ran the batch."
        try:
            failure = run.complete()
        except Exception as error:
            if not self._disk.explains(error):
                raise
        finally:
            with self._records.lock:
                if self._runs.get(batch_id) is run:
                    del self._runs[batch_id]
                    # On a full disk it stays unfinished, for `resume`.
                    if self._records.get(_ALIVE, batch_id) and not self._disk.explains(failure):
                        self.end(batch_id, "FAILED" if failure else "SUCCEEDED", failure or "")


def _moved(batch: Json, state: str, message: str) -> Json:
    history = [*batch.get("stateHistory", []), {"state": batch["state"], "stateStartTime": batch["stateTime"]}]
    return batch | {"state": state, "stateMessage": message, "stateTime": timestamp(), "stateHistory": history}
