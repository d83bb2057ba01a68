"""The notes in a load's report: what was rejected, rescued or new, and what might help. None quotes a value."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from etl_loader.advice.hints import envelope_hints, folder_hints, map_hints, records_path_hints, some
from etl_loader.advice.mostly_rescued import mostly_rescued
from etl_loader.advice.rebuild_changes import moved_key_notes
from etl_loader.schema.columns import (
    Columns,
    Schema,
    descendants,
)
from etl_loader.schema.declarations import Declared
from etl_loader.schema.growth import pending
from etl_loader.schema.paths import nearest_key, spell
from etl_loader.schema.stats import FieldStats
from etl_loader.staging.tasks import Outcome

if TYPE_CHECKING:
    from etl_loader.staging.file_reading import FileReading

_MOST_OF_A_KIND = 5
_PATH_LENGTH = 80


def load_notes(file: "FileReading", schema: Schema, before: Schema) -> Iterator[str]:
    counts, outcomes = file.counts, file.outcomes
    yield from mostly_rescued(
        [outcome.column_fit for outcome in outcomes], file.options.written(schema), file.options.feed
    )
    yield from moved_key_notes(schema, file.options.feed)
    if counts.rejected:
        yield f"Rejected {counts.rejected:,} of {counts.records:,} records. {file.first_rejects[0]}"
    if outcomes[-1].findings.ends_mid_record:
        yield "The file ends in the middle of a record. If the upload was cut off, later records are missing."
    if tombstones := sum(outcome.tombstones for outcome in outcomes):
        yield f"Passed over {tombstones:,} tombstone(s), the nulls that follow Debezium's deletes."
    if counts.rescued:
        paths = [f"{path[:_PATH_LENGTH]} ({count:,})" for path, count in file.rescued_paths.most_common()]
        yield f"Kept in _rescued: {some(paths)}."
    yield from _declaration_notes(file.options.declared, outcomes, file.stats, schema, before)
    yield from _hints(file, schema)
    if before.input and (
        added := [spell(path)[:_PATH_LENGTH] for path in _added(schema.input, before.input, file.stats)]
    ):
        yield f"New fields: {some(added)}."
    if waiting := [spell(path, positions=False)[:_PATH_LENGTH] for path in pending(schema.input, file.stats)]:
        yield f"Only null or empty so far, so without a column: {some(waiting)}."


def _hints(file: "FileReading", schema: Schema) -> Iterator[str]:
    feed, outcomes = file.options.feed, file.outcomes
    yield from records_path_hints(outcomes[0].first_record, file.counts.records)
    yield from map_hints(schema.input, file.stats, file.options.declared)
    yield from envelope_hints(
        feed,
        (key for outcome in outcomes for key in outcome.findings.left_out),
        {field for outcome in outcomes for field in outcome.findings.envelope_fields},
    )
    yield from folder_hints(feed, file.load.file.name, schema.input)


def _added(columns: Columns, before: Columns, stats: FieldStats) -> Iterator[tuple[str | None, ...]]:
    """The paths of the columns that are new, and that this file has values for."""
    for index, column in enumerate(columns):
        if (node := stats.fields.get(column.key)) is None:
            continue
        if index >= len(before):
            yield (column.key,)
        else:
            yield from ((column.key, *path) for path in _added(column.fields, before[index].fields, node))


def _declaration_notes(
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
