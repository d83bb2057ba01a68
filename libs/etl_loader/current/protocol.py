"""What a refresh needs from a destination."""

from collections.abc import Sequence
from typing import Protocol

from etl_core.model.loads import Load
from etl_core.state.current import Refreshed


class StoredCurrent(Protocol):
    """One feed's stored current table, for one run. It may raise ForeignTableError, as a destination does."""

    @property
    def layout(self) -> str:
        """A digest of everything that invalidates the parts when it changes. Empty if the feed has no table yet."""

    def merge(self, last: Refreshed, loads: Sequence[Load] | None) -> Refreshed | None:
        """`last` with new parts that also have these loads' rows. Without `loads`, they are made from the whole table.

        None if that takes the whole table. No reader sees a part.
        """

    def publish(self, merged: Refreshed) -> int:
        """Makes the stored table show these parts, and deletes older ones. Returns how many it has had to write."""
