"""The keys under which a file's columns go: those that the feed already knows, however the header spells them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from etl_core.config.feed import Feed
from etl_core.config.paths import parse_path
from etl_loader.schema.columns import Columns, live
from etl_loader.schema.declarations import Declared
from etl_loader.schema.protected_keys import Place

_IGNORED = re.compile(r"[\s_\ufeff\u200b\"]+|(?<=\w)-(?=\w)")


def folded(name: str) -> str:
    """The name without letter case and spacing: `Order ID`, `order_id` and `orderId` give the same."""
    return _IGNORED.sub("", unicodedata.normalize("NFKC", name).casefold())


def numbered(index: int) -> str:
    """The key of a column that has no name."""
    return f"column_{index + 1}"


class KnownKeys:
    """The top-level keys that a feed's table has or its settings name."""

    def __init__(self, feed: Feed, declared: Declared, columns: Columns) -> None:
        self.stored = [key for key in live(columns) if key is not None and key not in feed.keys_from_name]
        self.protected = [each.keys[0] for each in declared.declarations if each.redaction]
        paths = (*feed.key, *feed.order_by, *feed.deleted_when, *filter(None, [feed.partition_by]))
        self.named = [*(each.keys[0] for each in declared.declarations), *(parse_path(path)[0][0] for path in paths)]
        self._kept = {each.keys[0] for each in declared.declarations if each.is_kept}
        self._protections = Place.of_record(declared.declarations)
        # A protected key comes first, so that no other spelling of it escapes its drop or hash.
        self._keys = list(dict.fromkeys((*self.protected, *self.stored, *self.named)))
        self._by_folded = {folded(key): key for key in reversed(self._keys)}

    def count(self, names: Iterable[str]) -> int:
        """How many of the names are known."""
        return sum(folded(name) in self._by_folded for name in names)

    def is_protected(self, key: str) -> bool:
        return key not in self._kept and self._protections.child(key) is not None

    def keys_for(self, names: Sequence[str]) -> list[str]:
        """A key for each name, without repeats."""
        names = [name.strip() or numbered(index) for index, name in enumerate(names)]
        exact = set(self._keys).intersection(names)
        keys: dict[str, None] = {}
        repeats: dict[str, int] = {}
        taken = set(names)
        for name in names:
            key = self._by_folded.get(folded(name), name)
            is_protected = key not in self._kept and key in self.protected
            if not is_protected and (name in exact or key in exact or key in keys):
                key = name
            first = key
            while key in keys or (key != first and key in taken):
                repeats[first] = repeats.get(first, 1) + 1
                # A dot makes it a part of the protected key.
                key = f"{first}{'.' if self.is_protected(first) else '_'}{repeats[first]}"
            if key != first and (known := self._by_folded.get(folded(key), key)) not in keys and known not in taken:
                key = key if self.is_protected(first) else known
            keys[key] = None
        return list(keys)
