"""A feed's rules, applied to one record at a time. This is the exact path, which defines the result in every format."""

import re
from typing import Any
from urllib.parse import unquote

from etl_core.config.feed import Feed
from etl_loader.errors import BadRecordError
from etl_loader.keys.debezium import unwrap
from etl_loader.keys.fields import KeyFields, is_delete, require_fields
from etl_loader.schema.rules import Enforcer
from etl_loader.schema.stats import StatsCollector
from etl_loader.schema.values import Repeats

# Fields that a record is given, from its envelope or its file's name.
Added = dict[str, Any]

TOMBSTONE = object()
# Enough to guess the columns from, too little to outweigh a single record.
SLIGHT_WEIGHT = 1e-12

_FOLDER = re.compile(r"([^/=]+)=([^/]*)/")
# What Spark and Hive name the folder of rows that have no value.
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


class RecordRules:
    """Unwraps, checks and redacts the records of one range, and gathers their statistics."""

    def __init__(self, feed: Feed, name: str, collector: StatsCollector, enforcer: Enforcer) -> None:
        self.keys = KeyFields.of(feed)
        self.collector = collector
        self.enforcer = enforcer
        self.path_values = path_values(feed, name)

    def apply(self, value: Any, added: Added, at: int, weight: float) -> Any:
        """The record as it is to be stored, or TOMBSTONE for a null after a delete. Raises BadRecordError."""
        if self.keys.unwrap and (value := unwrap(value)) is None:
            return TOMBSTONE
        if added or self.path_values:
            value = with_added(value, self.path_values | added)
        if self.keys.key:
            require_fields(value, self.keys)
        if self.enforcer.declared.declarations:
            if reason := self.enforcer.fault(value, is_delete=is_delete(value, self.keys)):
                raise BadRecordError(reason)
            value = self.enforcer.redacted(value, at)
        self.collector.add(value, weight)
        return value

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


def with_added(record: Any, added: Added) -> dict[Any, Any]:
    """The record with the added fields. Where its own value differs, that wins, and the added one will be rescued."""
    own: dict[Any, Any] = record if isinstance(record, dict) else {None: record}
    pairs = [(key, value) for key, value in added.items() if key not in own or value not in (None, own[key])]
    pairs += own.items()
    return plain if len(plain := dict(pairs)) == len(pairs) else Repeats(pairs)
