"""A rebuild's first reading of its files. It writes no rows, and gives each key the type that suits all the files."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from etl_core.model.loads import Failed, Load, Staged, rebuild_folder
from etl_core.state.documents import decode, encode
from etl_loader.errors import BadFileError
from etl_loader.run import JobRun, Unread
from etl_loader.schema.columns import Schema, Stream
from etl_loader.schema.paths import Key
from etl_loader.schema.readings import TypeCounts
from etl_loader.schema.rule_changes import hashed_paths, with_rules
from etl_loader.schema.stats import FieldStats
from etl_loader.schema.store import SchemaStore
from etl_loader.schema.widener import RECENT_VALUES, EarlierFile, Recent
from etl_loader.staging.driver import Reading, with_declarations
from etl_loader.staging.file_reading import FileReading, failed
from etl_loader.staging.tasks import ReadOptions
from etl_loader.streams.unwrapper import merged, stream_of

_READ_AT_ONCE = 1000


@dataclass(frozen=True)
class _StoredStats:
    """FieldStats as a document. Its fields are a list, since a key may be None, which no JSON key can."""

    key: Key
    values: TypeCounts
    elements: TypeCounts
    fields: tuple["_StoredStats", ...]
    new_keys: int
    new_ids: int
    is_large_map: bool
    # Only at the top: what the file's change events have shown.
    stream: Stream | None = None

    @classmethod
    def of(cls, stats: FieldStats, key: Key = None) -> "_StoredStats":
        fields = tuple(cls.of(inner, inner_key) for inner_key, inner in stats.fields.items())
        return cls(key, stats.values, stats.elements, fields, stats.new_keys, stats.new_ids, stats.is_large_map)

    def stats(self) -> FieldStats:
        fields = {inner.key: inner.stats() for inner in self.fields}
        return FieldStats(self.values, self.elements, fields, self.new_keys, self.new_ids, self.is_large_map)


def survey_files(job: JobRun, unread: Sequence[Unread]) -> Mapping[str, Staged | Failed]:
    """Stores each file's statistics. Its result has no parts, so that publishing it only ends the load."""
    state, loads = job.ledger.state, [item.load for item in unread]
    try:
        options = _options(job)
    except BadFileError as error:
        return {load.id: failed(load, error.reason) for load in loads}
    stream = None
    if (feed := job.plan.feed).unwrap:
        stream = Stream(plain_decimals=stream_of(feed, SchemaStore.of_live_table(state, feed).latest()).plain_decimals)
    reading = Reading(loads, options, _NoSchema(stream), job.engine)
    reading.read()
    sound = [file for file in reading.files if not file.error]
    state.each(
        lambda file: state.write(
            _name(file.load), encode(replace(_StoredStats.of(file.stats), stream=_stream_in(file)))
        ),
        sound,
    )
    return {f.load.id: failed(f.load, f.error) if f.error else Staged(f.counts) for f in reading.files}


def _stream_in(file: FileReading) -> Stream | None:
    return reduce(merged, filter(None, (outcome.findings.stream for outcome in file.outcomes)), None)


def save_common_schema(job: JobRun, version: str, surveyed: Sequence[Load]) -> None:
    """Stores the schema that suits all the surveyed files. Raises BadFileError if together they give no table."""
    state, stats = job.ledger.state, FieldStats()
    names = [_name(load) for load in sorted(surveyed, key=lambda load: (load.file.landed_at, load.file.name))]

    def documents() -> Iterator[_StoredStats]:
        for start in range(0, len(names), _READ_AT_ONCE):
            # One is missing only if the rebuild is over, and this run is late.
            for stored in filter(None, state.each(state.read, names[start : start + _READ_AT_ONCE])):
                yield decode(_StoredStats, stored.text, stored.name)

    streams = {each.stream for each in documents() if each.stream} if job.plan.feed.unwrap else set()
    # Rows that are carried over encoded will be decoded as the raw files' are, if there are any.
    stream = reduce(merged, {each for each in streams if not each.is_encoded} or streams, None)

    def files() -> Iterator[FieldStats]:
        for each in documents():
            decoded = dict(stream.decoders) if stream and each.stream and each.stream.is_encoded else {}
            yield replace(each, fields=tuple(field for field in each.fields if field.key not in decoded)).stats()

    for own in files():
        stats.merge(own)
    if stats.fields:
        options, old = _options(job), SchemaStore.of_live_table(state, job.plan.feed).latest()
        empty = with_rules(Schema(once_hashed=hashed_paths(old), stream=stream), options.declared)
        schema = options.grown(empty, stats)
        # What is a stray among all the files may be more in one of them, where it widens the column as in a load.
        while (wider := _widened_by_each(schema, files(), options)).input != schema.input:
            schema = wider
        SchemaStore(state, job.plan.feed.name, version).save_successor(schema)


def _widened_by_each(schema: Schema, files: Iterator[FieldStats], options: ReadOptions) -> Schema:
    earlier = deque[EarlierFile](maxlen=RECENT_VALUES)
    for stats in files:
        schema = options.grown(schema, stats, recent := Recent(lambda: earlier))
        rows = max((sum(node.values.kinds.values()) for node in stats.fields.values()), default=0)
        earlier.appendleft(EarlierFile(round(rows), recent.strays))
    return schema


@dataclass(frozen=True)
class _NoSchema:
    """A schema store that stays empty, so that a reading gathers statistics on every key."""

    stream: Stream | None

    def latest(self) -> Schema:
        return Schema(stream=self.stream)

    def save_successor(self, grown: Schema) -> bool:
        return True


def _options(job: JobRun) -> ReadOptions:
    return with_declarations(ReadOptions(job.plan.feed), job.plan.stage, job.processed, job.hash_key)


def _name(load: Load) -> str:
    return f"{rebuild_folder(load.rebuild)}stats/{load.id}.json"
