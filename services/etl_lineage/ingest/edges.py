"""Edges: reading them from an event's facets, and storing them with their links.

An edge joins two datasets as one run named them. A link joins two nodes of the graph, and exists while any edge
resolves to it. Callers that write hold the provider's lock.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import product
from typing import Any

from sqlalchemy import Connection, Row, exists

from etl_core.model.loads import digest
from etl_lineage.catalogs.resolution import uri_key
from etl_lineage.db.provider_row import Provider
from etl_lineage.db.statements import PendingRows, delete_where
from etl_lineage.db.tables import ORDER_LENGTH, edges, links
from etl_lineage.errors import TooLargeError
from etl_lineage.ingest.events import Dataset, InputField, Job, LineageSource, NamespacedName
from etl_lineage.ingest.steps import MAX_EDGES_IN_A_STEP, TOO_MANY_EDGES

# The output column of an input column that filters, joins or groups, and so bears on them all.
EVERY_COLUMN = "*"

Pair = tuple[NamespacedName, NamespacedName]


def stated_pairs(job: Job) -> set[Pair] | None:
    """The (input, output) pairs in the job's `lineage` facet, or None if it has no such facet."""
    if not job.facets.lineage:
        return None

    def is_this_job(end: LineageSource) -> bool:
        return end.type == "JOB" and (not end.name or (end.namespace, end.name) == (job.namespace, job.name))

    pairs, into_job, out_of_job = set(), set(), set()
    for entry in job.facets.lineage.entries:
        for source in (*entry.inputs, *(source for field in entry.fields.values() for source in field.inputs)):
            if _is_dataset(source) and _is_dataset(entry):
                pairs.add((_plain(source), _plain(entry)))
            elif _is_dataset(source) and is_this_job(entry):
                into_job.add(_plain(source))
            elif is_this_job(source) and _is_dataset(entry):
                out_of_job.add(_plain(entry))
    if len(into_job) * len(out_of_job) > MAX_EDGES_IN_A_STEP:
        raise TooLargeError(TOO_MANY_EDGES)
    return pairs | set(product(into_job, out_of_job))


def column_mappings(outputs: Iterable[Dataset], job: Job | None) -> Mapping[Pair, set[tuple[str, str, str]]]:
    """For each pair of datasets, its set of (input column, output column, "direct" or "indirect")."""
    mappings: dict[Pair, set[tuple[str, str, str]]] = defaultdict(set)
    for target, sources in _column_sources(outputs, job):
        by_dataset = defaultdict(set)
        for column, source in sources:
            kinds = {transformation.type for transformation in source.transformations}
            kind = "indirect" if kinds == {"INDIRECT"} or column == EVERY_COLUMN else "direct"
            by_dataset[source.namespace, source.name].add((source.field or "", column, kind))
        for (namespace, name), columns in by_dataset.items():
            mappings[NamespacedName(namespace=namespace, name=name), _plain(target)] |= columns
    return mappings


def _column_sources(
    outputs: Iterable[Dataset], job: Job | None
) -> Iterator[tuple[NamespacedName, Iterable[tuple[str, InputField | LineageSource]]]]:
    for output in outputs:
        lineage = output.facets.column_lineage
        yield output, [(column, source) for column, field in lineage.fields.items() for source in field.input_fields]
        yield output, [(EVERY_COLUMN, source) for source in lineage.dataset]
    for entry in filter(_is_dataset, job.facets.lineage.entries if job and job.facets.lineage else ()):
        for column, sources in [(EVERY_COLUMN, entry.inputs), *((name, f.inputs) for name, f in entry.fields.items())]:
            yield entry, [(column, source) for source in sources if source.field and _is_dataset(source)]


def _is_dataset(end: LineageSource) -> bool:
    return end.type == "DATASET" and bool(end.name)


def _plain(named: NamespacedName) -> NamespacedName:
    return NamespacedName(namespace=named.namespace, name=named.name)


# Rows of `datasets` and `edges`.
DatasetRow = dict[str, Any]
EdgeRow = dict[str, Any]
ENDS = ("input_id", "output_id")


def put_edges(
    changes: PendingRows, provider: Provider, rows: Iterable[EdgeRow], ends: Mapping[str, DatasetRow]
) -> None:
    """Stores edges, each with the link that it supports. Quarantined edges support none."""
    linked, supported = [], {}
    for edge in rows:
        source, target = ends[edge["input_id"]], ends[edge["output_id"]]
        link_id = None
        if not source["stray_hint"]:
            link_id = digest(provider.id, source["node"], target["node"], edge["columns"])
            link = {"id": link_id, "provider_id": provider.id, "has_columns": bool(edge["columns"])}
            for end, node in (("input", source["node"]), ("output", target["node"])):
                link[end] = node
                link[f"{end}_key"] = uri_key(provider.workspace_id, node["uri"])
                link[f"{end}_order"] = node["uri"][:ORDER_LENGTH]
            supported[link_id] = link | {"columns": edge["columns"]}
        linked.append(edge | {"link_id": link_id})
    changes.put(edges, linked)
    changes.put(links, supported.values(), replace=False)


def delete_edges(connection: Connection, rows: Collection[Row[Any]]) -> None:
    delete_where(connection, edges.c.id, [edge.id for edge in rows])
    delete_unsupported(connection, {edge.link_id for edge in rows})


def delete_unsupported(connection: Connection, link_ids: Iterable[str]) -> None:
    delete_where(connection, links.c.id, link_ids, ~exists().where(edges.c.link_id == links.c.id))
