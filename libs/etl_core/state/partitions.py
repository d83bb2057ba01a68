"""Which partitions hold a load's rows: where to look when removing it, and what to tell subscribers."""

from dataclasses import dataclass
from datetime import UTC

from etl_core import objects
from etl_core.model.loads import Load, Manifest, Staged
from etl_core.state.bucket import Bucket
from etl_core.state.commits import shared_manifest
from etl_core.state.documents import decode, encode

LANDED_AT = "_landed_at"


@dataclass(frozen=True)
class Partitions:
    column: str
    # As 2026-03-04. None stands for the rows without a value.
    days: frozenset[str | None]


def landing_day(load: Load) -> str:
    return load.file.landed_at.astimezone(UTC).date().isoformat()


def partitions_of(load: Load, state: Bucket) -> Partitions:
    """The partitions that the load wrote to, whatever has become of its feed since."""
    by_landing = Partitions(LANDED_AT, frozenset([landing_day(load)]))
    if shared := shared_manifest(state, load.commit, load.id):
        return _declared_partitions(shared.staged) or by_landing
    stored = state.read(objects.MANIFEST.name(load.id))
    staged = decode(Manifest, stored.text, stored.name).staged if stored else None
    # The copy is made before the manifest is deleted, and outranks one that a late run has written since.
    if (not staged or staged.partition_column) and (kept := state.read(objects.PARTITIONS.name(load.id))):
        return decode(Partitions, kept.text, kept.name)
    return _declared_partitions(staged) or by_landing


def keep_partitions(manifest: Manifest, state: Bucket) -> None:
    """Copies the one part of a manifest that is needed for as long as its rows are in a table."""
    if partitions := _declared_partitions(manifest.staged):
        state.write(objects.PARTITIONS.name(manifest.load.id), encode(partitions))


def _declared_partitions(staged: Staged | None) -> Partitions | None:
    if not (staged and staged.partition_column):
        return None
    return Partitions(staged.partition_column, frozenset(day for part in staged.parts for day in part.days))
