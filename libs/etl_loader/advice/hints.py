"""Notes on what a feed's records_path, envelope_fields and path_columns make of a file, or could."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from etl_core.config.feed import Feed
from etl_loader.advice.wrapped_records import WrappedRecords, pandas_orient, wrapped_records
from etl_loader.reading.records import folder_values
from etl_loader.schema.columns import Columns, live
from etl_loader.schema.declarations.declared import UNDECLARED, Declared
from etl_loader.schema.growth import entries_without_columns
from etl_loader.schema.maps import MAX_ID_FIELDS
from etl_loader.schema.paths import Key, Path, spell
from etl_loader.schema.stats import FieldStats

_NAMES_IN_A_NOTE = 5


@dataclass(frozen=True)
class FirstRecord:
    """What the driver needs to know of a file's first record."""

    # Those with a value, and that the record brought itself.
    keys: tuple[Key, ...] = ()
    wrapped: WrappedRecords | None = None
    pandas_orient: str | None = None


def describe_first(record: Any, feed: Feed) -> FirstRecord:
    if not isinstance(record, dict):
        return FirstRecord()
    own = {key: value for key, value in record.items() if key not in feed.path_columns}
    keys = tuple(key for key, value in own.items() if value is not None)
    if feed.records_path or feed.unwrap:
        return FirstRecord(keys)
    return FirstRecord(keys, wrapped_records(own), pandas_orient(own))


def keyed_file_error(first: FirstRecord, columns: Columns, stats: FieldStats, declared: Declared) -> str | None:
    """Why the file must fail, if its records are maps and would fill none of `columns`."""
    if not first.keys or not live(columns).keys().isdisjoint(first.keys) or not _has_map_keys(columns, stats, declared):
        return None
    return (
        "Its keys are data, such as ids or user names, and each would become a column for good. To load a row for "
        "each key, set records_path=*. To have the columns after all, declare a field inside one of the keys."
    )


def records_path_hints(first: FirstRecord, records: int) -> Iterator[str]:
    if records == 1 and first.pandas_orient:
        yield (
            f'The file is one record, as pandas writes a table with orient="{first.pandas_orient}". '
            'For a row each, write it with to_json(orient="records").'
        )
    elif (wrapped := first.wrapped) and records == 1:
        inner = f"{wrapped.count:,} inner records as rows" if wrapped.count > 1 else "inner record as a row"
        yield f"The file is one record. To load its {inner}, set records_path={wrapped.records_path[:300]}"
    elif wrapped and wrapped.has_usual_key:
        yield f"The records look like envelopes. To load what they hold, set records_path={wrapped.records_path[:300]}"


def envelope_hints(feed: Feed, left_out: Iterable[str], found: set[str]) -> Iterator[str]:
    if missing := [field for field in feed.envelope_fields if field not in found]:
        yield f"No envelope has these envelope_fields: {some(missing)}."
    if keys := list(dict.fromkeys(left_out)):
        yield f"Left out of the envelope: {some(keys)}. A feed's envelope_fields copies such keys into each row."


def folder_hints(feed: Feed, name: str, columns: Columns) -> Iterator[str]:
    folders = folder_values(name)
    if missing := [key for key in feed.path_columns if key not in folders]:
        yield f"The name has no key=value folder for these path_columns: {some(missing)}."
    if unused := [key for key in folders if key not in feed.path_columns and key not in live(columns)]:
        yield f"Only the folders of the name hold {some(unused)}. A feed's path_columns copies them into each row."


def map_hints(columns: Columns, stats: FieldStats, declared: Declared, path: Path = ()) -> Iterator[str]:
    """For the objects that have columns and turn out to be maps."""
    if _has_map_keys(columns, stats, declared):
        where, remedy = (f" of {spell(path)[:300]}", "Declare it as json") if path else ("", "Try records_path=*")
        yield f"New keys{where} look like data, so they get no columns and are kept in _rescued. {remedy}."
    for key, column in live(columns).items():
        if column.fields and key in stats.fields:
            yield from map_hints(column.fields, stats.fields[key], declared.fields.get(key, UNDECLARED), (*path, key))


def some(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_IN_A_NOTE
    shown = ", ".join(names[:_NAMES_IN_A_NOTE])
    return shown + (f" and {more:,} more" if more > 0 else "")


def _has_map_keys(columns: Columns, stats: FieldStats, declared: Declared) -> bool:
    return (
        stats.is_large_map or stats.new_ids > MAX_ID_FIELDS or bool(entries_without_columns(columns, stats, declared))
    )
