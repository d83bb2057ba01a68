"""One file as the driver sees it: the ranges it is cut into, and what their outcomes add up to."""

from collections import Counter
from dataclasses import astuple, replace
from functools import cached_property
from math import ceil

from etl_core.model.loads import Counts, Failed, Load, Staged, StagedObject
from etl_core.surrogates import escape_surrogates
from etl_loader.advice.hints import keyed_file_error
from etl_loader.errors import BadFileError
from etl_loader.reading.tuning import Tuning
from etl_loader.schema.columns import PARTITION_COLUMNS, SOURCE_COLUMNS, Columns, Schema, bigquery_fields, live
from etl_loader.schema.stats import FieldStats
from etl_loader.schema.store import added_columns
from etl_loader.staging.notes import load_notes
from etl_loader.staging.tasks import END_OF_FILE, Outcome, ReadOptions, Task

# After this many wrong guesses at where a range starts, one task reads the rest of the file.
_REPAIRS = 2
_NAME_LENGTH = 80
# The ledger keeps these for every load, so they must stay short.
_RESCUED_PATHS_KEPT = 5
_NEW_COLUMNS_KEPT = 50


def range_starts(size: int, cores: int, tuning: Tuning) -> list[int]:
    """The offsets that cut a file into equal ranges. Their number is a multiple of the cores, so that none idles."""
    rounds = ceil(size / (cores * tuning.largest_range))
    count = max(1, min(rounds * cores, size // tuning.smallest_range))
    return [size * index // count for index in range(count)]


class FileReading:
    def __init__(self, load: Load, schema: Schema, options: ReadOptions, cores: int) -> None:
        self.load = load
        self.error: str | None = None
        self.options = options
        starts = range_starts(load.file.size, cores, options.tuning)
        stops = [*starts[1:], END_OF_FILE]
        self._tasks = [Task(load, start, stop, schema, options) for start, stop in zip(starts, stops, strict=True)]
        self._outcomes: dict[int, Outcome] = {}
        self._repairs = 0
        self._new_columns: list[str] = []
        self._transformed: tuple[tuple[StagedObject, ...], int] | None = None

    @property
    def outcomes(self) -> list[Outcome]:
        return [self._outcomes[task.start] for task in self._tasks if task.start in self._outcomes]

    @property
    def counts(self) -> Counts:
        return Counts(*map(sum, zip(*(astuple(outcome.counts) for outcome in self.outcomes), strict=True)))

    @property
    def parts(self) -> tuple[StagedObject, ...]:
        return tuple(part for outcome in self.outcomes for part in outcome.parts)

    @property
    def rescued_paths(self) -> Counter[str]:
        return sum((outcome.rescued_paths for outcome in self.outcomes), Counter())

    @property
    def first_rejects(self) -> list[str]:
        return [reason for outcome in self.outcomes for reason in outcome.first_rejects]

    @cached_property
    def stats(self) -> FieldStats:
        """The statistics of the whole file, kept from its first reading."""
        stats = FieldStats()
        for outcome in self.outcomes:
            stats.merge(outcome.stats)
        return stats

    def accept(self, task: Task, outcome: Outcome) -> None:
        self._outcomes[task.start] = outcome
        if task.settled and outcome.error:
            self.error = outcome.error

    def unread(self) -> list[Task]:
        """The tasks still to run. A range that did not begin where the one before it ended is read again."""
        if not self._outcomes:
            return self._tasks
        outcomes = self.outcomes
        for index, outcome in enumerate(outcomes):
            if index and outcome.began != outcomes[index - 1].ended:
                return [self._repair(index)]
            if outcome.error or outcome.ended is None:
                del self._tasks[index + 1 :]
                self.error = outcome.error or self._too_many_rejects(sum(each.misfits for each in self.outcomes))
                break
        return []

    def grown(self, schema: Schema) -> Schema:
        """The schema with the columns that this file needs. Raises BadFileError."""
        grown = self.options.grown(schema, self.stats)
        if error := keyed_file_error(self.outcomes[0].first_record, grown.input, self.stats, self.options.declared):
            raise BadFileError(error)
        self._new_columns = added_columns(grown, schema)
        return grown

    def misread(self, schema: Schema, columns: Columns) -> list[Task]:
        """The tasks to run again because they guessed other columns."""
        return [
            replace(task, schema=schema, resume=outcome.began, settled=True)
            for task, outcome in zip(self._tasks, self.outcomes, strict=True)
            if (outcome.counts.rows or outcome.misfits) and outcome.columns != columns
        ]

    def check_rejects(self) -> None:
        """Fails the file if it has too many rejects, counting the records whose key does not fit the final columns."""
        self.error = self.error or self._too_many_rejects(0)

    def transformed(self, parts: tuple[StagedObject, ...], rows: int) -> None:
        self._transformed = parts, rows

    def result(self, schema: Schema, before: Schema) -> Staged | Failed:
        counts = self.counts
        if self.error:
            return failed(self.load, self.error, Counts(counts.records, 0, counts.rejected, 0))
        parts, rows = self._transformed or (self.parts, counts.rows)
        # Nobody knows what a transform did to a column, even to one that kept its name.
        copied = () if self.options.feed.transform else self.options.written(schema)
        keys = {column.name: key for key, column in live(copied).items() if key is not None}
        had = {path for outcome in self.outcomes for path in (*outcome.column_fit.filled, *outcome.column_fit.rescued)}
        ours = SOURCE_COLUMNS + (PARTITION_COLUMNS if self.options.part_format.partition_columns else ())
        # A transform runs once the batch's files are read, so its columns count as new for each of them.
        new_columns = added_columns(schema, before) if self.options.feed.transform else self._new_columns
        return Staged(
            replace(counts, rows=rows),
            parts,
            tuple(reject for outcome in self.outcomes for reject in outcome.rejects),
            bigquery_fields(schema.output + ours),
            {name: key for name, key in keys.items() if (key,) in had},
            tuple(load_notes(self, schema, before)),
            schema.partitioning.column if schema.partitioning else None,
            {path[:_NAME_LENGTH]: count for path, count in self.rescued_paths.most_common(_RESCUED_PATHS_KEPT)},
            tuple(new_columns[:_NEW_COLUMNS_KEPT]),
            absent_keys={name: key for name, key in keys.items() if (key,) not in had},
        )

    def _repair(self, index: int) -> Task:
        outcomes = self.outcomes
        self._repairs += 1
        task = replace(self._tasks[index], resume=outcomes[index - 1].ended)
        if outcomes[index].began is None or self._repairs > _REPAIRS:
            task = replace(task, stop=END_OF_FILE)
        self._tasks[index] = task
        return task

    def _too_many_rejects(self, in_doubt: int) -> str | None:
        """Why the file fails for its rejects, if it does. `in_doubt` of them may yet fit, and count as rows."""
        counts, allowed = self.counts, self.options.feed.max_rejected_fraction
        counts = replace(counts, rows=counts.rows + in_doubt, rejected=counts.rejected - in_doubt)
        if not counts.rejected or (counts.rows and counts.rejected / counts.records <= allowed):
            return None
        if not counts.rows:
            return f"{self.first_rejects[0]} No record of the file can be loaded."
        return (
            f"{self.first_rejects[0]} In all, {counts.rejected:,} of {counts.records:,} records are bad, more than "
            f"max_rejected_fraction={allowed:g} allows; raise it to load the rest."
        )


def failed(load: Load, reason: str, counts: Counts | None = None) -> Failed:
    return Failed(escape_surrogates(f"{load.file.name}: {reason}"), counts or Counts())
