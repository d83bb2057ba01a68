"""The lineage graph upstream or downstream of a dataset or column, one page at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice, product
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator
from sqlalchemy import Connection, Row, bindparam, exists, literal, select, tuple_

from etl_lineage.catalogs.resolution import Node, dataset_uri, location_uri, uri_key
from etl_lineage.db.provider_row import providers_of
from etl_lineage.db.statements import in_parts, rows_where
from etl_lineage.db.tables import catalog_names, datasets, edges, links, steps
from etl_lineage.errors import NotFoundError
from etl_lineage.ingest.edges import EVERY_COLUMN
from etl_lineage.queries.edges import sources_of
from etl_lineage.queries.files import count_files, is_pipeline_table, key_of, still_feeds
from etl_lineage.queries.paging import Query, read_token, write_token
from etl_lineage.validation import Name, Text, Uri

End = Literal["input", "output"]
_FAR: dict[End, End] = {"input": "output", "output": "input"}
_FIRST_READ, _LARGEST_READ = 32, 4096
# Among more datasets than this, one query first finds those that lead anywhere.
_MANY = 50
_STANDS = still_feeds(key_of(edges.c.input_id), key_of(edges.c.output_id))

# The datasets from which a level starts, each with its columns. In the graph of whole datasets, the column is "".
_Frontier = Mapping[str, set[str]]


class Point(NamedTuple):
    uri: str
    column: str


class Position(NamedTuple):
    level: int
    near_uri: Uri
    far_order: Text
    far_key: Text
    columns: tuple[str, str]


@dataclass
class Edge:
    input: Point
    output: Point
    depth: int
    position: Position
    links: list[Row[Any]] = field(default_factory=list)
    is_direct: bool = False

    def end(self, end: End) -> Point:
        return self.input if end == "input" else self.output


class Walk:
    """A breadth-first walk from a dataset or column, in a fixed order, so that a page can start at any edge.

    A level is the edges at one depth in one direction. Links are read from an index only as they are needed; a level is
    read whole only to find where the next one starts.
    """

    def __init__(
        self, connection: Connection, workspace_id: str, roots: Sequence[Point], part_ids: Sequence[str] = ()
    ) -> None:
        """If the root is a file or partition, `part_ids` are its dataset ids, and only its own edges are followed."""
        self._connection, self._workspace_id, self._part_ids = connection, workspace_id, part_ids
        self._has_columns = bool(roots[0].column)
        self._roots = {root.uri: {root.column} for root in roots}

    def edges(self, near_ends: Sequence[End], depth: int, after: Position | None) -> Iterator[Edge]:
        """Yields edges, nearest first. Each direction is walked alone, which skips upstream tables' other outputs."""
        passed: list[tuple[End, _Frontier]] = []
        last_of: dict[End, Iterable[Edge]] = {}
        for level, (distance, near) in enumerate(product(range(1, depth + 1), near_ends)):
            frontier = _beyond(last_of[near], near, passed) if near in last_of else self._roots
            # Not read unless the walk gets to the next depth.
            last_of[near] = self._level(level, distance, near, frontier, None)
            if not after or level >= after.level:
                resumed = after if after and after.level == level else None
                found = []
                for edge in self._level(level, distance, near, frontier, resumed):
                    found.append(edge)
                    if not any(_reaches(earlier, edge.end(end)) for end, earlier in passed):
                        yield edge
                if not resumed:
                    last_of[near] = found
            passed.append((near, frontier))

    def _level(self, level: int, depth: int, near: End, frontier: _Frontier, after: Position | None) -> Iterator[Edge]:
        far, is_part = _FAR[near], depth == 1 and bool(self._part_ids)
        for uri in self._leading_on(near, sorted(uri for uri in frontier if not after or uri >= after.near_uri)):
            resumed = after if after and after.near_uri == uri else None
            for place, parallel in groupby(self._links(near, uri, is_part, resumed), lambda link: link[-2:]):
                found: dict[tuple[str, str], Edge] = {}
                for link in parallel:
                    uris = {near: uri, far: link._mapping[far]["uri"]}
                    for source, target, kind in link.columns or [("", "", "")]:
                        position = Position(level, uri, place[0], place[1], (source, target))
                        edge = Edge(Point(uris["input"], source), Point(uris["output"], target), depth, position)
                        edge = found.setdefault(position.columns, edge)
                        edge.links.append(link)
                        edge.is_direct |= kind == "direct"
                for columns, edge in sorted(found.items()):
                    is_told = resumed and edge.position.far_key == resumed.far_key and columns <= resumed.columns
                    if not is_told and _reaches(frontier, edge.end(near)):
                        yield edge

    def _leading_on(self, near: End, uris: list[str]) -> Iterator[str]:
        if len(uris) <= _MANY:
            yield from uris
            return
        column = links.c[f"{near}_key"]
        for some in in_parts(uris):
            keys = {uri_key(self._workspace_id, uri): uri for uri in some}
            yield from sorted(
                keys[key] for key in self._connection.scalars(select(column).where(column.in_(keys)).distinct())
            )

    def _links(self, near: End, uri: str, is_part: bool, start: Position | None) -> Iterator[Row[Any]]:
        """Yields a dataset's links, sorted by their far end. The last two values of each row are that sort key."""
        order = [links.c[f"{_FAR[near]}_order"], links.c[f"{_FAR[near]}_key"]]
        query = select(links, *(column.label(None) for column in order)).where(links.c.has_columns == self._has_columns)
        standing = [] if self._has_columns else [_STANDS]
        if is_part:
            own = select(edges.c.link_id).where(edges.c[f"{near}_id"].in_(self._part_ids), *standing)
            query = query.where(links.c.id.in_(own))
        else:
            query = query.where(links.c[f"{near}_key"] == uri_key(self._workspace_id, uri))
            query = query.where(exists().where(edges.c.link_id == links.c.id, *standing))
        place, size = (start.far_order, start.far_key) if start else ("", ""), _FIRST_READ
        while True:
            onwards = query.where(tuple_(*order) >= tuple_(*map(literal, place)))
            rows = self._connection.execute(onwards.order_by(*order).limit(size)).all()
            if len(rows) < size:
                yield from rows
                return
            # The last far end may have more links, so the next read starts with it.
            last = rows[-1][-2], rows[-1][-1]
            yield from (row for row in rows if row[-2:] != last)
            place, size = last, size * 2 if size < _LARGEST_READ or last == place else size


def _reaches(frontier: _Frontier, point: Point) -> bool:
    columns = frontier.get(point.uri)
    return bool(columns and (point.column in columns or EVERY_COLUMN in columns or point.column == EVERY_COLUMN))


def _beyond(level: Iterable[Edge], near: End, passed: Sequence[tuple[End, _Frontier]]) -> _Frontier:
    """The far ends of a level's edges, less those from which this direction has been walked."""
    frontier = defaultdict(set)
    for uri, column in {edge.end(_FAR[near]) for edge in level}:
        if not any(end == near and column in earlier.get(uri, ()) for end, earlier in passed):
            frontier[uri].add(column)
    return frontier


_NEAR_ENDS: dict[str, list[End]] = {"upstream": ["output"], "downstream": ["input"], "both": ["output", "input"]}
# Counting stops here, so that a page costs the same however long the history is.
_MOST_FILES, _MOST_SIGHTINGS = 1000, 99

_SIGHTINGS = (
    select(edges.c.step_id, edges.c.seen_at)
    .where(edges.c.link_id == bindparam("link"))
    .order_by(edges.c.seen_at.desc(), edges.c.id.desc())
    .limit(_MOST_SIGHTINGS + 1)
)


class GraphQuery(Query):
    # A URI or table id; or else the two parts of a producer's name.
    dataset: Uri | None = None
    namespace: Name | None = None
    name: Name | None = None
    column: Name | None = None
    direction: Literal["upstream", "downstream", "both"] = "both"
    depth: int = Field(5, ge=1, le=100)

    @model_validator(mode="after")
    def _one_start(self) -> Self:
        if bool(self.namespace) != bool(self.name) or bool(self.dataset) == bool(self.name):
            raise ValueError("give either dataset, or namespace and name")
        return self


@dataclass(frozen=True)
class _Start:
    uri: str
    nodes: list[Node]
    # For a file or partition: the ids under which it was named. Only its own edges are followed from it.
    part_ids: list[str] = field(default_factory=list)


def read_graph(connection: Connection, query: GraphQuery) -> dict[str, Any]:
    """A page of the graph around a dataset or column, with the nearest edges first."""
    start = _find(connection, query)
    roots = [start.uri] if start.part_ids else sorted({node["uri"] for node in start.nodes})
    walk = Walk(connection, query.workspace_id, [Point(uri, query.column or "") for uri in roots], start.part_ids)
    after = read_token(query, Position) if query.page_token else None
    found = list(islice(walk.edges(_NEAR_ENDS[query.direction], query.depth, after), query.page_size + 1))
    page = found[: query.page_size]

    nodes = {node["uri"]: _described(node) for node in start.nodes}
    for edge in page:
        for node in (node for link in edge.links for node in (link.input, link.output)):
            # One provider may resolve a name that another cannot.
            if node["connector_id"] or node["uri"] not in nodes:
                nodes[node["uri"]] = _described(node)
    if start.part_ids:
        whole = start.nodes[0]
        nodes[start.uri] = _described(whole) | {"uri": start.uri, "name": start.uri, "part_of": whole["uri"]}
    shown = {*roots, *(point.uri for edge in page for point in (edge.input, edge.output))}
    providers = providers_of(connection, query.workspace_id)
    return {
        "start": roots,
        "nodes": [nodes[uri] | _files(connection, query, uri) for uri in sorted(shown)],
        "edges": [
            {
                "input": edge.input.uri,
                "output": edge.output.uri,
                "depth": edge.depth,
                "evidence": sources_of(providers[link.provider_id] for link in edge.links),
                **(_columns(edge) if query.column else _runs(connection, edge, start)),
            }
            for edge in page
        ],
        "next_page_token": write_token(page[-1].position) if len(found) > len(page) else None,
    }


def _described(node: Node) -> dict[str, Any]:
    return {**node, "resolution": "resolved" if node["connector_id"] else "unresolved", "part_of": None}


def _files(connection: Connection, query: GraphQuery, uri: str) -> dict[str, Any]:
    key = uri_key(query.workspace_id, uri)
    count, failed = count_files(connection, key, _MOST_FILES + 1)
    return {
        "files": min(count, _MOST_FILES),
        "more_files": count > _MOST_FILES,
        "failed_files": min(failed, _MOST_FILES),
        "is_table": is_pipeline_table(connection, key),
    }


def _runs(connection: Connection, edge: Edge, start: _Start) -> dict[str, Any]:
    """How many runs reported the edge, and the latest one's state. Job events and imported links do not count."""
    newest = _SIGHTINGS
    for end, point in (("input", edge.input), ("output", edge.output)):
        if start.part_ids and point.uri == start.uri:
            newest = newest.where(edges.c[f"{end}_id"].in_(start.part_ids))
    found = [connection.execute(newest, {"link": link.id}).all() for link in edge.links]
    times = {row.step_id: row.seen_at for rows in found for row in rows}
    in_runs = select(steps.c.id, steps.c.run_key, steps.c.state).where(
        steps.c.id.in_(times), steps.c.state.is_not(None)
    )
    seen = sorted(connection.execute(in_runs), key=lambda step: (times[step.id], step.id))
    run_steps = {step.id for step in seen}
    return {
        "runs": min(len({step.run_key for step in seen}), _MOST_SIGHTINGS),
        "more_runs": any(len(rows) > _MOST_SIGHTINGS and rows[-1].step_id in run_steps for rows in found),
        "last_state": seen[-1].state if seen else None,
    }


def _columns(edge: Edge) -> dict[str, str]:
    kind = "direct" if edge.is_direct else "indirect"
    return {"input_column": edge.input.column, "output_column": edge.output.column, "kind": kind}


def _find(connection: Connection, query: GraphQuery) -> _Start:
    uri = location_uri(query.dataset) if query.dataset else dataset_uri(query.namespace or "", query.name or "")
    key = uri_key(query.workspace_id, uri)
    if tables := [row.node for row in rows_where(connection, catalog_names.c.uri_key, [key])]:
        return _Start(uri, tables)
    if named := [row for row in rows_where(connection, datasets.c.uri_key, [key]) if not row.stray_hint]:
        named.sort(key=lambda row: (row.resolution, row.node["uri"]))
        is_part = all(row.is_part for row in named)
        return _Start(uri, [row.node for row in named], [row.id for row in named] if is_part else [])
    # No event need name the folder that its partitions were trimmed to.
    for end in ("input", "output"):
        if node := connection.scalar(select(links.c[end]).where(links.c[f"{end}_key"] == key).limit(1)):
            return _Start(uri, [node])
    raise NotFoundError("dataset: no table, folder or file has that name. Search with GET /v1/lineage/datasets?q=.")
