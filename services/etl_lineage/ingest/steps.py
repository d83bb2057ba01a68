"""Steps: what the events of one OpenLineage run add up to, and the row that stores it.

A Spark application is a step, and so is each of its actions. `merge` is commutative, associative and idempotent, so
repeated events and their order of arrival do not matter.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import product
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import TypeAdapter
from sqlalchemy import Row, func

from etl_core.model.loads import digest
from etl_lineage.db.provider_row import Provider
from etl_lineage.db.tables import steps
from etl_lineage.ingest.events import Dataset, Event, Job, RunFacets

# Each outranks those before it. Spark sends COMPLETE even after FAIL.
State = Literal["RUNNING", "COMPLETE", "ABORT", "FAIL"]
_STATES: tuple[State, ...] = ("RUNNING", "COMPLETE", "ABORT", "FAIL")
_MAX_ERROR_LENGTH = 2000
MAX_EDGES_IN_A_STEP = 20_000
TOO_MANY_EDGES = f"inputs, outputs: one run may pair them into at most {MAX_EDGES_IN_A_STEP} edges"

_SQL_COMMENT_OR_STRING = re.compile(r"--[^\n]*|/\*.*?(?:\*/|\Z)|'[^']*'?", re.DOTALL)
_MERGE_INTO = re.compile(r"\bMERGE\s+INTO\s+((?:`[^`]{1,500}`|\"[^\"]{1,500}\"|[\w.-]){1,500})", re.IGNORECASE)

T = TypeVar("T", str, "JobReference")


class JobReference(NamedTuple):
    """A job, and perhaps one of its runs. `first_hand` is false, and sorts lower, if only a child run named it."""

    first_hand: bool
    namespace: str
    name: str
    run_id: str = ""


@dataclass(frozen=True)
class Step:
    # Its `run_id` is empty in a statement about a job.
    job: JobReference
    started_at: datetime
    updated_at: datetime
    state: State = "RUNNING"
    error: str | None = None
    # The scheduler's task.
    parent: JobReference | None = None
    # The Spark application of which this is an action.
    application: JobReference | None = None
    has_actions: bool = False
    merge_into: str | None = None
    # Sentences on what one of the pipeline's runs did.
    notes: frozenset[str] = frozenset()
    # Ids of datasets.
    inputs: frozenset[str] = frozenset()
    outputs: frozenset[str] = frozenset()
    # The pairs of them that a `lineage` facet gave, if there was one.
    stated: frozenset[tuple[str, str]] | None = None
    # By dataset, where the producer counted them.
    rows_read: dict[str, int] = field(default_factory=dict)
    rows_written: dict[str, int] = field(default_factory=dict)

    @property
    def pairs(self) -> Iterable[tuple[str, str]]:
        return product(sorted(self.inputs), sorted(self.outputs)) if self.stated is None else sorted(self.stated)

    @property
    def pair_count(self) -> int:
        return len(self.inputs) * len(self.outputs) if self.stated is None else len(self.stated)

    @property
    def shown_under(self) -> JobReference:
        # Runs that name each other as parents would otherwise hide each other.
        return self.application if self.application and not self.has_actions else self.job


def step_of(event: Event, job: Job) -> Step:
    """The step that one event describes, without its datasets."""
    own = JobReference(True, job.namespace, job.name, str(event.run.run_id) if event.run else "")
    step = Step(own, event.event_time, event.event_time, merge_into=merge_target(event))
    if not event.run:
        return step
    step = replace(
        step,
        state=next((state for state in _STATES if state == event.event_type), "RUNNING"),
        error=(event.run.facets.error_message.message or "")[:_MAX_ERROR_LENGTH] or None,
        notes=frozenset(_notes(event, event.run.facets)),
    )
    facet = event.run.facets.parent
    if not facet or facet.run.run_id.lower() == own.run_id:
        return step
    parent = JobReference(True, facet.job.namespace, facet.job.name, facet.run.run_id.lower())
    if not _is_spark_action(event, job, parent):
        return replace(step, parent=parent)
    scheduler = None
    if facet.root and facet.root.job != facet.job:
        # Given a parent job but no parent run, the listener pairs that job with the application's own run id.
        run_id = facet.root.run.run_id.lower()
        scheduler = JobReference(False, facet.root.job.namespace, facet.root.job.name, run_id)
        scheduler = scheduler._replace(run_id="") if run_id == parent.run_id else scheduler
    return replace(step, application=parent._replace(first_hand=False), parent=scheduler)


def _notes(event: Event, facets: RunFacets) -> Iterator[str]:
    if facets.task and facets.task.message and not facets.error_message.message:
        yield facets.task.message
    if facets.load:
        if name := event.inputs and event.inputs[0].facets.storage.file_format:
            yield f"Read as {name.upper() if name in ('csv', 'json') else name.title()}."
        yield from (f"Widened {one.column} from {one.was} to {one.becomes}." for one in facets.load.widened_columns)


def _is_spark_action(event: Event, job: Job, parent: JobReference) -> bool:
    kind = job.facets.job_type
    if kind.integration:
        return kind.integration.upper() == "SPARK" and kind.job_type != "APPLICATION"
    # Listeners before 1.16 send no job type, and name an action after its application.
    return "/integration/spark" in (event.producer or "") and job.name.startswith(f"{parent.name}.")


def application_of(action: Step, application: JobReference) -> Step:
    """The step of a Spark application as one of its actions implies it: running, or failed."""
    failed = action.state == "FAIL"
    return Step(
        application,
        action.started_at,
        action.updated_at,
        state="FAIL" if failed else "RUNNING",
        error=action.error if failed else None,
        parent=action.parent,
        has_actions=True,
    )


def merge(old: Step | None, new: Step) -> Step:
    if old is None:
        return new
    return Step(
        job=max(old.job, new.job),
        started_at=min(old.started_at, new.started_at),
        updated_at=max(old.updated_at, new.updated_at),
        state=max(old.state, new.state, key=_STATES.index),
        error=_greater(old.error, new.error),
        parent=_greater(old.parent, new.parent),
        application=_greater(old.application, new.application),
        has_actions=old.has_actions or new.has_actions,
        merge_into=_greater(old.merge_into, new.merge_into),
        notes=old.notes | new.notes,
        inputs=old.inputs | new.inputs,
        outputs=old.outputs | new.outputs,
        stated=new.stated if old.stated is None else old.stated | (new.stated or frozenset()),
        rows_read=_greater_counts(old.rows_read, new.rows_read),
        rows_written=_greater_counts(old.rows_written, new.rows_written),
    )


def shortened(step: Step, most: int) -> Step:
    """The step with at most `most` inputs, outputs and stated pairs."""
    inputs, outputs = (frozenset(sorted(keys)[:most]) for keys in (step.inputs, step.outputs))
    return replace(
        step,
        inputs=inputs,
        outputs=outputs,
        stated=step.stated and frozenset(sorted(step.stated)[:most]),
        rows_read={key: rows for key, rows in step.rows_read.items() if key in inputs},
        rows_written={key: rows for key, rows in step.rows_written.items() if key in outputs},
    )


def _greater_counts(one: Mapping[str, int], other: Mapping[str, int]) -> dict[str, int]:
    return {key: max(one.get(key, 0), other.get(key, 0)) for key in (*one, *other)}


def _greater(one: T | None, other: T | None) -> T | None:
    return max(one, other) if one and other else one or other


def merge_target(event: Event) -> str | None:
    """The table that a MERGE INTO writes: as its SQL names it, or else as the plan's only output is named."""
    if not event.job:
        return None
    query = event.job.facets.sql.query
    if query:
        found = _MERGE_INTO.search(_SQL_COMMENT_OR_STRING.sub(" ", query))
        return re.sub('[`"]', "", found[1]) if found else None
    if "merge_into_command" in event.job.name and len(event.outputs) == 1:
        return next(iter(_table_names(event.outputs[0])), event.outputs[0].name)
    return None


def outputs_of(event: Event) -> tuple[Dataset, ...]:
    """The event's outputs. On Databricks a MERGE INTO can have none, and its target is then found among the inputs."""
    target = None if event.outputs else merge_target(event)
    if not target:
        return event.outputs
    # The SQL may start with Spark's alias for the catalog, which symlinks leave out.
    spellings = {target, target.split(".", 1)[1]} if target.count(".") > 1 else {target}
    found = tuple(dataset for dataset in event.inputs if spellings & {dataset.name, *_table_names(dataset)})
    return found if len(found) == 1 else ()


def _table_names(dataset: Dataset) -> list[str]:
    return [link.name for link in dataset.facets.symlinks.identifiers if link.type == "TABLE"]


# Of one run's inputs, outputs or edges, in a list of runs.
MAX_LISTED = 100
# Selected in place of `summary` where the first datasets of a step are enough.
SHORT_SUMMARY = func.coalesce(steps.c.overview, steps.c.summary).label("summary")

_SUMMARY = TypeAdapter(Step)


def step_id(provider_id: str, run_id: str) -> str:
    return digest(provider_id, run_id)


def job_key(workspace_id: str, job_name: str) -> str:
    return digest(workspace_id, job_name)


def step_from(row: Row[*tuple[Any, ...]]) -> Step:
    return _SUMMARY.validate_json(row.summary)


def steps_by_id(rows: Iterable[Row[*tuple[Any, ...]]]) -> dict[str, Step]:
    return {row.id: step_from(row) for row in rows}


def step_row(provider: Provider, key: str, step: Step) -> dict[str, Any]:
    is_action = step.shown_under != step.job
    # One more than is listed, which shows that there are more.
    short = shortened(step, MAX_LISTED + 1)
    return {
        "id": key,
        "provider_id": provider.id,
        "workspace_id": provider.workspace_id,
        "run_key": step_id(provider.id, step.shown_under.run_id) if is_action else key,
        "is_listed": bool(step.job.run_id) and not is_action,
        "job_key": job_key(provider.workspace_id, step.job.name),
        "state": step.state if step.job.run_id else None,
        "started_at": step.started_at,
        "updated_at": step.updated_at,
        "summary": _SUMMARY.dump_json(step).decode(),
        "overview": None if short == step else _SUMMARY.dump_json(short).decode(),
    }
