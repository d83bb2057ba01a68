"""Tasks in the state bucket: the requests, the list of those under way, and each one's steps and outcome.

Only the trigger changes the list, by compare-and-swap. All else is create-only.
"""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from etl_core.clock import WRITE_INTERVAL, Clock
from etl_core.config.feed import Feed
from etl_core.model.tasks import Setback, Step, Task, TaskList, TaskOutcome
from etl_core.state.bucket import ABSENT, Bucket, Stored
from etl_core.state.documents import decode, encode, report_stray, skipping_unreadable
from etl_core.state.queue import TASK_REQUESTS

TASK_LIST = "tasks.json"
_CANCEL = ".cancel"
_RECENT = timedelta(seconds=5)


@dataclass(frozen=True)
class Requests:
    # Oldest first, each with the time at which it was written.
    tasks: dict[str, tuple[Task, datetime]]
    # By task id, when its cancellation was written.
    cancelled: dict[str, datetime]


def task_list(stored: Stored | None) -> TaskList:
    return decode(TaskList, stored.text, stored.name) if stored else TaskList()


def with_table_version(feed: Feed, state: Bucket) -> Feed:
    """For whoever reads the schema of the live table."""
    return replace(feed, table_version=task_list(state.read(TASK_LIST)).versions.get(feed.table_id, ""))


class Tasks:
    def __init__(self, state: Bucket, clock: Clock) -> None:
        self._state = state
        self._clock = clock
        self._recent: tuple[datetime, TaskList] | None = None

    def request(self, task: Task) -> None:
        self._state.write(f"{TASK_REQUESTS}{task.id}.json", encode(task))

    def cancel(self, task: Task) -> None:
        self._state.write(f"{TASK_REQUESTS}{task.id}{_CANCEL}", encode(task))

    def requests(self) -> Requests:
        """Every task that has not ended."""
        found = Requests({}, {})
        for stored in self._state.documents(TASK_REQUESTS):
            with skipping_unreadable():
                task = decode(Task, stored.text, stored.name)
                if stored.name == f"{TASK_REQUESTS}{task.id}.json":
                    found.tasks[task.id] = task, stored.written_at
                elif stored.name == f"{TASK_REQUESTS}{task.id}{_CANCEL}":
                    found.cancelled[task.id] = stored.written_at
                else:
                    report_stray(stored.name)
        return found

    def requested(self, task_id: str) -> Task | None:
        stored = self._state.read(f"{TASK_REQUESTS}{task_id}.json")
        return decode(Task, stored.text, stored.name) if stored else None

    def remove_request(self, task_id: str) -> None:
        self._state.delete(f"{TASK_REQUESTS}{task_id}.json")

    def remove_cancellation(self, task_id: str) -> None:
        self._state.delete(f"{TASK_REQUESTS}{task_id}{_CANCEL}")

    def current(self) -> TaskList:
        return self.read_list()[0]

    def recent(self) -> TaskList:
        """At most a few seconds old."""
        recent = self._recent
        return recent[1] if recent and self._clock.now() - recent[0] < _RECENT else self.current()

    def read_list(self) -> tuple[TaskList, Stored | None]:
        now, stored = self._clock.now(), self._state.read(TASK_LIST)
        self._recent = now, (tasks := task_list(stored))
        return tasks, stored

    def write_list(self, tasks: TaskList, seen: Stored | None) -> bool:
        if seen and self._clock.now() - seen.written_at < WRITE_INTERVAL:
            return False
        self._recent = None
        return self._state.write(TASK_LIST, encode(tasks), replacing=seen.generation if seen else ABSENT)

    def latest_step(self, task_id: str, known: Step) -> Step:
        later = list(self._state.documents(f"tasks/{task_id}/steps/", start=_step_name(task_id, known.number + 1)))
        return decode(Step, later[-1].text, later[-1].name) if later else known

    def conclude(self, task_id: str, following: Step) -> Step:
        """Returns what really follows, which is another's decision if that came first."""
        name = _step_name(task_id, following.number)
        if self._state.write(name, encode(following)):
            return following
        stored = self._state.read(name)
        assert stored, "steps are never deleted"
        return decode(Step, stored.text, stored.name)

    def note_setback(self, task_id: str, step: Step, plan_id: str, setback: Setback) -> None:
        """The first word on a plan stands, which is the job's own if it could give one."""
        self._state.write(f"{_setbacks(task_id, step)}{plan_id}.json", encode(setback))

    def setbacks(self, task_id: str, step: Step) -> list[Setback]:
        """Oldest first."""
        documents = self._state.documents(_setbacks(task_id, step))
        return sorted((decode(Setback, stored.text, stored.name) for stored in documents), key=lambda one: one.at)

    def record_outcome(self, task_id: str, outcome: TaskOutcome) -> None:
        self._state.write(f"tasks/{task_id}/outcome.json", encode(outcome))

    def outcome(self, task_id: str) -> TaskOutcome | None:
        """None until the task has ended, and its table takes loads again."""
        stored = self._state.read(f"tasks/{task_id}/outcome.json")
        return decode(TaskOutcome, stored.text, stored.name) if stored else None


def _step_name(task_id: str, number: int) -> str:
    return f"tasks/{task_id}/steps/{number:06d}.json"


def _setbacks(task_id: str, step: Step) -> str:
    return f"tasks/{task_id}/setbacks/{step.number:06d}/"
