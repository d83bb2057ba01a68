"""What a load's report says about the feed's declarations. No note quotes a value."""

from collections.abc import Iterator, Sequence
from itertools import islice

from etl_loader.schema.columns import Schema, descendants
from etl_loader.schema.declarations import Declared
from etl_loader.schema.growth import pending
from etl_loader.schema.paths import nearest_key, spell
from etl_loader.schema.stats import FieldStats
from etl_loader.staging.tasks import Outcome

_MOST_OF_A_KIND = 5
_PATH_LENGTH = 80


def declaration_notes(
    declared: Declared, outcomes: Sequence[Outcome], stats: FieldStats, schema: Schema, before: Schema
) -> Iterator[str]:
    if before.input and (added := [path for path in schema.redacted if path not in before.redacted]):
        yield (
            f"Rows and rejects that were loaded before the drop or hash of {', '.join(added)} still hold its values. "
            "Run `lakedrop rebuild` to remove them."
        )
    for path in sorted(set[str]().union(*(outcome.withheld for outcome in outcomes))):
        yield f"A parent of {path} was not an object, so it may hold that value and was left out whole."
    reasons = {path: why for outcome in reversed(outcomes) for path, why in outcome.rescue_reasons.items()}
    for path, why in islice(reasons.items(), _MOST_OF_A_KIND):
        yield f"The first value rescued from {path[:_PATH_LENGTH]} {why}."
    yield from _unmatched(declared, outcomes, stats, schema)


def _unmatched(declared: Declared, outcomes: Sequence[Outcome], stats: FieldStats, schema: Schema) -> Iterator[str]:
    read = [outcome for outcome in outcomes if outcome.counts.records]
    missed = [item for item in declared.declarations if read and all(item.keys in part.unmatched for part in read)]
    if not missed:
        return
    paths = {tuple(column.key for column in chain) for chain in descendants(schema.input)}
    paths |= {tuple(key for key in path if isinstance(key, str)) for path in pending(schema.input, stats)}
    paths -= {item.keys[:length] for item in declared.declarations for length in range(len(item.keys) + 1)}
    others = sorted(map(spell, paths))
    # A drop that misses its key lets the value through, so those come first.
    missed.sort(key=lambda item: not item.redaction)
    for item in missed[:_MOST_OF_A_KIND]:
        yield f"The declaration of {item.path} matched no value in the file.{nearest_key(spell(item.keys), others)}"
    if rest := missed[_MOST_OF_A_KIND:]:
        yield f"{len(rest):,} more declarations matched no value."
