"""Applies a feed's rules, drops and hashes to the records of one range, and keeps track of what they met."""

from collections.abc import Iterator
from typing import Any

from etl_loader.errors import BadFileError
from etl_loader.schema.declarations.declared import Declared
from etl_loader.schema.declarations.redaction import NOT_AN_OBJECT, Redactor
from etl_loader.schema.declarations.rules import broken_rule, checked


class Enforcer:
    def __init__(self, declared: Declared, hash_key: bytes) -> None:
        self.declared = declared
        self.redactor = Redactor(declared.declarations, hash_key)
        self.checked = checked(declared.declarations)
        # The declared paths that have had no value yet.
        self.unmatched = {declaration.keys for declaration in declared.declarations}
        # For the others, whether values are expected as strings. Arrow has to be told before it parses.
        self.quoted: dict[tuple[str, ...], bool] = {}

    def fault(self, record: Any, *, is_delete: bool) -> str | None:
        """Why the record must be rejected. Rules see the values as they came, before any is dropped or hashed."""
        for keys in tuple(self.unmatched):
            if (value := next(_values(record, keys), None)) is not None:
                self.unmatched.remove(keys)
                self.quoted[keys] = isinstance(value[0] if isinstance(value, list) and value else value, str)
        # The key None holds a record that is no object, once fields have been added to it.
        if self.redactor.declarations and (not isinstance(record, dict) or None in record):
            return NOT_AN_OBJECT
        return None if is_delete else broken_rule(record, self.checked)

    def redacted(self, record: Any, at: int) -> Any:
        """The record with its drops and hashes applied. `at` is its offset, for an error."""
        try:
            record = self.redactor.redacted(record)
        except BadFileError as error:
            raise BadFileError(error.reason, at) from None
        if self.unmatched:
            self.unmatched -= self.redactor.matched
        return record


def _values(value: Any, keys: tuple[str, ...]) -> Iterator[Any]:
    """The values at these keys that are not null, through any arrays."""
    if not keys:
        yield from () if value is None else (value,)
    elif isinstance(value, list):
        for item in value:
            yield from _values(item, keys)
    elif isinstance(value, dict):
        yield from _values(value.get(keys[0]), keys[1:])
