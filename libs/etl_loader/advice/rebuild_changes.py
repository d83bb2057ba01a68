"""What a changed declaration does to a table's columns, and what a rebuild would do about it."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from etl_core.config.feed import Feed
from etl_core.model.loads import WARNING
from etl_loader.schema.columns import Column, Columns, Schema, descendants, dotted_name, live, new_names
from etl_loader.schema.declarations import Declared
from etl_loader.schema.growth import grow
from etl_loader.schema.paths import spell
from etl_loader.schema.redaction import with_string_hashes
from etl_loader.schema.stats import FieldStats

_MOST_NOTES = 5


def moved_key_notes(schema: Schema, feed: Feed) -> Iterator[str]:
    """A note for each key that a declaration has moved to a new column. Every load repeats it until a rebuild."""
    for old, new in islice(_moves(schema.input), _MOST_NOTES):
        key, before, now = spell(tuple(column.key for column in new)), dotted_name(old), dotted_name(new)
        moved = f"A declaration has moved {key} from the column {before} ({_type(old[-1])}) to {now} ({_type(new[-1])})"
        remedy = f"Run `lakedrop rebuild {feed.name}` to have it in one column, under its own name."
        if feed.transform:
            yield f"{WARNING}{moved}. The transform is given {before} too, and it is null in every row. {remedy}"
        else:
            yield f"{moved}. From now on {before} is null. {remedy}"


def rebuild_changes(schema: Schema, feed: Feed, declared: Declared, rescued: Counter[str]) -> Iterator[str]:
    """A sentence for each change that a rebuild would make to the columns, as far as the schema shows."""
    columns = grow(schema.input, FieldStats(), with_string_hashes(declared, schema.input))
    dropped = {item.keys for item in declared.declarations if item.redaction == "drop"}
    for chain in descendants(columns):
        column, keys, name = chain[-1], tuple(column.key for column in chain), dotted_name(chain)
        siblings = chain[-2].fields if len(chain) > 1 else columns
        if any(parent.retired for parent in chain[:-1]) or any(keys[:n] in dropped for n in range(len(keys))):
            continue
        if keys in dropped:
            yield f"{name} goes, as it is dropped."
        elif column.retired:
            yield f"{name} ({_type(column)}) goes, as its key is now declared otherwise."
        elif (own := _own_name(column, siblings, top=len(chain) == 1)) != column.name:
            yield f"{spell(keys)} becomes one column, {own} ({_type(column)})."
    for path, count in rescued.most_common(_MOST_NOTES):
        yield f"At least {count:,} value(s) of {path} are in _rescued now, and are read again."
    if schema.partitioning and schema.partitioning.partition_by != feed.partition_by:
        yield f"The table is partitioned anew, by {feed.partition_by or 'the landing day'}."


def _moves(columns: Columns, parents: Columns = ()) -> Iterator[tuple[Columns, Columns]]:
    current = live(columns)
    for column in columns:
        if not column.retired:
            yield from _moves(column.fields, (*parents, column))
        elif column.key in current:
            yield (*parents, column), (*parents, current[column.key])


def _own_name(column: Column, siblings: Columns, *, top: bool) -> str:
    if not any(sibling.retired for sibling in siblings):
        return column.name
    keys = list(live(siblings))
    return new_names(keys, (), top=top)[keys.index(column.key)]


def _type(column: Column) -> str:
    return column.type + "[]" * column.repeated
