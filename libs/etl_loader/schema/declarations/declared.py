"""What a user declares of a feed's keys, in its `columns` or its schema file."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from etl_core.config.feed import Feed
from etl_loader.errors import BadFileError
from etl_loader.schema.columns import MAX_DEPTH
from etl_loader.schema.declarations.options import Declaration, read_declaration
from etl_loader.schema.declarations.protected_keys import Place
from etl_loader.schema.paths import Key
from etl_loader.schema.types import Fit

_EXAMPLE = '{"fields": {"placed_at": "timestamp", "id": {"type": "string", "required": true}}}'


class ColumnsError(BadFileError):
    """A feed's `columns` cannot be used."""

    def __init__(self, fault: str) -> None:
        super().__init__(f"The feed's columns cannot be used: {fault}. Correct them and replay the file.")
        self.fault = fault


@dataclass
class Declared:
    """A key that is given a type, or an object on the way to one. The root stands for the record."""

    type: str = "object"
    repeated: bool = False
    fields: dict[Key, "Declared"] = field(default_factory=dict)
    # None for an object.
    own: Declaration | None = None
    # At the root: all of them, with a type or without.
    declarations: tuple[Declaration, ...] = ()

    @property
    def fit(self) -> Fit | None:
        return self.own.fit if self.own else None

    @property
    def redacts(self) -> bool:
        """Whether anything is dropped or hashed."""
        return any(declaration.redaction for declaration in self.declarations)


UNDECLARED = Declared()


def declare(fields: Mapping[str, Any]) -> Declared:
    """Raises ValueError, which names the path and the option at fault."""
    return arrange(read_declaration(path, declaration) for path, declaration in fields.items())


def read_declarations(text: str, name: str) -> Declared:
    try:
        document = json.loads(text.removeprefix("\ufeff"), object_pairs_hook=_without_repeats)
        if not isinstance(document, dict) or set(document) != {"fields"} or not isinstance(document["fields"], dict):
            raise ValueError(f"it must look like {_EXAMPLE}")
        return declare(document["fields"])
    except (ValueError, RecursionError) as error:
        raise BadFileError(f"The schema_file {name} cannot be used: {error}. Correct it and replay the file.") from None


def feed_declarations(feed: Feed, schema_text: str | None) -> Declared:
    """Those of the feed's schema file, given as its text, and of its `columns`, which count where both have a key."""
    from_file = UNDECLARED if schema_text is None else read_declarations(schema_text, feed.schema_file or "")
    by_keys = {declaration.keys: declaration for declaration in from_file.declarations}
    try:
        for declaration in declare(feed.columns).declarations:
            if (other := by_keys.get(declaration.keys)) and other.redaction not in (None, declaration.redaction):
                raise ValueError(f"{declaration.path} would undo its {other.redaction} in {feed.schema_file}")
            by_keys[declaration.keys] = declaration
        declared = arrange(by_keys.values())
        _check_path_columns(declared, feed)
    except ValueError as error:
        raise ColumnsError(str(error)) from None
    return declared


def _check_path_columns(declared: Declared, feed: Feed) -> None:
    record = Place.of_record(declared.declarations)
    for key in feed.path_columns:
        if (place := record.child(key)) and (match := place.match) and not match.is_doubtful:
            raise ValueError(
                f"{match.declaration.path} has {match.declaration.redaction}, but path_columns takes {key} from the "
                "object's name, which _source_uri, the ledger and logs show. Land the files under names without that "
                f"value and take {key} out of path_columns, or take the {match.declaration.redaction} off"
            )


def arrange(declarations: Iterable[Declaration]) -> Declared:
    root = Declared(declarations=tuple(declarations))
    by_keys: dict[tuple[str, ...], Declaration] = {}
    for declaration in root.declarations:
        if by_keys.setdefault(declaration.keys, declaration) is not declaration:
            raise ValueError(f"{declaration.path} is declared twice")
    for declaration in root.declarations:
        for length in range(1, len(declaration.keys)):
            if (outer := by_keys.get(declaration.keys[:length])) and outer.redaction:
                raise ValueError(f"{declaration.path} lies inside {outer.path}, which has {outer.redaction}")
        if declaration.type and declaration.redaction != "drop":
            _add(root, declaration, declaration.type)
    return root


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The last of a repeated path counts, but it must not undo a drop or a hash."""
    merged = dict(pairs)
    for key, value in pairs:
        if isinstance(value, dict) and value.keys() & {"drop", "hash"} and merged[key] != value:
            raise ValueError(f"{key} is declared twice")
    return merged


def _add(root: Declared, declaration: Declaration, kind: str) -> None:
    path, (*parents, (key, repeated)) = declaration.path, declaration.steps
    if len(parents) >= MAX_DEPTH:
        raise ValueError(f"{path} is more than {MAX_DEPTH} levels deep")
    node = root
    for parent, is_array in parents:
        node = node.fields.setdefault(parent, Declared())
        node.repeated |= is_array
        if node.type != "object":
            raise ValueError(f"{path} lies inside {parent}, which is declared as {node.type}")
    if key in node.fields:
        raise ValueError(f"{path} is declared along with fields inside it")
    node.fields[key] = Declared(kind, repeated, own=declaration)
