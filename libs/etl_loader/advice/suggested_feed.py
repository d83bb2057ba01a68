"""A feed's settings and declarations, as far as sample files show them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from etl_core.config.feed import Feed
from etl_core.config.paths import parse_path
from etl_core.config.toml import toml_line
from etl_loader.advice.hints import pandas_orient, wrapped_records
from etl_loader.advice.proposals import sample_columns
from etl_loader.errors import BadFileError, BadRecordError
from etl_loader.reading.chunk import Chunk
from etl_loader.reading.formats import open_reader
from etl_loader.reading.json.envelopes import RECORD_KEY, Envelope
from etl_loader.reading.protocol import InputFile
from etl_loader.reading.records import folder_values, path_values, with_added
from etl_loader.reading.source import Source
from etl_loader.schema.columns import Column, Columns, Schema
from etl_loader.schema.declarations import UNDECLARED
from etl_loader.streams.events import UNCHANGED
from etl_loader.streams.unwrapper import READERS, Unwrapper

_SAMPLE_BYTES = 4 * 2**20
_SAMPLE_RECORDS = 2000
# A file's one record may hold this many objects of its own, as an order holds its items.
_MOST_OWN_OBJECTS = 20
_ENVELOPE_FIELDS_SHOWN = 10
_SUPPLIED = (RECORD_KEY, UNCHANGED)


@dataclass(frozen=True)
class Sample:
    records: list[dict[Any, Any]]
    # The keys of their envelope that they are not given.
    left_out: list[str]
    # An Avro file's own.
    schema: Any = None


def read_sample(source: Source, name: str, feed: Feed, known: Columns = ()) -> Sample:
    """The file's first records, with their added fields and under no other rule. Raises BadFileError."""
    reader, chunk = open_reader(InputFile(source, name, feed, columns=known)), Chunk(1, _SAMPLE_RECORDS, None, None)
    reader.read(chunk, _SAMPLE_BYTES)
    added = path_values(feed, name)
    records = [with_added(record.value, added) for record in chunk.records if record.value is not None]
    if chunk.rejects and not records:
        raise BadFileError(chunk.rejects[0].reason)
    return Sample(records, list(reader.findings.left_out), reader.findings.schema)


@dataclass(frozen=True)
class Suggestion:
    feed: Feed
    # What the samples leave for the user to decide.
    remarks: tuple[str, ...] = ()
    # Why each sample that could not be read was left out.
    errors: tuple[str, ...] = ()


def suggest_rules(feed: Feed, sources: Mapping[str, Source]) -> Suggestion:
    """The feed with the settings and declarations that the samples call for. `sources` are by object name."""
    folders = (key for name in sources for key in folder_values(name))
    feed = replace(feed, path_columns=tuple(dict.fromkeys((*feed.path_columns, *folders))))
    samples, _ = _read(sources, replace(feed, path_columns=()))
    feed, remarks = (feed, []) if feed.records_path or feed.unwrap else _with_wrapping(feed, samples)
    # Spark leaves a partition's key out of the records, but other writers keep it there.
    own = {key for sample in samples for record in sample.records for key in record}
    feed = replace(feed, path_columns=tuple(key for key in feed.path_columns if key not in own))
    samples, errors = _read(sources, feed)
    records = [record for sample in samples for record in sample.records]
    if feed.unwrap:
        feed, records, about_key = _for_events(feed, samples)
        remarks += about_key
    if left_out := list(dict.fromkeys(key for sample in samples for key in sample.left_out)):
        fields = [*feed.envelope_fields, *left_out[:_ENVELOPE_FIELDS_SHOWN]]
        remarks.append(f"To copy the envelope's keys into each row: {toml_line('envelope_fields', fields)}")

    taken = [*_SUPPLIED, *feed.columns]
    found = {path: options for path, options in sample_columns(records).items() if not _overlaps(path, taken)}
    return Suggestion(replace(feed, columns=feed.columns | found), tuple(remarks), tuple(errors))


def _overlaps(path: str, others: Sequence[str]) -> bool:
    """Whether it is one of the other paths, or lies inside one or around one."""
    return any(
        all(a == b for (a, _), (b, _) in zip(parse_path(path), parse_path(other), strict=False)) for other in others
    )


def _read(sources: Mapping[str, Source], feed: Feed) -> tuple[list[Sample], list[str]]:
    samples, errors, known = list[Sample](), [], dict[str, Column]()
    for name, source in sources.items():
        try:
            samples.append(read_sample(source, name, feed, tuple(known.values())))
            # Later headers may spell these keys in another way.
            known |= {key: Column(key, key, "json") for record in samples[-1].records[:1] for key in record}
        except BadFileError as error:
            errors.append(f"{name}: {error.reason}")
    return [sample for sample in samples if sample.records], errors


def _with_wrapping(feed: Feed, samples: Sequence[Sample]) -> tuple[Feed, list[str]]:
    """The feed with the records_path or the unwrap that all the samples need."""
    firsts = [sample.records[0] for sample in samples]
    if unwrap := next((name for name in READERS if _are_events(firsts, name)), None):
        return replace(feed, unwrap=unwrap), []
    if orient := next(filter(None, map(pandas_orient, firsts)), None):
        return feed, [f'pandas wrote these with orient="{orient}". For a row each, use to_json(orient="records").']
    found = [
        wrapped
        for sample in samples
        if (wrapped := wrapped_records(sample.records[0])) and (wrapped.has_usual_key or len(sample.records) == 1)
    ]
    if not found:
        return feed, []
    best = max(found, key=lambda wrapped: wrapped.count)
    is_wrapper = best.has_usual_key or best.count > _MOST_OWN_OBJECTS or best.records_path.endswith("*")
    wrapped_feed = replace(feed, records_path=best.records_path)
    envelope = Envelope(wrapped_feed)
    fits_all = all(envelope.has_records(record) for sample in samples for record in sample.records)
    if fits_all and (is_wrapper or all(len(first) == 1 for first in firsts)):
        return wrapped_feed, []
    return feed, [f"If each inner object should be a row: {toml_line('records_path', best.records_path)}"]


def _are_events(records: Sequence[Any], unwrap: str) -> bool:
    """Whether they are that service's events, tombstones aside. A record of one's own may have an op, too."""
    try:
        events = list(filter(None, map(READERS[unwrap], records)))
    except BadRecordError:
        return False
    return bool(events) and all(event.row or event.source for event in events)


def _for_events(feed: Feed, samples: Sequence[Sample]) -> tuple[Feed, list[dict[Any, Any]], list[str]]:
    """The feed with a likely key, the rows' values that no schema gives a type, and remarks."""
    rows, named = [], set()
    for sample in samples:
        unwrapper = Unwrapper(replace(feed, key=("any",)), UNDECLARED, Schema(), partial(getattr, sample, "schema"))
        for record in sample.records:
            with suppress(BadRecordError):
                if (event := unwrapper.event(record)) and event.row:
                    named.add(event.key)
                    rows.append({} if event.schema or sample.schema else event.row)
                    rows[-1] |= {key: event.row[key] for key in ("id", "_id") if key in event.row}
    if feed.key or (rows and all(named)):
        return feed, rows, []
    if key := next((key for key in ("_id", "id") if rows and all(key in row for row in rows)), None):
        return replace(feed, key=(key,)), rows, []
    return feed, rows, ["For a view of the current rows, set key to the source table's primary key."]
