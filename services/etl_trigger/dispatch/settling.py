"""What becomes of a plan's loads once its batch is over, and of the loads that need no batch."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from datetime import datetime, timedelta
from itertools import chain
from typing import Any

from etl_core.clock import WRITE_INTERVAL
from etl_core.logs import log
from etl_core.model.history import Cause, Entry, Progress
from etl_core.model.loads import Failed, Manifest
from etl_core.model.notes import MOSTLY_RESCUED, warnings_among
from etl_core.state.ended_index import EndedIndex
from etl_core.state.ledger import Ledger
from etl_core.state.plans import Claim, Plan, Plans
from etl_core.state.queue import Ticket
from etl_core.state.unreadable import skipping_unreadable
from etl_trigger.dispatch.picking import Selection, Skips
from etl_trigger.dispatch.retries import is_hopeless

_TIME_TO_SETTLE = timedelta(seconds=10)


def settle(ledger: Ledger, plan: Plan, cause: Cause, reason: str, ended: Iterable[Entry] = ()) -> dict[Ticket, Entry]:
    """Ends each load or returns it to the queue, and gives its latest entry.

    `cause` and `reason` apply to those that the job left running. `ended` are last entries that are known already.
    """
    known = {entry.load.id: entry for entry in ended}

    def settle_claim(claim: Claim) -> Entry | None:
        # An unreadable journal or manifest must not keep the slot. Its load is found abandoned once it is restored.
        with skipping_unreadable():
            return known.get(claim.ticket.load.id) or _settle_load(ledger, plan, claim.ticket, cause, reason)
        return None

    settled = zip(plan.claims, ledger.state.each(settle_claim, plan.claims), strict=True)
    latest = {claim.ticket: entry for claim, entry in settled if entry}
    _remove_tickets(ledger, {ticket: entry for ticket, entry in latest.items() if entry.is_last})
    return latest


def settle_without_batch(ledger: Ledger, selection: Selection) -> bool:
    """Writes what a pick has decided, other than its claims. True when picking again may find more."""
    each = ledger.state.each
    skipped = dict(chain.from_iterable(each(lambda skips: _skip(ledger, skips), selection.skips.values())))
    removed = _remove_tickets(ledger, {**selection.ended, **skipped})
    requeued = each(lambda entry: _requeue_if_abandoned(ledger, entry), selection.running)
    return bool(skipped) or removed or any(requeued)


def _skip(ledger: Ledger, skips: Skips) -> list[tuple[Ticket, Entry]]:
    return list(skips.entries.items())[: ledger.end(skips.journal, list(skips.entries.values()))]


def _requeue_if_abandoned(ledger: Ledger, running: Entry) -> bool:
    """Settling misses a load that was unreadable then, or that a job claimed after its batch was over."""
    if running.deadline:
        return _requeue_if_overdue(ledger, running, running.deadline)
    if not (running.plan_id and Plans(ledger.state).marks(running.plan_id).ended):
        return False
    with skipping_unreadable():
        ledger.manifest(running.load)  # No batch could get past an unreadable one.
        # With no cause, since neither the file nor the environment is known to be at fault.
        ledger.interrupt(running.load, running.plan_id, None, f"Batch {running.batch_id} is over.")
        return True
    return False


def _requeue_if_overdue(ledger: Ledger, running: Entry, deadline: datetime) -> bool:
    """The request that made an express call settles it. So that request has died, and the file gets one more call."""
    if not running.plan_id or ledger.clock.now() < deadline + _TIME_TO_SETTLE:
        return False
    with skipping_unreadable():
        progress = ledger.progress(running.load)
        lost_before = progress and any(entry.state == "queued" and not entry.cause for entry in progress.entries)
        reason = f"Nothing was heard of call {running.batch_id} to the express lane."
        ledger.interrupt(running.load, running.plan_id, "crash" if lost_before else None, reason)
        return True
    return False


def _remove_tickets(ledger: Ledger, ended: Mapping[Ticket, Entry]) -> bool:
    """The ticket goes last: until a load is indexed and announced, it is what lets the next sweep find the load."""
    now = ledger.clock.now()
    due = {ticket: last for ticket, last in ended.items() if now - ticket.queued_at >= WRITE_INTERVAL}
    # A rebuild's loads count only once it has swapped, and a scratch feed's never do.
    silent = [ticket for ticket in due if ledger.root or ticket.load.is_scratch]
    ledger.state.each(ledger.queue.remove, silent)
    for ticket in silent:
        del due[ticket]
    EndedIndex(ledger.state).add(list(due.values()), now)
    ledger.notify(list(due.values()))
    ledger.state.each(lambda ticket: _remove_ticket(ledger, ticket, due[ticket]), due)
    return bool(due or silent)


def _remove_ticket(ledger: Ledger, ticket: Ticket, last: Entry) -> None:
    """Reports an ended load and takes it off the queue; in that order, so that a crash cannot swallow an alert."""
    name = last.load.file.name
    fields: dict[str, Any] = {"file": name, "generation": str(last.load.file.generation), "batch": last.batch_id}
    if last.state == "failed":
        log("file_failed", f"{name} failed", level=logging.ERROR, error=last.reason, **fields)
    elif last.unloaded_by:
        log("file_skipped", f"{name} adds no rows: it was unloaded", **fields)
    elif last.duplicate_of or last.superseded_by:
        log("file_skipped", f"{name} adds no rows: the same bytes, or newer ones, are loaded", **fields)
    else:
        for warning in warnings_among(last.notes):
            event = "mostly_rescued" if warning.startswith(MOSTLY_RESCUED) else "file_warning"
            log(event, f"{name}: {warning}", level=logging.WARNING, warning=warning, **fields)
        if columns := ", ".join(last.new_columns):
            feed = last.load.feed
            log("columns_added", f"{name} added to {feed}: {columns}", feed=feed, columns=columns, **fields)
        log("file_loaded", f"{name} is loaded", **fields, **asdict(last.counts))
    ledger.queue.remove(ticket)


def _settle_load(ledger: Ledger, plan: Plan, ticket: Ticket, cause: Cause, reason: str) -> Entry | None:
    """Returns the load's latest entry."""
    load = ticket.load
    progress = ledger.progress(load)
    if progress and not progress.ended and progress.last.plan_id == plan.id:
        # A manifest outranks whatever the batch's state says.
        manifest = ledger.manifest(load)
        if not (manifest and manifest.failed):
            ledger.interrupt(load, plan.id, cause, reason)
            manifest = manifest or _give_up(ledger, plan, ledger.progress(load) or progress)
        if manifest and manifest.failed:
            ledger.finish(manifest, plan.stage.settings.lineage)
        progress = ledger.progress(load) or progress
        if not progress.ended:
            name, why = load.file.name, progress.last.reason
            log(
                "file_requeued",
                f"{name} will be retried",
                level=logging.WARNING,
                file=name,
                batch=plan.batch_id,
                error=why,
            )
    return progress.last if progress else None


def _give_up(ledger: Ledger, plan: Plan, progress: Progress) -> Manifest | None:
    """Failure is recorded by winning the manifest, so a job that is still alive cannot commit afterwards."""
    if not is_hopeless(progress, plan.stage.settings, ran_alone=len(plan.claims) == 1):
        return None
    error = (
        f"{progress.load.file.uri} was given up after {len(progress.attempts)} attempts. {progress.last.reason} "
        "Mend the cause, then run `lakedrop replay --failed`."
    )
    return ledger.commit(Manifest(progress.load, plan.id, ledger.clock.now(), failed=Failed(error)))
