"""Deletes the manifests and BigQuery groups that nothing needs any more. The sweep calls it."""

from datetime import datetime
from itertools import islice

from etl_core import objects
from etl_core.clock import WRITE_INTERVAL
from etl_core.model.loads import Manifest
from etl_core.state.bucket import Bucket
from etl_core.state.documents import decode, skipping_unreadable
from etl_core.state.ledger import Ledger
from etl_core.state.partitions import keep_partitions

_MOST_AT_ONCE = 2000


def delete_spent_objects(ledger: Ledger) -> None:
    """Takes only objects that are older than everything in the queue.

    A load's ticket, or its rebuild's request, is written before its manifest and its group, and is removed last. So
    such a manifest's load is over, and so is every load that could still have joined such a group.
    """
    state = ledger.state
    # The order of these three listings matters: work moves from the queue to the outbox.
    found = [list(islice(state.files(kind.prefix()), _MOST_AT_ONCE)) for kind in (objects.MANIFEST, objects.GROUP)]
    if not any(found):
        return
    before = _oldest_request(state, ledger.clock.now()) - WRITE_INTERVAL
    manifests, groups = ([file.name for file in files if file.landed_at < before] for files in found)
    unsent = list(state.names(objects.LINEAGE.prefix())) if manifests else []
    # A postponed announcement has a longer name, which still ends with the load's id.
    announced = {objects.MANIFEST.name(name.removesuffix(".json")[-32:]) for name in unsent}
    messages_wait = any(name.startswith(objects.MESSAGES.prefix()) for name in unsent)

    def delete_manifest(name: str) -> None:
        with skipping_unreadable():
            if stored := state.read(name):
                manifest = decode(Manifest, stored.text, name)
                # A message lists the partitions of the loads that its own has replaced.
                if not (messages_wait and manifest.supersedes):
                    _delete_if_ended(ledger, manifest)

    state.each(state.delete, groups)
    state.each(delete_manifest, [name for name in manifests if name not in announced and name.endswith(".json")])


def _oldest_request(state: Bucket, now: datetime) -> datetime:
    """When the oldest ticket or task request was written, by the bucket's own clock; `now` if there is none."""
    queue = state.files(objects.TICKET.prefix())
    return min([now, *(file.landed_at for file in queue if file.name.endswith(".json"))])


def _delete_if_ended(ledger: Ledger, manifest: Manifest) -> None:
    """The journal has the last word, since `Ledger.commit` relies on a manifest outlasting its load."""
    progress = ledger.progress(manifest.load)
    # A rebuild's load is in this journal only if its rows were swapped in.
    if progress.ended if progress else manifest.load.rebuild:
        if progress and progress.last.adds_rows:
            keep_partitions(manifest, ledger.state)
        ledger.state.delete(objects.MANIFEST.name(manifest.load.id))
