"""A table that loads files through the job's own code, with memory for storage and a loop for Spark."""

import io
import json
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq

from etl_core.config.feed import Feed
from etl_core.model.loads import Failed, Load, SourceFile, StagedObject
from etl_loader.reading.tuning import Tuning
from etl_loader.schema.columns import SOURCE_COLUMNS, Schema
from etl_loader.schema.declarations import Declared, read_declarations
from etl_loader.schema.rule_changes import with_rules
from etl_loader.schema.widening import widened, with_wanted
from etl_loader.staging.driver import Reading
from etl_loader.staging.engine import InProcessEngine
from etl_loader.staging.tasks import PartFormat, ReadOptions
from etl_loader.staging.widened_files import TooNarrow
from etl_transform import read_to_staging

LANDED_AT = datetime(2026, 3, 4, 23, 59, 58, 123456, UTC)
HASH_KEY = b"k" * 32
OURS = {column.name for column in SOURCE_COLUMNS}

EXACT = Tuning(fast=False)
# Brings the fast path and several ranges to bear on a file of a few kilobytes.
TINY = Tuning(smallest_range=2000, sample_bytes=300, chunk_bytes=1500, wary_bytes=200)


def lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


@dataclass
class Loaded:
    staged: object
    files: list
    rejects: list

    @property
    def counts(self):
        return self.staged.counts

    @property
    def notes(self):
        return "\n".join(self.staged.notes)

    @property
    def arrow(self):
        # Arrow's threads can abort an exiting interpreter while they still hold a Python file.
        return pa.concat_tables(pq.ParquetFile(io.BytesIO(file)).read(use_threads=False) for file in self.files)

    @property
    def full_rows(self):
        return self.arrow.to_pylist() if self.files else []

    @property
    def rows(self):
        """Without the source columns, and without nulls at any depth."""
        return [compact({name: value for name, value in row.items() if name not in OURS}) for row in self.full_rows]

    @property
    def rescued(self):
        return [json.loads(row["_rescued"] or "{}") for row in self.full_rows]

    @property
    def types(self):
        return {field["name"]: field["type"] for field in self.staged.schema if field["name"] not in OURS}


def compact(value):
    if isinstance(value, dict):
        return {key: compact(item) for key, item in value.items() if item is not None}
    return [compact(item) for item in value] if isinstance(value, list) else value


class Table:
    def __init__(self, tuning=None, cores=4):
        self.tuning = tuning or Tuning()
        self.cores = cores
        self.versions = [Schema()]
        self.objects = {}
        # The tasks of each would-be Spark job.
        self.jobs = []

    def load(self, content, **options):
        (result,) = self.load_together([content], **options)
        assert not isinstance(result, Failed), result.error
        return result

    def refusal(self, content, **options):
        before = list(self.versions)
        (result,) = self.load_together([content], **options)
        assert isinstance(result, Failed), result.rows
        assert self.versions == before
        return result.error

    def load_together(self, contents, *, fields=None, destination="parquet", name=None, **settings):
        loads = [Load(self._land(content, name), destination) for content in contents]
        declared = read_declarations(json.dumps({"fields": fields}), "schema.json") if fields else Declared()
        options = ReadOptions(
            Feed(**settings),
            declared,
            "run",
            self.tuning,
            PartFormat(partition_columns=destination == "bigquery"),
            HASH_KEY,
        )
        results, waiting = {}, loads
        while waiting:
            results |= read_to_staging(Reading(waiting, options, self, self))
            waiting = [load for load in waiting if isinstance(results[load.id], TooNarrow)]
            wanted = (one for load in waiting for one in results[load.id].widenings)
            if wider := widened(with_wanted(self.latest(), wanted)):
                self.rewrite(self.latest(), wider)
                self.save_successor(wider)
        return [self._read_back(results[load.id]) for load in loads]

    def as_left_by_0_2_0(self, fields):
        """That release recorded a new drop or hash, and kept the columns that the table had."""
        self.save_successor(with_rules(self.latest(), read_declarations(json.dumps({"fields": fields}), "schema.json")))

    def rewrite(self, before, after):
        """It keeps no rows to convert."""

    def latest(self):
        return self.versions[-1]

    def save_successor(self, grown):
        if won := grown.version == self.latest().version:
            self.versions.append(replace(grown, version=grown.version + 1))
        return won

    def read(self, file, start, end):
        return self.objects[file.name][start:end]

    def write(self, name, content, size):
        assert name not in self.objects
        self.objects[name] = content.read(size)
        return StagedObject(name, 1)

    def _land(self, content, name=None):
        name = name or f"input/{sum(name.startswith('input/') for name in self.objects)}.json"
        self.objects[name] = content.encode() if isinstance(content, str) else content
        return SourceFile("raw", name, 17, len(self.objects[name]), LANDED_AT)

    def run(self, tasks):
        self.jobs.append(tasks)
        return InProcessEngine(self).run(tasks)

    def _read_back(self, result):
        if isinstance(result, Failed):
            return result
        rejects = [json.loads(line) for file in result.rejects for line in self.objects[file.name].splitlines()]
        assert result.counts.records == result.counts.rows + result.counts.rejected
        assert result.counts.rejected == len(rejects)
        files = [self.objects[part.name] for part in result.parts]
        assert result.counts.rows == sum(pq.ParquetFile(io.BytesIO(file)).metadata.num_rows for file in files)
        return Loaded(result, files, rejects)
