"""The messages of the stage's Pub/Sub topic, whose keys docs/operating/signals.md lists, and their publishing.

Until a load's message has been taken, its ticket stays in the queue or the message waits in the outbox. Trying the
topic first spares a write for each load, and spares subscribers the wait for a sweep.
"""

import base64
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from datetime import datetime, timedelta
from functools import cache

from google.api_core.exceptions import from_http_response

from etl_core.config.stage import Stage
from etl_core.deadline import call_timeout
from etl_core.errors import LakedropError, UnavailableError
from etl_core.gcp.clients import Google, unavailable_on_error
from etl_core.model.history import Entry
from etl_core.state.bucket import Stored
from etl_core.state.documents import decode, encode
from etl_core.state.ledger import Ledger
from etl_core.state.outbox import EndedTask, Endings
from etl_core.state.partitions import Partitions, partitions_of
from etl_trigger.outbox.lineage_event import Json
from etl_trigger.outbox.senders import RefusedEventError

# Raises RefusedEventError or UnavailableError.
Publish = Callable[[Sequence[Json]], None]

_LOADS_IN_A_REQUEST = 500
# Pub/Sub takes 10 MB.
_REQUEST_BYTES = 8 * 10**6
# Other files may be waiting for the caller, so a topic that is down costs it one short try in this time.
_PAUSE = timedelta(minutes=1)
_TIMEOUT_SECONDS = 3
# With these, a message stays below 1 MB.
_MOST_LISTED = 1000
_LONGEST_TEXT = 2000
_LONGEST_COLUMN = 600
# A value may have 1,024 bytes, which is also the limit of an object's name.
_ATTRIBUTES = ("id", "kind", "stage", "feed", "file", "state")


class Topic:
    def __init__(self, stage: Stage, ledger: Ledger, publish: Publish) -> None:
        self._stage = stage
        self._ledger = ledger
        self._publish = publish
        self._paused_until: datetime | None = None

    def announce(self, last_entries: Sequence[Entry]) -> None:
        """Publishes a message for each ended load, or else leaves it in the outbox."""
        starts = range(0, len(last_entries) if self._stage.topic else 0, _LOADS_IN_A_REQUEST)
        pages = [Endings(tuple(last_entries[start : start + _LOADS_IN_A_REQUEST])) for start in starts]
        self._ledger.state.each(self._send_or_keep, pages)

    def resend(self, stored: Stored) -> None:
        self._send(decode(Endings, stored.text, stored.name))

    def _send_or_keep(self, endings: Endings) -> None:
        clock = self._ledger.clock
        if not (self._paused_until and clock.now() < self._paused_until):
            try:
                self._send(endings)
                return
            except LakedropError:
                # The sweep meets the same fault, if it lasts, and reports it.
                self._paused_until = clock.now() + _PAUSE
        self._ledger.state.write(endings.name, encode(endings))

    def _send(self, endings: Endings) -> None:
        # The first goes ahead, so that a commit which they share is read once.
        partitions = list(map(self._changed_partitions, endings.loads[:1]))
        partitions += self._ledger.state.each(self._changed_partitions, endings.loads[1:])
        loads = [load_message(self._stage, *pair) for pair in zip(endings.loads, partitions, strict=True)]
        self._publish(loads + [task_message(self._stage, task) for task in endings.tasks])

    def _changed_partitions(self, last: Entry) -> list[Partitions]:
        if not last.adds_rows:
            return []
        manifest = self._ledger.manifest(last.load) if last.supersedes else None
        loads = [*([last.load] if last.counts.rows else []), *(manifest.supersedes if manifest else ())]
        return [partitions_of(load, self._ledger.state) for load in loads]


def publisher(stage: Stage, google: Google) -> Publish:
    """Returns a function that publishes by REST. Pub/Sub's client would add gRPC and threads of its own."""
    session, url = cache(google.session), google.url("pubsub", f"v1/{stage.topic}:publish")

    def publish(messages: Sequence[Json]) -> None:
        body = {"messages": [{"data": _data(message), "attributes": attributes(message)} for message in messages]}
        if len(messages) > 1 and len(json.dumps(body)) > _REQUEST_BYTES:
            publish(messages[: len(messages) // 2])
            publish(messages[len(messages) // 2 :])
            return
        with unavailable_on_error(f"Publishing to {stage.topic}"):
            response = session().post(url, json=body, timeout=min(_TIMEOUT_SECONDS, call_timeout()))
        if response.ok:
            return
        answer = f"Pub/Sub answered {from_http_response(response)}"
        if response.status_code == 400:
            raise RefusedEventError(answer)
        if response.status_code in (403, 404):
            answer += " Apply the stage's Terraform, which makes the topic and lets the trigger publish to it."
        raise UnavailableError(answer)

    return publish


def _data(message: Json) -> str:
    return base64.b64encode(json.dumps(message).encode()).decode()


def load_message(stage: Stage, last: Entry, partitions: Sequence[Partitions]) -> Json:
    """The message for an ended load. `partitions` are those of the rows that it added or replaced."""
    load = last.load
    days = sorted({day for some in partitions for day in some.days}, key=lambda day: day or "")
    return {
        "id": load.id,
        "kind": "load",
        "stage": stage.prefix,
        "feed": load.feed,
        "destination": load.destination,
        "file": load.file.name,
        "generation": str(load.file.generation),
        "state": last.state,
        "changed": bool(partitions),
        "counts": asdict(last.counts),
        "partition_column": partitions[0].column if partitions else None,
        "partitions": days if len(days) <= _MOST_LISTED else None,
        "new_columns": [column[:_LONGEST_COLUMN] for column in last.new_columns],
        "widened_columns": [
            {"column": column[:_LONGEST_COLUMN], "from": was, "to": becomes}
            for column, (was, becomes) in last.widened_columns.items()
        ],
        "replaces": list(last.supersedes[:_MOST_LISTED]),
        "already_loaded": last.already_loaded,
        "duplicate_of": last.duplicate_of,
        "superseded_by": last.superseded_by,
        "unloaded_by": last.unloaded_by,
        "error": last.reason and last.reason[:_LONGEST_TEXT],
        "landed_at": _time(load.file.landed_at),
        "finished_at": _time(last.at),
    }


def task_message(stage: Stage, task: EndedTask) -> Json:
    outcome = task.outcome
    changes = outcome.files if task.kind == "refresh" else outcome.rows
    return {
        "id": task.id,
        "kind": task.kind,
        "stage": stage.prefix,
        "feed": task.feeds[0] if len(task.feeds) == 1 else None,
        "feeds": list(task.feeds),
        "file": task.files[0] if len(task.files) == 1 else None,
        "files": list(task.files),
        "state": outcome.state,
        "changed": outcome.state == "done" and (task.kind == "rebuild" or changes > 0),
        "counts": {"files": outcome.files, "rows": outcome.rows},
        "partitions": None,
        "new_columns": [],
        "widened_columns": [],
        "error": outcome.message[:_LONGEST_TEXT] if outcome.state == "failed" else None,
        "finished_at": _time(task.at),
    }


def attributes(message: Json) -> dict[str, str]:
    """The message's attributes, as text. A subscription's filter sees only these."""
    flags = {name: "true" if message[name] else "false" for name in ("changed", "new_columns", "widened_columns")}
    return {name: message[name] for name in _ATTRIBUTES if message.get(name)} | flags


def _time(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds")
