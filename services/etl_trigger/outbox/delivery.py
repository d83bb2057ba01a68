"""Emptying the outbox: lineage for each of its receivers, and messages for the topic."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import get_args

from etl_core.config.lineage import Receiver
from etl_core.config.stage import Stage
from etl_core.errors import FormatError, UnavailableError
from etl_core.state.bucket import Stored
from etl_core.state.documents import decode
from etl_core.state.iceberg import table_folder
from etl_core.state.ledger import Ledger
from etl_core.state.outbox import MESSAGES, OUTBOX, Announcement
from etl_loader.schema.store import with_columns
from etl_trigger.outbox.folder import Folder, SendStored
from etl_trigger.outbox.lineage_event import load_event
from etl_trigger.outbox.senders import Connect, Send
from etl_trigger.outbox.topic import Topic


class Delivery:
    def __init__(
        self, stage: Stage, ledger: Ledger, receivers: Mapping[Receiver, Connect], topic: Topic | None = None
    ) -> None:
        """Without `topic`, messages are left as they are."""
        self._stage = stage
        self._ledger = ledger
        self._folders = []
        for receiver in get_args(Receiver):
            # What was announced before the setting changed goes where lineage goes now.
            connect = receivers.get(receiver) or next(iter(receivers.values()), None)
            sender = partial(self._lineage_sender, connect) if connect else None
            self._folders.append(Folder(ledger, f"{OUTBOX}{receiver}/", "lineage", sender))
        if topic:
            self._folders.append(Folder(ledger, MESSAGES, "messages", (lambda: topic.resend) if stage.topic else None))

    def run(self) -> None:
        """Serves the receivers side by side, then raises UnavailableError if anything is still held up."""
        if problems := list(filter(None, self._ledger.state.each(Folder.empty, self._folders))):
            raise UnavailableError(" ".join(problems))

    def _lineage_sender(self, connect: Connect) -> SendStored:
        return partial(self._send_lineage, connect())

    def _send_lineage(self, send: Send, stored: Stored) -> None:
        announcement = decode(Announcement, stored.text, stored.name)
        manifest = self._ledger.manifest(announcement.load)
        if manifest is None:
            return  # A late run has written the announcement again, after it was delivered.
        # Its table may have been dropped since, with the schema. The event then has no columns.
        with suppress(FormatError):
            manifest = with_columns(manifest, self._ledger.state)
        if announcement.error and manifest.staged:
            manifest = manifest.refused(announcement.error)
        load = manifest.load
        folder = table_folder(self._ledger.state, load.feed) if load.destination == "iceberg" else None
        send(load_event(self._stage, announcement, manifest, folder))
