"""Pages, and the tokens that lead from one to the next."""

import base64
import heapq
import json
from collections.abc import Sequence
from types import GenericAlias
from typing import Any

from pydantic import Field, TypeAdapter
from sqlalchemy import ColumnElement, Connection, Row, Select, literal, tuple_

from etl_lineage.db.tables import UtcDateTime
from etl_lineage.errors import InvalidError
from etl_lineage.validation import Key, Request, Time, Uri


class Query(Request):
    workspace_id: Key
    page_size: int = Field(100, ge=1, le=1000)
    page_token: str = ""


def read_token(query: Query, kind: Any) -> Any:
    try:
        return TypeAdapter(kind).validate_json(base64.urlsafe_b64decode(query.page_token + "=="))
    except ValueError:
        raise InvalidError("page_token: must be the next_page_token of the same query") from None


def write_token(position: object) -> str:
    return base64.urlsafe_b64encode(json.dumps(position, default=str).encode()).decode().rstrip("=")


def page_of(
    connection: Connection,
    query: Query,
    rows: Select[*tuple[Any, ...]],
    order: Sequence[ColumnElement[Any]],
    *,
    descending: bool = False,
) -> tuple[Sequence[Row[*tuple[Any, ...]]], str | None]:
    """A page of rows and the next token. Tokens hold a sort key, so new rows cause no repeats or gaps."""
    return merged_page_of(connection, query, [rows], order, descending=descending)


def merged_page_of(
    connection: Connection,
    query: Query,
    selects: Sequence[Select[*tuple[Any, ...]]],
    order: Sequence[ColumnElement[Any]],
    *,
    descending: bool = False,
) -> tuple[Sequence[Row[*tuple[Any, ...]]], str | None]:
    """Like `page_of`, over the rows of several queries merged in order."""

    def position_of(row: Row[*tuple[Any, ...]]) -> list[Any]:
        return [row._mapping[column] for column in order]

    if query.page_token:
        kinds: Any = tuple(Time if isinstance(column.type, UtcDateTime) else Uri for column in order)
        position = read_token(query, GenericAlias(tuple, kinds))
        last = tuple_(*(literal(value, column.type) for value, column in zip(position, order, strict=True)))
        selects = [rows.where(tuple_(*order) < last if descending else tuple_(*order) > last) for rows in selects]
    ordering = [column.desc() if descending else column for column in order]
    pages = [connection.execute(rows.order_by(*ordering).limit(query.page_size + 1)).all() for rows in selects]
    found = list(heapq.merge(*pages, key=position_of, reverse=descending))
    page = found[: query.page_size]
    return page, write_token(position_of(page[-1])) if len(found) > len(page) else None
