"""A feed's rules, applied to one record at a time. This is the exact path, which defines the result in every format."""

import re
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from etl_core.config.feed import SNAPSHOT, Feed
from etl_core.model.loads import SourceFile
from etl_core.model.snapshots import delivery_time
from etl_loader.errors import BadRecordError
from etl_loader.keys.fields import KeyFields, is_delete, require_fields, retirement, with_sort_keys
from etl_loader.schema.rules import Enforcer
from etl_loader.schema.stats import StatsCollector
from etl_loader.schema.values import Repeats
from etl_loader.streams.events import CREATE, DELETE, UNCHANGED
from etl_loader.streams.unwrapper import Unwrapper, row_of

# Fields that a record is given, from its envelope or its file's name.
Added = dict[str, Any]

# Enough to guess the columns from, too little to outweigh a single record.
SLIGHT_WEIGHT = 1e-12

_FOLDER = re.compile(r"([^/=]+)=([^/]*)/")
# What Spark and Hive name the folder of rows that have no value.
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


class RecordRules:
    """Unwraps, checks and redacts the records of one range, and gathers their statistics."""

    def __init__(
        self, feed: Feed, file: SourceFile, collector: StatsCollector, enforcer: Enforcer, unwrapper: Unwrapper | None
    ) -> None:
        self.keys = KeyFields.of(feed, unwrapper.stream if unwrapper else None)
        self.collector = collector
        self.enforcer = enforcer
        self.unwrapper = unwrapper
        self.path_values = file_values(feed, file)
        self._feed = feed
        self._declared = {declaration.keys for declaration in enforcer.declared.declarations if declaration.type}

    def apply(self, value: Any, added: Added, at: int, weight: float) -> list[Any]:
        """The record as it is to be stored. A tombstone gives none, and a change of key two. Raises BadRecordError."""
        values = self._changed_rows(value, self.unwrapper) if self.unwrapper else (value,)
        records = [self._checked(each, added, at) for each in values]
        for record in records:
            self.collector.add(record, weight)
        return records

    def _changed_rows(self, record: Any, unwrapper: Unwrapper) -> list[Any]:
        if (event := unwrapper.event(record)) is None:
            return []
        if unwrapper.needs_key and not self.keys.key:
            self.keys = KeyFields.of(self._feed, unwrapper.stream)
        if event.before and (old := retirement(event.before, event.row, self.keys)):
            # As Debezium itself reports a change of the primary key.
            return [row_of(replace(event, op=DELETE, row=old)), row_of(replace(event, op=CREATE))]
        return [row_of(event)]

    def _checked(self, value: Any, added: Added, at: int) -> Any:
        if added or self.path_values:
            value = with_added(value, self.path_values | added)
        if self.keys.key:
            require_fields(value, self.keys)
        if self.enforcer.declared.declarations:
            left_out = value.get(UNCHANGED) if self.unwrapper else None
            unchanged = left_out if isinstance(left_out, dict) else ()
            if reason := self.enforcer.fault(value, is_delete=is_delete(value, self.keys), unchanged=unchanged):
                raise BadRecordError(reason)
            value = self.enforcer.redacted(value, at)
        return with_sort_keys(value, self.keys, self._declared) if self.keys.order else value

    def expect(self, specimen: dict[str, Any]) -> None:
        """Counts a made-up record of the file's own schema, so that a new key has its column even if it is all null."""
        if not self.keys.unwrap:
            record = self.enforcer.redactor.redacted(with_added(specimen, dict.fromkeys(self.path_values)))
            known = self.collector.known.fields
            self.collector.add({key: value for key, value in record.items() if key not in known}, SLIGHT_WEIGHT)


def folder_values(name: str) -> dict[str, str | None]:
    """The key=value folders of an object's name."""
    return {unquote(key): None if value == _NULL_FOLDER else unquote(value) for key, value in _FOLDER.findall(name)}


def path_values(feed: Feed, name: str) -> Added:
    """The values of the feed's path_columns in an object's name."""
    folders = folder_values(name)
    return {key: folders[key] for key in feed.path_columns if key in folders}


def file_values(feed: Feed, file: SourceFile) -> Added:
    """The fields that every record of the file is given."""
    return path_values(feed, file.name) | ({SNAPSHOT: delivery_time(feed, file).isoformat()} if feed.snapshot else {})


def with_added(record: Any, added: Added) -> dict[Any, Any]:
    """The record with the added fields. Where its own value differs, that wins, and the added one will be rescued."""
    own: dict[Any, Any] = record if isinstance(record, dict) else {None: record}
    pairs = [(key, value) for key, value in added.items() if key not in own or value not in (None, own[key])]
    pairs += own.items()
    return plain if len(plain := dict(pairs)) == len(pairs) else Repeats(pairs)
