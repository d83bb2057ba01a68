"""The widenings that a schema records: those that wait for the table's rewrite, and those that have been made."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from etl_core.config.feed import Feed
from etl_loader.schema.columns import Column, Columns, Schema, Widening, column_holds, type_name
from etl_loader.schema.growth import as_table_columns


def widenings_between(before: Schema, after: Schema) -> tuple[Widening, ...]:
    """The columns of `before` that have another type in `after`."""
    inputs = (Widening(*change, is_input=True) for change in _changes(before.input, after.input))
    return (*inputs, *(Widening(*change) for change in _changes(before.output, after.output)))


def _changes(
    before: Columns, after: Columns, names: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], str, str]]:
    later = {column.name: column for column in after}
    for old in before:
        if (new := later.get(old.name, old)) != old:
            if type_name(new) != type_name(old):
                yield (*names, old.name), type_name(old), type_name(new)
            yield from _changes(old.fields, new.fields, (*names, old.name))


def with_input_types(table: Columns, before: Columns, after: Columns) -> Columns:
    """The table's columns, with each that copies an input column widened as that one was from `before` to `after`."""
    for names, was, becomes in _changes(before, after):
        table = _retyped(table, names, was, becomes, by_source=True)
    return table


def with_result_types(table: Columns, result: Columns) -> Columns:
    """The table's columns, widened to the types of a transform's result wherever those hold all that they do."""
    sources = {column.name: column for column in result}
    # Of several columns for one name, which earlier releases made, the last is in use.
    in_use = {column.key: column for column in table}

    def wider(column: Column) -> Column:
        source = sources.get(column.key or "")
        if not source or in_use[column.key] is not column or not column_holds(source, column.type, column.repeated):
            return column
        fields = with_result_types(column.fields, source.fields) if source.fields else ()
        return replace(column, type=source.type, repeated=source.repeated, fields=fields)

    return tuple(map(wider, table))


def with_wanted(schema: Schema, widenings: Iterable[Widening]) -> Schema:
    """The schema with these widenings waiting too. A column waits for one at a time."""
    waiting = {(one.names, one.is_input): one for one in schema.widenings if not one.version}
    new = [one for one in widenings if waiting.setdefault((one.names, one.is_input), one) is one]
    return replace(schema, widenings=(*schema.widenings, *new))


def widened(schema: Schema) -> Schema | None:
    """The schema with its waiting widenings made, to be saved once the rows are rewritten. None if it has none."""
    if all(one.version for one in schema.widenings):
        return None
    sides, made = {True: schema.input, False: schema.output}, [one for one in schema.widenings if one.version]
    for one in (one for one in schema.widenings if not one.version):
        columns = _retyped(sides[one.is_input], one.names, one.was, one.becomes)
        if columns != sides[one.is_input]:
            sides[one.is_input] = columns
            made.append(replace(one, version=schema.version + 1))
    return replace(schema, input=sides[True], output=sides[False], widenings=tuple(made))


def stored_columns(schema: Schema, feed: Feed) -> Columns:
    """The table's columns. Each has the key that fills it in the files, unless a transform does."""
    return _unkeyed(schema.output) if feed.transform else as_table_columns(schema.output, schema.input)


def _unkeyed(columns: Columns) -> Columns:
    return tuple(replace(column, retired=True, fields=_unkeyed(column.fields)) for column in columns)


def _retyped(columns: Columns, names: tuple[str, ...], was: str, becomes: str, *, by_source: bool = False) -> Columns:
    def retyped(column: Column) -> Column:
        if (column.key if by_source else column.name) != names[0]:
            return column
        if names[1:]:
            return replace(column, fields=_retyped(column.fields, names[1:], was, becomes, by_source=by_source))
        if type_name(column) != was:
            return column
        kind = becomes.removesuffix("[]")
        return replace(column, type=kind, repeated=kind != becomes, fields=column.fields if kind == "object" else ())

    return tuple(map(retyped, columns))
