"""Eventarc: a CloudEvent for each new object, sent until it is acknowledged."""

import json
import threading
from http.client import HTTPException
from queue import SimpleQueue
from typing import Self
from urllib.parse import quote

from etl_local.google.cloud_run import Trigger
from etl_local.google.storage.objects import Objects
from etl_local.server.faults import Faults
from etl_local.server.json_api import Json

_SENDERS = 8
_ACKNOWLEDGED = (200, 201, 202, 204)
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 5


def event_headers(resource: Json) -> dict[str, str]:
    """The headers of the binary CloudEvent whose body is this object's resource."""
    return {
        "Content-Type": "application/json; charset=utf-8",
        "ce-specversion": "1.0",
        "ce-id": resource["generation"],
        "ce-type": "google.cloud.storage.object.v1.finalized",
        "ce-source": f"//storage.googleapis.com/projects/_/buckets/{resource['bucket']}",
        "ce-subject": f"objects/{quote(resource['name'])}",
        "ce-time": resource["updated"],
        "ce-bucket": resource["bucket"],
    }


class Eventarc:
    """Sends events inside a `with` block. Those unacknowledged at its end are sent again at the next start."""

    def __init__(self, objects: Objects, faults: Faults, trigger: Trigger) -> None:
        self._objects = objects
        self._faults = faults
        self._trigger = trigger
        self._queue: SimpleQueue[tuple[Json, float] | None] = SimpleQueue()
        # The threads that are waiting for the trigger's answer.
        self.sending: set[int] = set()
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=self._send, name="eventarc", daemon=True) for _ in range(_SENDERS)]
        self._collector = threading.Thread(target=self._collect, name="eventarc", daemon=True)

    def __enter__(self) -> Self:
        for thread in (self._collector, *self._threads):
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._objects.unchanging():
            self._stop.set()
        self._objects.new_event.set()
        self._collector.join()
        for _thread in self._threads:
            self._queue.put(None)

    def _collect(self) -> None:
        newest = 0
        while not self._stop.is_set():
            for resource in self._objects.events(after=newest):
                newest = int(resource["generation"])
                for _ in range(1 + self._faults.repeat_events):
                    self._queue.put((resource, _FIRST_PAUSE_SECONDS))
            self._objects.new_event.wait()
            self._objects.new_event.clear()

    def _send(self) -> None:
        while (delivery := self._queue.get()) and not self._stop.is_set():
            resource, pause = delivery
            self.sending.add(threading.get_ident())
            try:
                status, _ = self._trigger.post("/", json.dumps(resource).encode(), event_headers(resource))
            except (OSError, HTTPException):
                status = None
            self.sending.remove(threading.get_ident())
            if status not in _ACKNOWLEDGED:
                self._stop.wait(pause)
                self._queue.put((resource, min(2 * pause, _LONGEST_PAUSE_SECONDS)))
                continue
            with self._objects.unchanging():
                if not self._stop.is_set():
                    self._objects.acknowledge(int(resource["generation"]))
