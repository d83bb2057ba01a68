"""A feed's recently loaded files, whose misfits count with a small file's when deciding whether to widen a column."""

from collections.abc import Sequence
from datetime import timedelta
from itertools import islice

from etl_core.model.loads import Load
from etl_core.state.activity import EndedIndex
from etl_core.state.bucket import Bucket
from etl_loader.schema.widener import RECENT_VALUES, EarlierFile

# The index is read forwards, and holds every feed's loads. So a busy stage is asked only for its last minutes.
_SPANS = (timedelta(0), timedelta(hours=2), timedelta(days=2), timedelta(days=60))
_MOST_READ = 2000


def earlier_files(state: Bucket, loads: Sequence[Load]) -> list[EarlierFile]:
    """The latest files of the loads' table, newest first. Each counts once, however often it has been replayed."""
    own, landed_at = {(load.file.name, load.file.generation) for load in loads}, loads[0].file.landed_at
    found: dict[tuple[str, int], EarlierFile] = {}
    for span in _SPANS:
        entries = list(islice(EndedIndex(state).unread(landed_at - span), _MOST_READ))
        for entry in reversed(entries):
            file = entry.load.file.name, entry.load.file.generation
            if entry.adds_rows and entry.load.table_id == loads[0].table_id and file not in own:
                found.setdefault(file, EarlierFile(entry.counts.rows, entry.strays))
        if len(entries) == _MOST_READ or sum(file.rows for file in found.values()) >= RECENT_VALUES:
            break
    return list(found.values())
