"""One run of `lakedrop verify`, from the check of the sweep to the clean-up. It needs only an operator's grants."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from etl_cli.project.feed_file import VERIFY_FEEDS, VERIFY_FOLDER
from etl_cli.targets.known_files import purge_generations
from etl_cli.targets.progress import request_task
from etl_cli.targets.target import Target
from etl_cli.verify.faults import Faults
from etl_cli.verify.steps import FINAL_ROWS, PROMISES, Fault, Promise, Result, Route, difference
from etl_core.config.feed import Feed, is_scratch
from etl_core.config.globs import fixed_folder, matches
from etl_core.destinations.locations import iceberg_location
from etl_core.errors import UnavailableError
from etl_core.model.history import Entry, Progress
from etl_core.model.loads import SourceFile
from etl_core.model.tasks import Task, TaskOutcome
from etl_core.state.bucket import NameRange, all_versions
from etl_core.state.outbox import OUTBOX
from etl_core.state.sweep_record import last_problems, last_sweep

# Eventarc takes seconds, and up to two minutes with a new trigger.
_LONGEST_EVENT_SECONDS = 180
# The sweep is called every minute, and may take a few.
_SWEEP_SECONDS = 300


def _setbacks(progress: Progress) -> list[Entry]:
    """The entries of the attempts that went wrong."""
    return [entry for entry in progress.entries if entry.cause not in (None, "deferred", "task")]


@dataclass(frozen=True)
class Verification:
    target: Target
    faults: Faults
    # For each step.
    timeout: float
    report: Callable[[Result], None]
    # Prints a notice that is not a step's result.
    remark: Callable[[str], None]
    # The folder of this run's files, below each route's.
    _run_id: str = field(default_factory=lambda: uuid4().hex[:12])
    _landed: set[str] = field(default_factory=set)

    def run(self, routes: Sequence[Route]) -> None:
        try:
            if self._step("sweep", self._sweep) and self._clean_up_earlier_run():
                self._check_and_clean_up(routes)
        except UnavailableError as error:
            self.report(Result.of("access", 0, self.faults.call_failed(error)))

    def _check_and_clean_up(self, routes: Sequence[Route]) -> None:
        sound, failed = [], []
        try:
            sound = self._check_promises(routes)
            failed = [route for route in routes if route not in sound]
        except UnavailableError as error:
            self.report(Result.of("access", 0, self.faults.call_failed(error)))
        except KeyboardInterrupt:
            self.remark("Cleaning up. If you interrupt that too, the next verify finishes it.")
            raise
        finally:
            # If another run has taken over, the tables are now its own.
            if self._is_taken_over():
                if sound:
                    self.report(Result.of("table", 0, self.faults.taken_over()))
            else:
                started = time.monotonic()
                sharing = [route.feed.name for route in sound if route.destination == "bigquery"]
                cleaned, drops = self._clean_up(
                    avoid_express=any(route.engine == "express" for route in failed),
                    sharing=sharing if len(sharing) == 2 else (),
                )
                for route in sound:
                    if outcome := self._contents(drops.get(route.feed.name), cleaned):
                        self.report(Result.of("table", time.monotonic() - started, outcome, route))
                for step, outcome, where in self._queries(sound, drops):
                    self.report(Result.of(step, time.monotonic() - started, outcome, where))
                self.report(Result.of("clean-up", time.monotonic() - started, cleaned))

    def _check_promises(self, routes: Sequence[Route]) -> list[Route]:
        """Returns the routes that kept them all. A route stops at its first fault, as the later steps build on it."""
        sound, load_ids = list(routes), set()
        for promise in PROMISES:
            for route, result, load_id in self._load(promise, tuple(sound)):
                self.report(result)
                if result.ok and load_id:
                    load_ids.add(load_id)
                else:
                    sound.remove(route)
        if load_ids and self.target.stage.settings.lineage != "off":
            self._step("lineage", lambda: self._lineage(load_ids))
        return sound

    def _load(self, promise: Promise, routes: Sequence[Route]) -> Iterator[tuple[Route, Result, str | None]]:
        """Lands the file on each route, and yields each route's result, with its load's id if it has one."""
        started = time.monotonic()
        if self._is_taken_over():
            yield from ((route, Result.of(promise.name, 0, self.faults.taken_over(), route), None) for route in routes)
            return
        pending = {route: self._land(promise, route) for route in routes}
        for waited in self._polls(started):
            # The queue comes first, so that a load which leaves it meanwhile is found in its journal.
            queued = {(ticket.load.file.name, ticket.load.file.generation) for ticket in self.target.ledger.queue}
            for route, (name, generation) in list(pending.items()):
                loads = self.target.ledger.history(name).loads.values()
                progress = next((one for one in loads if one.load.file.generation == generation), None)
                outcome = progress and self._judge(promise, route, progress)
                if outcome := outcome or self._give_up(progress, waited, is_queued=(name, generation) in queued):
                    if isinstance(outcome, Fault) and self._is_taken_over():
                        outcome = self.faults.taken_over()
                    del pending[route]
                    yield route, Result.of(promise.name, waited, outcome, route), progress.load.id if progress else None
            if not pending:
                return

    def _land(self, promise: Promise, route: Route) -> tuple[str, int]:
        name = f"{fixed_folder(route.feed.files[0])}{self._run_id}/{promise.stem}.json"
        with TemporaryDirectory() as folder:
            (path := Path(folder, f"{promise.stem}.json")).write_bytes(promise.text.encode())
            generation = self.target.land(name, path)
        self._landed.add(name)
        return name, generation

    def _judge(self, promise: Promise, route: Route, progress: Progress) -> str | Fault | None:
        """The load's result, or None while it may yet succeed. One crash is allowed, but no refusal."""
        setbacks = _setbacks(progress)
        if setbacks and (
            setbacks[-1].cause in ("refused", "needs_spark") or sum(one.cause != "quota" for one in setbacks) > 1
        ):
            return self.faults.interrupted(route, setbacks[-1])
        if route.engine == "express" and (batches := [one for one in progress.attempts if not one.deadline]):
            return self.faults.wrong_engine(batches[0])
        if not progress.ended:
            return None
        rejects = "".join(self.target.lines(self.target.stage.processed_bucket, progress.load.rejects_prefix))
        if progress.last.state == "loaded" and promise.is_kept(progress.last, rejects):
            return promise.expected
        return self.faults.broken_promise(promise.expected, progress.last)

    def _give_up(self, progress: Progress | None, waited: float, *, is_queued: bool) -> Fault | None:
        if not (progress or is_queued) and waited > min(self.timeout, _LONGEST_EVENT_SECONDS):
            return self.faults.no_event(waited)
        if waited <= self.timeout:
            return None
        if progress and (setbacks := _setbacks(progress)):
            return self.faults.interrupted(Route(progress.load.destination, "spark"), setbacks[-1])
        return self.faults.too_slow(
            waited, progress.last if progress else None, last_problems(self.target.ledger.state)
        )

    def _polls(self, started: float) -> Iterator[float]:
        """Yields the seconds since `started`, with a pause after each."""
        while True:
            self.target.check_running()
            yield time.monotonic() - started
            time.sleep(max(0.25, self.target.poll_seconds))

    def _step(self, name: str, check: Callable[[], str | Fault]) -> bool:
        started = time.monotonic()
        outcome = check()
        self.report(Result.of(name, time.monotonic() - started, outcome))
        return not isinstance(outcome, Fault)

    def _within(self, seconds: float, condition: Callable[[], object]) -> bool:
        for waited in self._polls(time.monotonic()):
            if condition() or waited > min(seconds, self.timeout):
                break
        return bool(condition())

    def _sweep(self) -> str | Fault:
        ledger = self.target.ledger
        since = ledger.clock.now() - timedelta(seconds=_SWEEP_SECONDS)
        if self._within(_SWEEP_SECONDS, lambda: (record := last_sweep(ledger.state)) and record.at > since):
            return "Cloud Scheduler reaches the trigger"
        return self.faults.no_sweep()

    def _lineage(self, load_ids: Collection[str]) -> str | Fault:
        """An event is in the outbox before its load ends, and leaves only once its receiver has taken it."""
        state = self.target.ledger.state

        def is_delivered() -> bool:
            return not any(load_id in name for name in state.names(OUTBOX) for load_id in load_ids)

        if self._within(_SWEEP_SECONDS, is_delivered):
            return "each receiver accepted the event of every load"
        return self.faults.lineage_held([problem for problem in last_problems(state) if f"/{OUTBOX}" in problem])

    def _contents(self, drop: TaskOutcome | None, cleaned: str | Fault) -> str | Fault | None:
        """Judges the rows that a table had when it was dropped. None if the clean-up failed before it read them."""
        if isinstance(cleaned, Fault) and not (drop and drop.state == "done"):
            return None
        if drop and drop.read_error:
            return self.faults.unreadable_table(drop.read_error)
        if found := difference(drop.contents if drop else ()):
            return self.faults.wrong_rows(found)
        return f"it holds exactly the {len(FINAL_ROWS)} rows that it should, with every value intact"

    def _queries(
        self, routes: Sequence[Route], drops: Mapping[str, TaskOutcome | None]
    ) -> Iterator[tuple[str, str | Fault, Route | None]]:
        """Judges the BigQuery jobs that the drops have run."""
        stage, shared = self.target.stage, []
        for route in routes:
            if not (drop := drops.get(route.feed.name)) or not drop.contents:
                continue
            if route.destination == "bigquery":
                shared.append(drop.query_error)
            elif route.destination == "iceberg" and iceberg_location(stage).in_bigquery(stage.project):
                fault = drop.query_error and self.faults.not_in_bigquery(drop.query_error)
                yield "BigQuery", fault or "BigQuery reads the Iceberg table", route
        if len(shared) == 2:
            fault = (error := shared[0] or shared[1]) and self.faults.no_takeover(error)
            yield "takeover", fault or "one engine took over a BigQuery job that the other had started", None

    def _raw_files(self) -> list[SourceFile]:
        raw, names = self.target.bucket(self.target.stage.raw_bucket), NameRange(VERIFY_FOLDER, f"{VERIFY_FOLDER}~")
        return [
            file for file in all_versions(raw, names) if any(matches(one.files[0], file.name) for one in VERIFY_FEEDS)
        ]

    def _is_taken_over(self) -> bool:
        """Whether a later run has deleted this one's files, taking them for those of a killed run."""
        return not self._landed <= {file.name for file in self._raw_files()}

    def _feeds_in_use(self) -> list[Feed]:
        """The feeds with a queued file or a table. A schema is stored before its table, and deleted after it."""
        ledger = self.target.ledger
        queued = {ticket.load.feed for ticket in ledger.queue}
        return [one for one in VERIFY_FEEDS if one.name in queued or any(ledger.state.names(one.names.schema_folder))]

    def _unended_drops(self) -> dict[str, Task]:
        tasks = (task for task, _ in self.target.ledger.tasks.requests().tasks.values())
        return {task.feed.name: task for task in tasks if task.kind == "drop" and is_scratch(task.feed.name)}

    def _clean_up_earlier_run(self) -> bool:
        """True if no earlier run's tables are left. Raw files that cannot be deleted stop no later run."""
        if not (self._unended_drops() or self._feeds_in_use() or self._raw_files()):
            return True
        self._step("earlier run", lambda: self._clean_up()[0])
        return not (self._unended_drops() or self._feeds_in_use())

    def _clean_up(
        self, *, avoid_express: bool = False, sharing: Collection[str] = ()
    ) -> tuple[str | Fault, dict[str, TaskOutcome | None]]:
        """Deletes the files, and has the stage drop the tables. Also returns how each feed's drop ended.

        The feeds in `sharing` are dropped by their own engines, which both run one BigQuery job.
        """
        ledger, drops, undeleted = self.target.ledger, self._unended_drops(), None
        try:
            purge_generations(self.target, self._raw_files())
        except UnavailableError as error:
            undeleted = self.faults.not_deleted(error)
        uses_express = not avoid_express and any(feed.engine == "auto" for feed in self.target.stage.feeds.values())
        for feed in self._feeds_in_use():
            if feed.name in sharing:
                drops[feed.name] = request_task(self.target, "drop", feed=feed, shared_job=f"verify_{self._run_id}")
            elif feed.name not in drops:
                dropped = replace(feed, engine="auto" if uses_express else "spark")
                drops[feed.name] = request_task(self.target, "drop", feed=dropped)
        has_ended = self._within(self.timeout, lambda: not self._unended_drops())
        outcomes = {name: ledger.tasks.outcome(task.id) for name, task in drops.items()}
        faults = [outcome.message for outcome in outcomes.values() if outcome and outcome.state != "done"]
        if not has_ended:
            faults += ["The tables are not dropped yet.", *last_problems(ledger.state)]
        if faults:
            return self.faults.not_cleaned(" ".join(faults)), outcomes
        return undeleted or "its files, tables and rejects are gone", outcomes
