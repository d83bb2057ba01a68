"""Maps: objects whose keys are data, such as ids or user names, and so must not become columns."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from etl_loader.schema.paths import Key

# A nested object with more keys than this, or any object with more that look like ids, is a map.
MAX_FIELDS = 500
MAX_ID_FIELDS = 100
# A record may hold a few objects of one shape, such as its addresses. More than this are the entries of a map.
MAX_ALIKE = 20
# A longer key is data too. It gets no column, since the schema and each rescued value's path would repeat it.
MAX_KEY_LENGTH = 1024

# An object whose keys all look like ids is a map, unless they are few and short, as years and status codes are.
_FEWEST_IDS = 5
_SHORTEST_ID = 6
_ID = re.compile(r"-?\d+|[0-9a-fA-F]{16,}|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|\d{4}-\d\d-\d\d([T ].*)?")

# For each key of an object, the keys inside its value.
InnerKeys = Mapping[Key, Collection[Key]]


def looks_like_id(key: Key) -> bool:
    return key is not None and _ID.fullmatch(key) is not None


def is_too_long(key: Key) -> bool:
    return key is not None and len(key) > MAX_KEY_LENGTH


def is_map(inner_keys: InnerKeys) -> bool:
    """For a nested object that has no columns yet."""
    ids = sum(map(looks_like_id, inner_keys))
    if ids == len(inner_keys) and (ids >= _FEWEST_IDS or any(len(key or "") >= _SHORTEST_ID for key in inner_keys)):
        return True
    is_past_a_limit = len(inner_keys) > MAX_FIELDS or ids > MAX_ID_FIELDS or any(map(is_too_long, inner_keys))
    return is_past_a_limit or bool(map_entries(inner_keys))


def map_entries(inner_keys: InnerKeys) -> set[Key]:
    """The keys whose values are objects of one shape, if there are more than MAX_ALIKE of them.

    A shape may have optional keys: its objects all have the commonest key, and mostly keys that many others have.
    """
    if len(inner_keys) <= MAX_ALIKE:
        return set()
    shapes = {key: _shape(inner) for key, inner in inner_keys.items() if inner}
    counts = Counter(key for shape in shapes.values() for key in shape)
    commonest = max(counts, key=lambda key: (counts[key], key or ""), default=None)
    usual = {key for key, count in counts.items() if count > min(MAX_ALIKE, len(shapes) / 4)}
    alike = {key for key, shape in shapes.items() if commonest in shape and 2 * len(shape & usual) > len(shape)}
    return alike if len(alike) > MAX_ALIKE else set()


def _shape(keys: Iterable[Key]) -> set[Key]:
    """All ids count as one key, so that maps inside a map are alike."""
    return {None if looks_like_id(key) else key for key in keys}
