"""A feed's erasures in the state bucket: the changes to its list, and their records."""

from dataclasses import dataclass

from etl_core import objects
from etl_core.model.erasures import Erasure, ErasureRecord
from etl_core.state.bucket import Bucket
from etl_core.state.documents import decode, encode


@dataclass(frozen=True)
class Erasures:
    state: Bucket
    feed: str

    def add(self, task_id: str, erasure: Erasure) -> None:
        self.state.write(objects.ERASURE.name(self.feed, task_id), encode(erasure))

    def changes(self) -> dict[str, Erasure]:
        """The feed's erasures by task id, oldest first.

        A damaged one raises, since a load without it would bring erased rows back.
        """
        prefix = objects.ERASURE.prefix(self.feed)
        stored = sorted(self.state.documents(prefix), key=lambda one: one.written_at)
        return {one.name[len(prefix) : -len(".json")]: decode(Erasure, one.text, one.name) for one in stored}

    def save_findings(self, found: ErasureRecord) -> None:
        """Stores what the search found, unless an earlier run has. So a retry reports the first run's counts."""
        self.state.write(objects.FINDINGS.name(found.id), encode(found))

    def findings(self, task_id: str) -> ErasureRecord | None:
        stored = self.state.read(objects.FINDINGS.name(task_id))
        return decode(ErasureRecord, stored.text, stored.name) if stored else None

    def save_record(self, record: ErasureRecord) -> None:
        self.state.write(objects.ERASURE_RECORD.name(self.feed, record.id), encode(record))

    def records(self) -> list[ErasureRecord]:
        stored = self.state.documents(objects.ERASURE_RECORD.prefix(self.feed))
        return [decode(ErasureRecord, one.text, one.name) for one in stored]
