"""Rewrites an Iceberg table's rows in one commit. A file that changes is written anew, and none is a delete file."""

from functools import partial
from tempfile import SpooledTemporaryFile

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.conversions import from_bytes
from pyiceberg.manifest import DataFile, ManifestEntry
from pyiceberg.types import DateType, LongType, StringType, TimestamptzType

from etl_loader.destinations.changes import Bounds, Change, Remove
from etl_loader.destinations.file_rewrite import (
    IN_MEMORY_BYTES,
    RewriteRefusedError,
    RewriteRun,
    Rewritten,
    has_match,
    open_parquet,
    write_changed,
)
from etl_loader.destinations.iceberg.catalog import Json
from etl_loader.destinations.iceberg.draft import Draft
from etl_loader.destinations.iceberg.edits import can_rewrite, data_and_deletes
from etl_loader.destinations.iceberg.files import Files, ParquetFile, as_data_file
from etl_loader.reading.tables import arrow_schema
from etl_loader.schema.columns import Column, Columns

# The table property that names the last rewrite to have widened a column.
LAST_WIDENING = "lakedrop.widening"
_BOUND_TYPES = {
    "long": (LongType(), pa.int64()),
    "string": (StringType(), pa.string()),
    "date": (DateType(), pa.date32()),
    "timestamptz": (TimestamptzType(), pa.timestamp("us", "UTC")),
}


def rewrite_draft(change: Change, run: RewriteRun, draft: Draft) -> Rewritten:
    if draft.table.properties.get(LAST_WIDENING) == run.id or not run.is_wanted():
        return Rewritten()
    data, deletes = data_and_deletes(draft)
    if isinstance(change, Remove):
        data = [entry for entry in data if not change.match.rules_out(_bounds(draft, entry.data_file))]
        return _replace_files(draft, data, deletes, change, pa.schema([]), run)
    change = change.of_changed_columns()
    fields, renumbered = draft.fields, _take_out_widened(draft, change.before, change.after)
    numbered = draft.grow(arrow_schema(change.after))
    if draft.fields != fields or change.widens:
        draft.properties[LAST_WIDENING] = run.id
    if not change.widens:
        return Rewritten()  # Readers fill in a column that a file lacks.
    places = {field["name"]: place for place, field in enumerate(fields)}
    draft.fields = sorted(draft.fields, key=lambda field: places.get(field["name"], len(places)))
    if renumbered & {field["source-id"] for spec in draft.specs.values() for field in spec["fields"]}:
        raise RewriteRefusedError("The column that an Iceberg table is partitioned by cannot change its type.")
    return _replace_files(draft, data, deletes, change, numbered, run)


def _take_out_widened(draft: Draft, before: Columns, after: Columns) -> set[int]:
    """Drops the widened fields, at any depth, so that they come back under new ids. Returns the top-level ids."""

    def without(fields: list[Json], before: Columns, after: Columns) -> list[Json]:
        old, new = ({column.name: column for column in some} for some in (before, after))
        return [kept for field in fields if (kept := trimmed(field, old.get(field["name"]), new.get(field["name"])))]

    def trimmed(field: Json, old: Column | None, new: Column | None) -> Json | None:
        if not old or not new:
            return field
        if (old.type, old.repeated) != (new.type, new.repeated):
            return None
        if not new.fields:
            return field
        kind = field["type"]["element"] if new.repeated else field["type"]
        kind = kind | {"fields": without(kind["fields"], old.fields, new.fields)}
        return field | {"type": field["type"] | {"element": kind} if new.repeated else kind}

    ids = {field["id"] for field in draft.fields}
    draft.fields = without(draft.fields, before, after)
    return ids - {field["id"] for field in draft.fields}


def _replace_files(
    draft: Draft,
    data: list[ManifestEntry],
    deletes: list[ManifestEntry],
    change: Change,
    numbered: pa.Schema,
    run: RewriteRun,
) -> Rewritten:
    """After a conflict, the files that an earlier attempt has dealt with are not read again."""
    done: dict[str, DataFile | None] = draft.once(("rewritten", numbered.serialize().to_pybytes()), dict)
    files = {entry.data_file.file_path: entry for entry in data}
    due = {
        (entry.data_file, draft.table.new_file("data", "parquet"), can_rewrite(entry, deletes)): (
            entry.data_file.file_size_in_bytes
        )
        for path, entry in files.items()
        if path not in done or not can_rewrite(entry, deletes)
    }
    results = run.each(partial(_rewritten, change, numbered), due, draft.files, Files, draft.each)
    done |= {file.file_path: result for (file, _, _), result in zip(due, results, strict=True)}
    total = Rewritten()
    for path, entry in files.items():
        if not (new := done[path]) or new.file_path != path:
            draft.remove(entry.data_file)
            draft.added += [new] if new else []
            total += Rewritten(1, entry.data_file.record_count - (new.record_count if new else 0))
    return total


def _rewritten(change: Change, numbered: pa.Schema, files: Files, work: tuple[DataFile, str, bool]) -> DataFile | None:
    """The file that takes this one's place: itself if nothing changes, or None if no row is left."""
    file, uri, is_free = work
    refusal = RewriteRefusedError(
        f"{file.file_path} cannot be rewritten, because another engine's delete files apply to it, or it is not "
        "Parquet. Have that engine rewrite it, as Spark's rewrite_data_files does."
    )
    if file.file_format != "PARQUET":
        raise refusal
    with files.open(file.file_path) as source, SpooledTemporaryFile(IN_MEMORY_BYTES) as out:
        stored = open_parquet(source, file.file_path)
        if isinstance(change, Remove) and not has_match(stored, change):
            return file
        if not is_free:
            raise refusal
        with_ids = {field.name: field for field in numbered}
        # In the file's own order, since compaction merges only files whose columns are alike.
        places = {name: place for place, name in enumerate(stored.schema_arrow.names)}
        fields = sorted(change.schema(stored.schema_arrow), key=lambda field: places.get(field.name, len(places)))
        schema = pa.schema([with_ids.get(field.name, field) for field in fields])
        if not write_changed(stored, change, schema, out):
            return None
        written = ParquetFile(uri, out.tell(), pq.read_metadata(out))
        files.write(uri, out, written.size)
    return as_data_file(written, file.spec_id, file.partition)


def _bounds(draft: Draft, file: DataFile) -> Bounds:
    lower, upper, bounds = file.lower_bounds or {}, file.upper_bounds or {}, {}
    for field in draft.fields:
        if (number := field["id"]) in lower and number in upper and (kinds := _BOUND_TYPES.get(str(field["type"]))):
            ends = (from_bytes(kinds[0], end[number]) for end in (lower, upper))
            bounds[field["name"]] = tuple(pa.scalar(end, kinds[1]).as_py() for end in ends)
    return bounds
