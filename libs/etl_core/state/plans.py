"""Plans, and the slots that limit how many run at once.

A slot holds one plan and changes only by compare-and-swap. A plan never changes, and says all that is needed to
start its batch, so anyone can carry on where a crashed trigger stopped. Create-only marks record how far it has come.
"""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated, Any

from etl_core.config.feed import Feed
from etl_core.config.stage import Stage
from etl_core.formats import Since
from etl_core.model.history import Cause
from etl_core.model.tasks import ActiveTask
from etl_core.state.bucket import ABSENT, Bucket
from etl_core.state.documents import decode, encode
from etl_core.state.queue import Ticket
from etl_core.state.unreadable import report_stray, skipping_unreadable

_SLOTS = "slots/"


@dataclass(frozen=True)
class Claim:
    """A load that the plan runs if it gets to write entry number `position` of that name's journal."""

    ticket: Ticket
    position: int
    supersedes: tuple[str, ...] = ()
    why_spark: Annotated[str | None, Since(1)] = None


@dataclass(frozen=True)
class Plan:
    id: str
    batch_id: str
    stage: Stage
    claims: tuple[Claim, ...]
    # The whole CreateBatchRequest, so that a repeat is the same request whichever release sends it.
    request: dict[str, Any]
    # Only on the express lane, whose plans are sent and not stored: when the call counts as lost.
    deadline: Annotated[datetime | None, Since(2)] = None
    # Without claims, the plan runs this task's step. With claims, they are loads of this rebuild.
    task: Annotated[ActiveTask | None, Since(2)] = None

    @property
    def title(self) -> str:
        return f"{'Call' if self.deadline else 'Batch'} {self.batch_id}"

    def cause_of(self, cause: Cause) -> Cause:
        return "needs_spark" if self.deadline and cause == "crash" else cause

    @property
    def feed(self) -> Feed:
        """A plan's loads all go to one table: the one that their feed had when they were recorded."""
        if self.task:
            return self.task.task.feed
        load = self.claims[0].ticket.load
        return replace(self.stage.loading_feeds[load.feed], destination=load.destination)


@dataclass(frozen=True)
class Slot:
    index: int
    generation: int
    written_at: datetime
    plan: Plan


@dataclass(frozen=True)
class Accepted:
    """Dataproc has had the plan's batch."""

    at: datetime


@dataclass(frozen=True)
class Ended:
    """The plan's loads are settled, and its slot may take another plan from `reusable_at` on."""

    reusable_at: datetime
    # False when no batch was seen. A slow create could still make one, so the slot's next plan takes the same batch id
    # and Dataproc lets only one of the two exist.
    batch_id_spent: bool


@dataclass(frozen=True)
class PlanStatus:
    accepted: Accepted | None = None
    ended: Ended | None = None


def plan_name(plan_id: str) -> str:
    return f"plans/{plan_id}.json"


def _slot_name(index: int) -> str:
    return f"{_SLOTS}{index:03d}"


class Plans:
    def __init__(self, state: Bucket) -> None:
        self._state = state

    def slots(self) -> dict[int, Slot | None]:
        """By index. None for a slot that cannot be read, which may have a batch behind it."""
        slots: dict[int, Slot | None] = {}
        for stored in self._state.documents(_SLOTS):
            if not (number := stored.name.removeprefix(_SLOTS)).isdecimal() or _slot_name(int(number)) != stored.name:
                report_stray(stored.name)
                continue
            index = int(number)
            slots[index] = None
            with skipping_unreadable():
                slots[index] = Slot(index, stored.generation, stored.written_at, decode(Plan, stored.text, stored.name))
        return slots

    def take(self, index: int, seen: Slot | None, plan: Plan) -> bool:
        return self._state.write(_slot_name(index), encode(plan), replacing=seen.generation if seen else ABSENT)

    def save(self, plan: Plan) -> None:
        """Keeps the plan where its batch finds it even after the slot has moved on."""
        self._state.write(plan_name(plan.id), encode(plan))

    def marks(self, plan_id: str) -> PlanStatus:
        folder, accepted, ended = f"plans/{plan_id}/", None, None
        for stored in self._state.documents(folder):
            # An unreadable mark stops nothing: the first says no more than its age, and a plan can be ended again.
            with skipping_unreadable():
                if stored.name == f"{folder}accepted":
                    accepted = Accepted(stored.written_at)
                    accepted = decode(Accepted, stored.text, stored.name)
                elif stored.name == f"{folder}ended":
                    ended = decode(Ended, stored.text, stored.name)
                else:
                    report_stray(stored.name)
        return PlanStatus(accepted, ended)

    def mark(self, plan_id: str, mark: Accepted | Ended) -> None:
        self._state.write(f"plans/{plan_id}/{'ended' if isinstance(mark, Ended) else 'accepted'}", encode(mark))
