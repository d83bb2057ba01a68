"""Runs a plan as a batch would, once the files that turn out too large have been given back."""

from dataclasses import replace
from functools import cache, partial

from etl_core.gcp.clients import Google
from etl_core.gcp.storage import GcsBucket
from etl_core.model.history import Entry
from etl_core.state.plans import Plan, RunStep
from etl_express.engine import ExpressEngine
from etl_express.held_files import HeldFiles
from etl_loader.bootstrap import connect
from etl_loader.run import JobRun
from etl_loader.staging.cloud_storage import CloudStorage
from etl_transform import load


def run_plan(google: Google, plan: Plan) -> list[Entry]:
    """Returns the last entries of the loads that it has ended."""
    files = HeldFiles(CloudStorage(google, plan.stage.state_bucket), plan.stage.settings.express_max_bytes)
    with connect(google, plan, lambda _: ExpressEngine(files), partial(_bucket, google)) as job:
        job.ledger.state.each(files.fetch, [claim.ticket.load.file for claim in plan.claims])
        if (small := _without_large_files(job, files)).plan.claims or not plan.claims:
            load(small)
        return small.ended


def _without_large_files(job: JobRun, files: HeldFiles) -> JobRun:
    """The later generations of a large file's name are left out too, so that they keep their order."""
    kept, closed_names = [], set()
    for claim in job.plan.claims:
        file = claim.ticket.load.file
        if files.is_too_large(file):
            reason = f"Decompressed, it is larger than express_max_bytes ({files.limit:,})."
            job.ledger.interrupt(claim.ticket.load, job.plan.id, "needs_spark", reason)
            closed_names.add(file.name)
        elif file.name not in closed_names:
            kept.append(claim)
    work = job.plan.work
    return (
        job
        if isinstance(work, RunStep)
        else replace(job, plan=replace(job.plan, work=replace(work, claims=tuple(kept))))
    )


@cache
def _bucket(google: Google, name: str) -> GcsBucket:
    """Kept from call to call, with its token and its connections."""
    return GcsBucket(google.storage(), name)
