"""One task: a byte range of a file, read in one pass and written as Parquet.

The columns are a guess, made from the stored schema and the start of the file. The task reports the statistics that it
met, and the driver has the range read again if the guess turns out wrong.
"""

from dataclasses import replace
from functools import partial

from etl_core.model.loads import Counts
from etl_loader.advice.hints import describe_first
from etl_loader.errors import BadFileError, MalformedError
from etl_loader.keys.fields import KeyFields
from etl_loader.reading.chunk import RecordChunk, Reject
from etl_loader.reading.json.arrow_reader import ArrowReader, ArrowRows
from etl_loader.reading.json.block_reader import BlockReader
from etl_loader.reading.json.boundaries import LINE_CUT_OFF, LOOK_BACK_BYTES, guess_start, has_lines
from etl_loader.reading.json.cursor import Cursor
from etl_loader.reading.json.envelopes import Envelope
from etl_loader.reading.json.walker import Position, Walker
from etl_loader.reading.source import Source
from etl_loader.reading.text import open_text
from etl_loader.schema.declarations.enforcer import Enforcer
from etl_loader.schema.stats import StatsCollector
from etl_loader.staging.row_writer import RowWriter
from etl_loader.staging.tasks import END_OF_FILE, Outcome, Storage, Task
from etl_loader.staging.writers import RejectWriter, part_writer

# Enough for a later range to guess the columns from the file's start, too little to outweigh a single record.
_SAMPLE_WEIGHT = 1e-12
_REJECTS_SHOWN = 10
_QUOTED_BYTES = 40


def read_range(storage: Storage, task: Task) -> Outcome:
    return _Range(storage, task).read()


class _Range:
    def __init__(self, storage: Storage, task: Task) -> None:
        self._task = task
        self._options = task.options
        self._tuning = task.options.tuning
        self._source = Source(task.load.file.size, partial(storage.read, task.load.file))
        self._parts = part_writer(storage, task.load, task.options, final=not task.options.feed.transform)
        self._rejects = RejectWriter(storage, task.load, task.options)
        self._collector = StatsCollector(task.schema.input, task.options.declared)
        self._enforcer = Enforcer(task.options.declared, task.options.hash_key)
        self._outcome = Outcome(began=task.resume, stats=self._collector.stats)
        self._cursor = Cursor(iter(()))
        self._rows = self._rejected = 0
        self._is_abandoned = False
        self._keys = KeyFields.of(task.options.feed)
        self._writer = RowWriter(self._parts, task.options, self._outcome)

    def read(self) -> Outcome:
        outcome = self._outcome
        try:
            self._read()
            if not self._is_abandoned:
                outcome.columns, outcome.parts = self._writer.columns, self._parts.finish()
            outcome.rejects = self._rejects.finish()
        except BadFileError as error:
            place = "" if error.at is None else f"At {self._cursor.place(error.at)}: "
            outcome.error = place + error.reason + (self._quote(error.at) if isinstance(error, MalformedError) else "")
        finally:
            self._parts.abandon()
        outcome.unmatched, outcome.withheld = self._enforcer.unmatched, self._enforcer.redactor.withheld
        rows = self._rows - outcome.misfits
        outcome.counts = Counts(rows + self._rejected, rows, self._rejected, self._writer.rescued)
        return outcome

    def _read(self) -> None:
        task, outcome, envelope = self._task, self._outcome, Envelope(self._options.feed, self._task.load.file.name)
        text_format, text = open_text(self._source, self._options.feed.encoding, 0 if task.start else task.stop)
        if task.start and not text_format.can_be_split:
            return
        self._cursor, outcome.text_format = Cursor(text, 0, text_format.encoding), text_format
        lines = has_lines(self._cursor)
        redacts = self._options.declared.redacts
        walker = Walker(self._cursor, envelope, lines=lines, no_pieces=redacts)
        stop = task.stop if text_format.can_be_split else END_OF_FILE
        weight = _SAMPLE_WEIGHT if task.start else 1
        sample = RecordChunk(1, self._tuning.chunk_records, self._collector, self._enforcer, None, weight, self._keys)
        walker.walk(sample, self._tuning.sample_bytes)
        if redacts and (not lines or (walker.position or Position(0)).inside):
            # A wrong guess at a range's start would stage inner objects as records, where no path leads to their keys.
            if task.start:
                return
            stop = END_OF_FILE
        self._learn(has_rows=False)
        if not task.start:
            self._store(sample, None)
            outcome.layout = walker.layout
            if sample.records:
                outcome.first_record = describe_first(sample.records[0].value, self._options.feed)
            number = sample.next_number
        elif began := self._seek(walker.position, lines):
            outcome.began, walker = began, Walker(self._cursor, envelope, lines=lines, resume=began, no_pieces=redacts)
            # No range knows how many records lie before it, but it cannot be more than there are bytes.
            number = began.offset + 1
        else:
            return
        del sample
        self._read_on(walker, envelope, number, stop, lines)
        outcome.envelope_fields, outcome.left_out = envelope.found, tuple(envelope.left_out)
        outcome.column_fit = self._writer.column_fit()

    def _seek(self, after_sample: Position | None, lines: bool) -> Position | None:
        """Moves to the range's first record."""
        task = self._task
        start = task.resume.offset if task.resume else max(0, task.start - LOOK_BACK_BYTES)
        self._cursor = Cursor(self._source.chunks(start, task.stop), start)
        if task.resume or after_sample is None:
            return task.resume
        offset = guess_start(self._cursor, task.start, in_array=after_sample.in_array, lines=lines)
        self._cursor.offset = offset or start
        return None if offset is None else replace(after_sample, offset=offset)

    def _read_on(self, walker: Walker, envelope: Envelope, number: int, stop: int, lines: bool) -> None:
        cursor, tuning, redacts = self._cursor, self._tuning, self._options.declared.redacts
        reader = BlockReader(self._collector, self._enforcer, self._keys, tuning)
        # The first chunks are short, so that the fast path soon profits from what the exact path learns.
        length = max(tuning.sample_bytes, tuning.chunk_bytes // 8)
        while (position := walker.position) and position.offset < stop:
            cursor.forget()
            reader.expect(self._writer.columns, self._writer.often_rescued)
            is_fast = tuning.fast and not self._keys.unwrap
            fast = ArrowReader(cursor, envelope, reader, tuning, lines=lines, no_pieces=redacts) if is_fast else None
            chunk = RecordChunk(number, tuning.chunk_records, self._collector, self._enforcer, fast, 1, self._keys)
            walker.walk(chunk, min(stop, position.offset + min(length, tuning.chunk_bytes)))
            arrow_rows = fast.collect() if fast else None
            if chunk.records:
                self._learn(has_rows=self._rows > 0 or arrow_rows is not None)
            self._store(chunk, arrow_rows)
            number, length = chunk.next_number, min(2 * length, tuning.chunk_bytes)
        self._outcome.ended = position

    def _learn(self, *, has_rows: bool) -> None:
        task = self._task
        columns = self._options.written(
            task.schema if task.settled else self._options.grown(task.schema, self._collector.stats)
        )
        if columns == self._writer.columns:
            return
        if has_rows:
            # The range will be read again. What is left of this pass only gathers statistics and rejects.
            self._is_abandoned = True
            self._parts.abandon()
        self._writer.expect(columns)

    def _store(self, chunk: RecordChunk, arrow_rows: ArrowRows | None) -> None:
        self._rows += len(chunk.records) + (len(arrow_rows.table) if arrow_rows else 0)
        self._outcome.tombstones += chunk.tombstones
        misfits = [] if self._is_abandoned else self._writer.write(chunk.records, arrow_rows)
        self._outcome.misfits += len(misfits)
        for reject in sorted(chunk.rejects + misfits):
            self._reject(reject)

    def _reject(self, reject: Reject) -> None:
        cursor, outcome = self._cursor, self._outcome
        place = cursor.place(reject.start)
        reason = f"At {cursor.place(reject.at)}: {reject.reason}"
        self._rejects.add(
            reject.number, place, reason, cursor.original(reject.start, reject.end), outcome.text_format.encoding
        )
        self._rejected += 1
        outcome.ends_mid_record = reject.reason == LINE_CUT_OFF and not cursor.bytes(reject.end, reject.end + 1)
        if len(outcome.first_rejects) < _REJECTS_SHOWN:
            outcome.first_rejects.append(reason + (self._quote(reject.at) if reject.at > reject.start else ""))

    def _quote(self, at: int | None) -> str:
        """The text at a fault, only in a dry run: any other error goes to logs, the ledger and lineage."""
        if self._options.run_id is not None or at is None:
            return ""
        line = self._cursor.bytes(at, at + _QUOTED_BYTES).partition(b"\n")[0].decode(errors="replace").strip()
        return f" The text there is {line!r}." if line else ""
