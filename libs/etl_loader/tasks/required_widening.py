"""The loads that need a wider column: they store what they need, ask for the table's rewrite, and wait for it."""

from collections.abc import Callable, Mapping, Sequence

from etl_core.model.loads import Failed, Load, Staged
from etl_loader.rewrite_requests import request_widening
from etl_loader.run import JobRun, Unread
from etl_loader.schema.columns import Schema
from etl_loader.schema.store import SchemaStore
from etl_loader.schema.widening import with_wanted, without_wanted
from etl_loader.staging.widened_files import TooNarrow

Results = Mapping[str, Staged | Failed]

_IN_A_REBUILD = "It landed after the rebuild had chosen its types. Rebuild again."
_AFTER_A_FAILURE = "Replay the file to try again. To keep the type and rescue such values, declare it without widen."


def put_off_for_widening(job: JobRun, unread: Sequence[Unread], results: Results) -> tuple[list[Unread], Results]:
    """Puts back the loads that need a wider column. Returns the others, with their results."""
    narrow = {item.load: one for item in unread if isinstance(one := results[item.load.id], TooNarrow)}
    if not narrow:
        return list(unread), results
    schemas = SchemaStore(job.ledger.state, job.plan.feed.name, unread[0].table_version)
    refusals = dict(zip(narrow, job.ledger.state.each(lambda load: _refusal(job, load), narrow), strict=True))
    failed = {
        load.id: Failed(f"{narrow[load].error} {why}", narrow[load].counts) for load, why in refusals.items() if why
    }
    if failed:
        _update(schemas, lambda old: without_wanted(old, failed))
    if waiting := [load for load in narrow if load.id not in failed]:
        _update(schemas, lambda old: with_wanted(old, (one for load in waiting for one in narrow[load].widenings)))
        task_id = request_widening(job.ledger, job.plan.feed, job.destination)

        def put_back(load: Load) -> None:
            reason = f"{narrow[load].error} It waits for the rewrite {task_id}."
            job.ledger.interrupt(load, job.plan.id, "task", reason, awaits=task_id)

        job.ledger.state.each(put_back, waiting)
    return [item for item in unread if item.load not in waiting], {**results, **failed}


def _refusal(job: JobRun, load: Load) -> str | None:
    """Why the load cannot wait for a rewrite, with the remedy."""
    if load.rebuild:
        return _IN_A_REBUILD
    progress = job.ledger.progress(load)
    awaited = [entry.awaits for entry in (progress.entries if progress else ()) if entry.awaits]
    outcome = job.ledger.tasks.outcome(awaited[-1]) if awaited else None
    return f"{outcome.message} {_AFTER_A_FAILURE}" if outcome and outcome.state != "done" else None


def _update(schemas: SchemaStore, change: Callable[[Schema], Schema]) -> None:
    while (changed := change(latest := schemas.latest())) != latest and not schemas.save_successor(changed):
        pass
