"""A table in BigQuery, in which a load's rows are known by their `_load_id`."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count

from etl_core.config.feed import Feed
from etl_core.destinations.locations import BigQueryLocation
from etl_core.errors import UnavailableError
from etl_core.model.loads import Load, Manifest
from etl_core.state.bucket import Bucket
from etl_core.state.documents import decode, encode
from etl_core.state.partitions import Partitions, partitions_of
from etl_loader.destinations.bigquery.groups import load_into_table
from etl_loader.destinations.bigquery.statements import Fields, view_query
from etl_loader.destinations.bigquery.table import JobResult, Table
from etl_loader.destinations.protocol import Refused, SwapAbandonedError
from etl_loader.keys.fields import KeyFields
from etl_loader.keys.view import view_name
from etl_loader.schema.store import SchemaStore
from etl_loader.staging.tasks import PartFormat

# No setting, since runs of one swap must agree on it across a deploy.
_MOST_FAILED_JOBS = 5


@dataclass(frozen=True)
class BigQueryDestination:
    location: BigQueryLocation
    state: Bucket
    open_table: Callable[[BigQueryLocation], Table]
    feed: Feed

    @cached_property
    def table(self) -> Table:
        return self.open_table(self.location)

    def part_format(self) -> PartFormat:
        return PartFormat(partition_columns=True)

    def add(self, manifests: Sequence[Manifest]) -> Mapping[str, Refused]:
        reasons = load_into_table(self.table, self.state, manifests)
        if manifests and self.feed.key:
            self.table.keep_view(view_name(self.location.table), self._view_query)
        self.remove([old for manifest in manifests if manifest.load.id not in reasons for old in manifest.supersedes])
        return {load_id: Refused(reason) for load_id, reason in reasons.items()}

    def remove(self, loads: Sequence[Load]) -> None:
        days: dict[str, set[str | None]] = defaultdict(set)
        for partitions in self.state.each(lambda load: partitions_of(load, self.state), loads):
            days[partitions.column] |= partitions.days
        for column, some in days.items():
            self.table.delete([load.id for load in loads], Partitions(column, frozenset(some)))

    def rebuilt(self, version: str) -> "BigQueryDestination":
        location = replace(self.location, table=f"_lakedrop_rebuild_{version}")
        # Without the key, so that it gets no view.
        return replace(self, location=location, feed=replace(self.feed, key=()))

    def swap_refusal(self, version: str, new: Mapping[Load, int] | None = None) -> str | None:
        return self._swap(version).refusal(rows=None if new is None else sum(new.values()))

    def swap(self, version: str, old: Sequence[Load], new: Sequence[Load]) -> None:
        self._swap(version).run(empty=not new)
        if self.feed.key:
            self.table.keep_view(view_name(self.location.table), partial(self._view_query, version=version))

    def discard(self, version: str) -> None:
        self.rebuilt(version).table.discard()

    def _swap(self, version: str) -> "TableSwap":
        return TableSwap(self.state, version, self.location, self.table, self.rebuilt(version).table)

    def _view_query(self, fields: Fields, version: str | None = None) -> str:
        # The newest schema, not this run's, so that a slow run cannot put back an older view.
        live = SchemaStore.of_live_table(self.state, self.feed)
        schema = replace(live, table_version=version or live.table_version).latest()
        return view_query(self.location.address(), KeyFields.of(self.feed), schema, fields)


@dataclass(frozen=True)
class _Method:
    """Stored before the first job, so that a run which comes late cannot choose to drop a later table."""

    drops: bool


@dataclass(frozen=True)
class TableSwap:
    state: Bucket
    version: str
    location: BigQueryLocation
    live: Table
    rebuilt: Table

    def refusal(self, *, rows: int | None) -> str | None:
        """`rows` is how many the rebuilt table must have, once it is filled."""
        protections, name, empty = self.live.protections(), self.location.address(), rows == 0
        if protections.is_foreign:
            return f"{name} is someone else's table: it has no _load_id. Rename it, or the feed."
        # A table that is deleted or expires halfway is made again by the next load, with no sign of the loss.
        if rows and (found := self.rebuilt.row_count()) != rows:
            return f"Its new table has {found:,} row(s) of {rows:,}: it was changed, deleted or expired. Rebuild again."
        # Lakedrop may not set any of these, so it could not put them back.
        if protections.tagged_columns:
            columns = ", ".join(protections.tagged_columns)
            return f"{name} has policy tags on {columns}, which a swap would drop. Take them off for the rebuild."
        if protections.has_row_policies:
            return f"{name} has row access policies, which a swap would drop. Take them off for the rebuild."
        if protections.has_grants and self._must_drop(empty=empty):
            why = "no rows are left" if empty else "its partitioning or clustering changes"
            return f"{name} must be made anew since {why}, and would lose its own grants. Move them to the dataset."
        return None

    def run(self, *, empty: bool) -> None:
        name = f"tasks/{self.version}/bigquery.json"
        if not empty:
            self.rebuilt.take_descriptions(self.location)
        self.state.write(name, encode(_Method(self._must_drop(empty=empty))))
        stored = self.state.read(name)
        assert stored, "it is never deleted"
        drops = decode(_Method, stored.text, stored.name).drops
        # The live table is never dropped for a rebuilt one that has gone.
        if drops and (empty or self.rebuilt.layout()):
            _until_one_succeeds(f"drop_{self.version}", self.live.drop, may_abandon=True)
        if not empty:
            copy = partial(self.rebuilt.copy_over, target=self.location)
            _until_one_succeeds(f"swap_{self.version}", copy, may_abandon=not drops)

    def _must_drop(self, *, empty: bool) -> bool:
        """With no rows, nothing says what the columns are. The next load makes the table."""
        live, rebuilt = self.live.layout(), self.rebuilt.layout()
        return empty or (live is not None and rebuilt is not None and live != rebuilt)


def _until_one_succeeds(prefix: str, run: Callable[[str], JobResult], *, may_abandon: bool) -> None:
    """Job n + 1 starts only when job n is known to have failed, so every run stops at the same job."""
    failures = 0
    for number in count():
        result = run(job_id := f"{prefix}_{number}")
        if not result.failure:
            return
        message = f"BigQuery job {job_id} failed: {result.failure.message}"
        failures += not result.failure.quota
        if may_abandon and failures == _MOST_FAILED_JOBS:
            raise SwapAbandonedError(message)
        if result.new:
            raise UnavailableError(message)
