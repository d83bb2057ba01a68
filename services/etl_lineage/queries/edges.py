"""Edges between datasets as producers named them, and the evidence for one edge of the graph."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from sqlalchemy import ColumnElement, Connection, select, true

from etl_lineage.catalogs.resolution import location_uri, uri_key
from etl_lineage.db.provider_row import Provider, providers_of
from etl_lineage.db.statements import rows_where
from etl_lineage.db.tables import ORDER_LENGTH, datasets, edges, links, steps
from etl_lineage.ingest.datasets import read_datasets
from etl_lineage.ingest.steps import SHORT_SUMMARY, Step, step_id, steps_by_id
from etl_lineage.queries.files import key_of, still_feeds, was_loaded
from etl_lineage.queries.paging import Query, merged_page_of, page_of
from etl_lineage.queries.runs import job_of, parent_of, replaced_by
from etl_lineage.validation import Uri


class EvidenceQuery(Query):
    input: Uri
    output: Uri


def sources_of(providers: Iterable[Provider]) -> list[dict[str, str]]:
    return [{"provider_key": key, "origin": origin} for key, origin in sorted({(p.key, p.origin) for p in providers})]


def read_edges(connection: Connection, query: Query) -> dict[str, Any]:
    """A page of distinct (input, output) pairs. Files appear under their own names, not their folder's."""
    providers = providers_of(connection, query.workspace_id)
    source, target = datasets.alias("source"), datasets.alias("target")
    pairs = (
        select(source.c.uri, target.c.uri, source.c.uri_key, target.c.uri_key)
        .join_from(edges, source, edges.c.input_id == source.c.id)
        .join(target, edges.c.output_id == target.c.id)
        .where(source.c.provider_id.in_(providers), edges.c.step_id.is_not(None), edges.c.link_id.is_not(None))
        .where(still_feeds(source.c.uri_key, target.c.uri_key))
        .distinct()
    )
    rows, token = page_of(connection, query, pairs, [source.c.uri, target.c.uri])
    on_page = source.c.uri_key.in_({row[2] for row in rows}), target.c.uri_key.in_({row[3] for row in rows})
    seen_by = defaultdict(list)
    for row in connection.execute(pairs.add_columns(edges.c.provider_id).where(*on_page)):
        seen_by[row[0], row[1]].append(providers[row.provider_id])
    listed = [{"input": row[0], "output": row[1], "evidence": sources_of(seen_by[row[0], row[1]])} for row in rows]
    return {"edges": listed, "next_page_token": token}


def read_evidence(connection: Connection, query: EvidenceQuery) -> dict[str, Any]:
    """A page of the runs that reported one edge, newest first, and the edge's column mappings."""
    ends = {"input": location_uri(query.input), "output": location_uri(query.output)}
    # Every column of the index is given, or all links of one end would be read.
    matching = select(links).where(links.c.has_columns.in_([False, True]))
    of_part: list[ColumnElement[bool]] = []
    for end, uri in ends.items():
        named = list(rows_where(connection, datasets.c.uri_key, [uri_key(query.workspace_id, uri)]))
        nodes = {uri, *(row.node["uri"] for row in named)}
        matching = matching.where(
            links.c[f"{end}_key"].in_([uri_key(query.workspace_id, node) for node in nodes]),
            links.c[f"{end}_order"].in_([node[:ORDER_LENGTH] for node in nodes]),
        )
        if named and all(row.is_part for row in named):
            of_part.append(edges.c[f"{end}_id"].in_([row.id for row in named]))
    if of_part:
        matching = matching.where(links.c.id.in_(select(edges.c.link_id).where(*of_part)))
    found = connection.execute(matching).all()

    providers = providers_of(connection, query.workspace_id)
    # Google's link for a load says nothing that the load's own run does not.
    is_new = ~was_loaded(key_of(edges.c.input_id), key_of(edges.c.output_id))
    imported = {provider.id for provider in providers.values() if provider.origin == "google"}
    # Link by link, since the index is in order only within each.
    sightings = [
        select(edges).where(edges.c.link_id == link.id, *of_part, is_new if link.provider_id in imported else true())
        for link in found
        if not link.has_columns
    ]
    rows, token = merged_page_of(connection, query, sightings, [edges.c.seen_at, edges.c.id], descending=True)
    named_ends = read_datasets(connection, {key for row in rows for key in (row.input_id, row.output_id)})
    seen_in = _read_steps(connection, {row.step_id for row in rows})
    run_keys = {row.id: step_id(row.provider_id, seen_in[row.step_id].shown_under.run_id) for row in rows}
    runs = _read_steps(connection, set(run_keys.values()))
    replaced, evidence = replaced_by(connection, set(run_keys.values())), []
    for row in rows:
        step, provider = seen_in[row.step_id], providers[row.provider_id]
        run = runs.get(run_keys[row.id], step)
        evidence.append(
            {
                "provider_key": provider.key,
                "origin": provider.origin,
                "input": named_ends[row.input_id]["uri"],
                "output": named_ends[row.output_id]["uri"],
                "job": job_of(run.job),
                "run_id": run.job.run_id or None,
                "state": step.state if run.job.run_id else None,
                "error": step.error,
                "notes": sorted(step.notes),
                **replaced[run_keys[row.id]],
                "rows_read": step.rows_read.get(row.input_id),
                "rows_written": step.rows_written.get(row.output_id),
                "parent": parent_of(run),
                "merge_into": step.merge_into,
                "seen_at": step.updated_at,
            }
        )
    columns = sorted({tuple(column) for link in found for column in link.columns})
    return {
        "evidence": evidence,
        "columns": [{"input": source, "output": target, "kind": kind} for source, target, kind in columns],
        "next_page_token": token,
    }


def _read_steps(connection: Connection, ids: set[str]) -> dict[str, Step]:
    return steps_by_id(connection.execute(select(steps.c.id, SHORT_SUMMARY).where(steps.c.id.in_(ids))))
