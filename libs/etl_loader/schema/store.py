"""The schema's versions in the state bucket. Each is written once, so concurrent batches cannot both add one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime

from etl_core.config.feed import DEFAULT_FEED, Feed, feed_names
from etl_core.errors import UnavailableError
from etl_core.state.bucket import Bucket
from etl_core.state.documents import decode, encode
from etl_core.state.tasks import with_table_version
from etl_loader.schema.columns import Schema

# Names count down from here, so that a listing starts with the newest version.
_LAST = 99_999_999
_VERSION = re.compile(r".*/\d{8}-v\d+\.json")


def schema_folder(feed_name: str, table_version: str = "") -> str:
    if table_version:
        return f"feeds/{feed_name}/versions/{table_version}/schema/"
    return feed_names(feed_name).schema_folder


@dataclass(frozen=True)
class SchemaStore:
    state: Bucket
    feed_name: str = DEFAULT_FEED
    # Each rebuild starts a schema of its own.
    table_version: str = ""

    @classmethod
    def of_live_table(cls, state: Bucket, feed: Feed) -> "SchemaStore":
        return cls(state, feed.name, with_table_version(feed, state).table_version)

    @property
    def _folder(self) -> str:
        return schema_folder(self.feed_name, self.table_version)

    def latest(self) -> Schema:
        # A listing brings a short document with it, so one call is enough unless a stray object comes first.
        if (first := next(self.state.documents(self._folder, limit=1), None)) is None:
            return Schema()
        if _VERSION.fullmatch(first.name):
            return decode(Schema, first.text, f"gs://{self.state.name}/{first.name}")
        if (name := next(filter(_VERSION.fullmatch, self.state.names(self._folder)), None)) is None:
            return Schema()
        if (stored := self.state.read(name)) is None:
            raise UnavailableError(f"gs://{self.state.name}/{name} was deleted while it was being read.")
        return decode(Schema, stored.text, f"gs://{self.state.name}/{name}")

    def versions(self) -> Iterator[tuple[Schema, datetime]]:
        """Each version and when it was stored, newest first."""
        for stored in self.state.documents(self._folder):
            if _VERSION.fullmatch(stored.name):
                yield decode(Schema, stored.text, f"gs://{self.state.name}/{stored.name}"), stored.written_at

    def save_successor(self, grown: Schema) -> bool:
        """Stores what was grown from version `grown.version` as the next one. False if that exists already."""
        version = grown.version + 1
        name = f"{self._folder}{_LAST - version:08}-v{version}.json"
        return self.state.write(name, encode(replace(grown, version=version)))
