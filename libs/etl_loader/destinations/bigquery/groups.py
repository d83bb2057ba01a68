"""Publishing to BigQuery: one load job for a run's files, under an id that lets it succeed only once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, takewhile

from etl_core import objects
from etl_core.errors import UnavailableError
from etl_core.model.loads import Load, Manifest
from etl_core.state.bucket import Bucket
from etl_core.state.documents import decode, encode
from etl_core.state.partition_quota import charge
from etl_core.state.partitions import LANDED_AT
from etl_loader.destinations.bigquery.jobs import JobResult
from etl_loader.destinations.bigquery.statements import MOST_PARTITIONS
from etl_loader.destinations.bigquery.table import BigQueryTable
from etl_loader.destinations.protocol import QuotaError, SwapAbandonedError
from etl_loader.schema.store import with_columns

# Failed jobs count against the table's 1,500 a day.
_NEW_FAILURES_PER_RUN = 2
# Not worth a write: even 1,500 such jobs would use a tenth of the table's partition changes.
_FREE_PARTITIONS = 2
# No setting, since the runs of one task must agree on it across a deploy.
_MOST_FAILED_JOBS = 5


@dataclass(frozen=True)
class Member:
    load_id: str
    uris: tuple[str, ...]
    # With partition_by, the days of its rows.
    days: tuple[str | None, ...] = ()


@dataclass(frozen=True)
class Group:
    """The loads that share a load job. It is stored before the first job, and never changes."""

    id: str
    members: tuple[Member, ...]
    partition_column: str | None = None

    @property
    def load_ids(self) -> set[str]:
        return {member.load_id for member in self.members}

    def halves(self) -> tuple["Group", "Group"]:
        middle = len(self.members) // 2
        first, second = self.members[:middle], self.members[middle:]
        return replace(self, id=f"{self.id}-a", members=first), replace(self, id=f"{self.id}-b", members=second)


def load_into_table(table: BigQueryTable, state: Bucket, manifests: Sequence[Manifest]) -> dict[str, str]:
    """Puts every manifest's rows in the table, except those that BigQuery refuses. Returns its reasons by load id."""
    wanted = {manifest.load.id for manifest in manifests}
    refusals: dict[str, str] = {}
    for group in _groups(state, manifests):
        if group.load_ids & wanted:
            # All parts of one run have the same columns.
            first = next(one for one in manifests if one.load.id in group.load_ids)
            staged = with_columns(first, state).staged
            assert staged
            table.grow(staged.schema, group.partition_column or LANDED_AT, partial(_is_late, state, group))
            refusals |= _load_members(table, state, group, wanted, first.load)
    return refusals


def was_loaded(table: BigQueryTable, state: Bucket, manifest: Manifest) -> bool:
    """Whether a job has loaded the manifest's rows. It starts none, and waits for those that are running."""
    load_id = manifest.load.id
    (group,) = (group for group in _groups(state, [manifest]) if load_id in group.load_ids)
    while not any_job_succeeded(table, f"load_{group.id}"):
        if len(group.members) == 1:
            return False
        (group,) = (half for half in group.halves() if load_id in half.load_ids)
    return True


def _lacks_files(state: Bucket, group: Group) -> bool:
    """Whether a staged file of the group is gone, as after a cancellation. Any new job for it would fail."""
    names = [uri.removeprefix(f"gs://{state.name}/") for member in group.members for uri in member.uris]
    return not all(state.each(lambda name: any(state.names(name)), names))


def _is_late(state: Bucket, group: Group) -> bool:
    """Whether all its loads have ended. A rebuild may have removed their columns since, which must not come back."""
    return not any(any(state.names(member.uris[0].removeprefix(f"gs://{state.name}/"))) for member in group.members)


def _groups(state: Bucket, manifests: Sequence[Manifest]) -> Iterator[Group]:
    """The stored group of each run, and a group of its own for each load that was committed after that was stored."""
    by_run: dict[str, Group] = {}
    for manifest in manifests:
        if (staged := manifest.staged) and staged.parts:
            group = by_run.get(manifest.run_id) or Group(manifest.run_id, (), staged.partition_column)
            uris = tuple(f"gs://{state.name}/{part.name}" for part in staged.parts)
            member = Member(manifest.load.id, uris, tuple(dict.fromkeys(day for p in staged.parts for day in p.days)))
            by_run[group.id] = replace(group, members=(*group.members, member))
    for group in by_run.values():
        yield (sealed := _seal(state, objects.GROUP.name(group.id), group))
        for member in group.members:
            if member.load_id not in sealed.load_ids:
                yield replace(group, id=f"{group.id}_{member.load_id}", members=(member,))


def _seal(state: Bucket, name: str, group: Group) -> Group:
    # One that has just been deleted had only ended loads. Their staged files are gone, so no job can add them again.
    if state.write(name, encode(group)) or not (stored := state.read(name)):
        return group
    return decode(Group, stored.text, stored.name)


def _load_members(table: BigQueryTable, state: Bucket, group: Group, wanted: set[str], load: Load) -> dict[str, str]:
    """A refused group is halved until the file at fault is alone. Every run meets the same jobs, so all halve alike."""
    if not group.load_ids & wanted or (refusal := _load_group(table, state, group, load)) is None:
        return {}
    if len(group.members) == 1:
        return {group.members[0].load_id: refusal}
    first, second = group.halves()
    return _load_members(table, state, first, wanted, load) | _load_members(table, state, second, wanted, load)


def _load_group(table: BigQueryTable, state: Bucket, group: Group, load: Load) -> str | None:
    """Loads the group, and returns BigQuery's reason if it is invalid, too large, or lacks a file. `load` is any of it.

    Job n + 1 starts only when job n is known to have failed, so every run stops at the same success or refusal.
    """
    if (days := len({day for member in group.members for day in member.days})) > MOST_PARTITIONS:
        return (
            f"Its rows fall on {days:,} days by {group.partition_column}, and BigQuery loads at most "
            f"{MOST_PARTITIONS:,} partitions at once. Split the file by years."
        )
    uris = [uri for member in group.members for uri in member.uris]
    number = new_failures = 0
    while True:
        job_id = f"load_{group.id}_{number}"
        result = table.load(job_id, uris)
        if result.new and days > _FREE_PARTITIONS:
            charge(state, load, days)
        if not (failure := result.failure):
            return None
        message = f"BigQuery job {job_id} failed: {failure.message}"
        number += 1
        if failure.invalid:
            return message
        if failure.too_large or _lacks_files(state, group):
            # A later job may have had the files still, or be release 0.1.0 trying one that was too large again.
            if table.find_job(f"load_{group.id}_{number}"):
                continue
            return message
        new_failures += result.new
        if result.new and (failure.quota or new_failures == _NEW_FAILURES_PER_RUN):
            raise (QuotaError if failure.quota else UnavailableError)(message)


def any_job_succeeded(table: BigQueryTable, prefix: str) -> bool:
    """Whether one of the jobs that have been started under these numbered ids has succeeded."""
    started = takewhile(bool, (table.find_job(f"{prefix}_{number}") for number in count()))
    return any(job and not job.failure for job in started)


def until_one_succeeds(prefix: str, run: Callable[[str], JobResult], *, may_abandon: bool) -> tuple[str, JobResult]:
    """Returns the job that succeeded, with its id. Job n + 1 starts only when job n is known to have failed."""
    failures = number = 0
    while (result := run(job_id := f"{prefix}_{number}")).failure:
        message = f"BigQuery job {job_id} failed: {result.failure.message}"
        failures, number = failures + (not result.failure.quota), number + 1
        if may_abandon and failures == _MOST_FAILED_JOBS:
            raise SwapAbandonedError(message)
        if result.new:
            raise UnavailableError(message)
    return job_id, result
