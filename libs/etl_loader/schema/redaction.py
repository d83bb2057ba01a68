"""`drop` and `hash`. They are applied to a record before its columns are inferred or any of it is written."""

import hashlib
import hmac
from collections.abc import Collection, Iterable
from typing import Any, Literal

from etl_loader.errors import BadFileError
from etl_loader.schema.declarations import Declaration
from etl_loader.schema.paths import spell
from etl_loader.schema.protected_keys import Match, Place
from etl_loader.schema.types import scalar_text
from etl_loader.schema.values import bytes_of, json_text

NOT_AN_OBJECT = "The record is not an object, so drop and hash cannot find their keys in it. Correct the record."


class Redactor:
    """Drops and hashes the protected values of records."""

    def __init__(self, declarations: Collection[Declaration], hash_key: bytes) -> None:
        self.declarations = tuple(declaration for declaration in declarations if declaration.redaction)
        assert hash_key or not needs_hash_key(self.declarations)
        # The declared paths whose parent was left out whole, since it was not an object.
        self.withheld: set[str] = set()
        # The keys of the declarations that have met a value, in any spelling.
        self.matched: set[tuple[str, ...]] = set()
        self._keyed = hmac.new(hash_key, digestmod=hashlib.sha256)
        self._record = Place.of_record(declarations)

    def redacted(self, record: Any) -> Any:
        """A copy of the record without those values. Raises BadFileError for a key that may or may not be protected."""
        return self._object(record, self._record, ()) if self.declarations else record

    def digest(self, value: Any) -> str:
        """The HMAC of the value's text, or of its bytes."""
        text = scalar_text(value)
        mac = self._keyed.copy()
        mac.update(bytes_of(value) or (json_text(value) if text is None else text).encode(errors="surrogatepass"))
        return mac.hexdigest()

    def reach(
        self, keys: tuple[str, ...], *, is_scalar: bool = False
    ) -> Declaration | Literal["parent", "unsure"] | None:
        """What a reader of whole columns must do with this path.

        None: nothing. A declaration: apply it. "parent": ask again for each key inside. "unsure": use `redacted`.
        """
        place = self._record
        for depth, key in enumerate(keys, 1):
            if (child := place.child(key)) is None:
                return None
            if match := child.match:
                return match.declaration if match.is_exact and depth == len(keys) else "unsure"
            place = child
        return None if is_scalar and not place.inner else "parent"

    def _object(self, value: dict[Any, Any], place: Place, keys: tuple[str, ...]) -> dict[Any, Any]:
        pairs = []
        # `items` gives every occurrence of a repeated key.
        for key, item in value.items():
            if (child := place.child(key)) is None:
                pairs.append((key, item))
            elif (match := child.match) is None:
                pairs.append((key, self._parent(item, child, (*keys, key))))
            elif match.is_doubtful:
                raise _doubtful_key((*keys, key), match.declaration)
            else:
                if item is not None:
                    self.matched.add(match.declaration.keys)
                if match.declaration.redaction == "hash":
                    pairs.append((key, self._hashed(item, match)))
        return type(value)(pairs)

    def _parent(self, value: Any, place: Place, keys: tuple[str, ...]) -> Any:
        """A value that may have protected keys inside. Text might hold them too, in a form that cannot be searched."""
        if isinstance(value, dict):
            return self._object(value, place, keys)
        inner = place.inner
        if isinstance(value, list) and (not inner or all(item is None or isinstance(item, dict) for item in value)):
            return [self._parent(item, place, keys) for item in value]
        if value is None or not inner:
            return value
        # users_count and address_1 are no parents of users.*.ssn and address.street.
        if inner.shares_only_words and "{" not in json_text(value):
            return value
        if inner.is_doubtful:
            raise _doubtful_key(keys, inner.declaration)
        self.withheld.add(inner.declaration.path)
        return None

    def _hashed(self, value: Any, match: Match) -> Any:
        if match.declaration.repeated and isinstance(value, list):
            return [item if item is None else self.digest(item) for item in value]
        if value is None:
            return None
        # A declared list takes a lone element, but "phones[0]" is one element already.
        return [self.digest(value)] if match.declaration.repeated and match.is_exact else self.digest(value)


def needs_hash_key(declarations: Iterable[Declaration]) -> bool:
    return any(declaration.redaction == "hash" for declaration in declarations)


def _doubtful_key(keys: tuple[str, ...], declaration: Declaration) -> BadFileError:
    return BadFileError(
        f"The key {spell(keys)[:300]} differs only in case or punctuation from the declared {declaration.path}, so its "
        f"{declaration.redaction} would miss it. Declare that key too, with drop or hash, or with drop = false if it "
        "holds something else. Then replay the file."
    )
