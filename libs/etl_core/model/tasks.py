"""Work on tables that is not a load: a rebuild, an unload or a compaction. No I/O here."""

import uuid
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from etl_core.config.feed import Feed
from etl_core.formats import Since
from etl_core.model.history import Cause
from etl_core.model.loads import Load

TaskKind = Annotated[Literal["rebuild", "unload", "compact"], Since(2)]
# docs/architecture.md follows a rebuild from "survey" to "swap". The other kinds have one action, of their own name.
Action = Literal["survey", "infer", "fill", "check", "swap", "discard", "unload", "compact", "end"]

# Until one of these steps has decided to swap, the live table is as it was.
BEFORE_THE_SWAP = ("survey", "infer", "fill", "check")


@dataclass(frozen=True)
class Task:
    """As it was requested. A rebuild's id also names the version of the table that it makes."""

    id: str
    kind: TaskKind
    requested_at: datetime
    # The table, and the rules that a rebuild keeps to the end. An unload goes by its files, and ignores both.
    feed: Feed = field(default_factory=Feed)
    # If it is empty, the trigger gives its own.
    release: str = ""
    skip_failed: bool = False
    # An unload's generations, each with the feed under which it is shown if it has no load yet.
    loads: tuple[Load, ...] = ()

    @classmethod
    def new(cls, kind: TaskKind, now: datetime, **details: Any) -> "Task":
        """The id sorts by time, and fits in the name of a BigQuery table."""
        return cls(f"{now.astimezone(UTC):%Y%m%d_%H%M%S}_{uuid.uuid4().hex[:8]}", kind, now, **details)

    @property
    def is_of_one_feed(self) -> bool:
        return self.kind in ("rebuild", "compact")

    @property
    def title(self) -> str:
        return f"The {_NOUNS[self.kind]}" + f" of {self.feed.name}" * self.is_of_one_feed


_NOUNS = {"rebuild": "rebuild", "unload": "unload", "compact": "compaction"}


@dataclass(frozen=True)
class FailedFile:
    name: str
    generation: int
    error: str


@dataclass(frozen=True)
class TaskOutcome:
    state: Literal["done", "failed", "cancelled"]
    message: str
    files: int = 0
    rows: int = 0
    # The first of the files that stopped a rebuild, or that it left out.
    failed: tuple[FailedFile, ...] = ()
    # Those that an unload found its files in.
    feeds: Annotated[tuple[str, ...], Since(1)] = ()


@dataclass(frozen=True)
class Step:
    """What a task does next. It is created once, by whoever first concludes the step before it."""

    number: int
    action: Action
    # Loads that must end first.
    waits_for: tuple[Load, ...] = ()
    # How many files a rebuild has found.
    files: int = 0
    # For "swap": the object that lists the loads that go and those that come.
    swap_list: str | None = None
    # From "swap" or "discard" on.
    outcome: TaskOutcome | None = None
    # The ids of the tables that it may change. An unload that finds its files in another adds that for its next step.
    tables: tuple[str, ...] = ()

    @classmethod
    def first(cls, task: Task) -> "Step":
        tables = {task.feed.table_id} if task.is_of_one_feed else {load.table_id for load in task.loads}
        return cls(0, "survey" if task.kind == "rebuild" else task.kind, tables=tuple(sorted(tables)))

    def then(self, action: Action, **details: Any) -> "Step":
        return replace(Step(self.number + 1, action, files=self.files, tables=self.tables), **details)


@dataclass(frozen=True)
class Setback:
    """A batch ended without concluding its step."""

    cause: Cause
    reason: str
    at: datetime


@dataclass(frozen=True)
class ActiveTask:
    # Without its loads, which may be many.
    task: Task
    step: Step
    # Whether a batch may run the step.
    is_due: bool = False

    @property
    def held_table(self) -> str | None:
        """The table for which no load is started, but for those that a task waits for."""
        return self.task.feed.table_id if self.step.action in ("check", "swap") else None

    def shares_a_table_with(self, other: "ActiveTask") -> bool:
        return other.task.id != self.task.id and not set(self.step.tables).isdisjoint(other.step.tables)


@dataclass(frozen=True)
class TaskList:
    """The tasks that are under way, and the version of each table that has been rebuilt."""

    active: tuple[ActiveTask, ...] = ()
    versions: Annotated[dict[str, str], Since(2)] = field(default_factory=dict)

    def find(self, task_id: str) -> ActiveTask | None:
        return next((active for active in self.active if active.task.id == task_id), None)

    def may_start(self, load: Load) -> bool:
        """Only spares needless runs, so an old list does no harm. The guard is `version_for`."""
        if load.rebuild or all(active.held_table != load.table_id for active in self.active):
            return True
        return any(awaited.id == load.id for active in self.active for awaited in active.step.waits_for)

    def version_for(self, load: Load) -> str | None:
        """The version of its table that a claimed load may write to. None while a swap is being decided or made.

        A job asks after the claim, and a rebuild looks for unfinished loads after its step has become due. So either
        the job stops here, or the rebuild sees the claim and waits.
        """
        if any(active.is_due and active.held_table == load.table_id for active in self.active):
            return None
        if not load.rebuild:
            return self.versions.get(load.table_id, "")
        rebuild = self.find(load.rebuild)
        return load.rebuild if rebuild and rebuild.step.action in BEFORE_THE_SWAP else None
