"""Runs, newest first. A Spark application is one run, with the edges of each of its actions."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, or_, select, true

from etl_lineage.catalogs.resolution import location_uri, uri_key
from etl_lineage.db.provider_row import providers_of
from etl_lineage.db.statements import rows_where
from etl_lineage.db.tables import datasets, mentions, replacements, steps
from etl_lineage.ingest.datasets import read_datasets
from etl_lineage.ingest.edges import DatasetRow
from etl_lineage.ingest.steps import MAX_LISTED, SHORT_SUMMARY, JobReference, State, Step, job_key, step_from, step_id
from etl_lineage.queries.paging import Query, page_of
from etl_lineage.validation import Key, Label, Name, Pasted, Time, Uri, as_run_id


class RunsQuery(Query):
    provider_key: Key | None = None
    # With it, the run's lists are whole.
    run_id: Pasted[Label] | None = None
    job: Pasted[Name] | None = None
    state: State | None = None
    # A URI, or the end of one, such as a file's name.
    dataset: Pasted[Uri] | None = None
    # Of the run's start.
    since: Time | None = None
    until: Time | None = None


def read_runs(connection: Connection, query: RunsQuery) -> dict[str, Any]:
    providers = providers_of(connection, query.workspace_id)
    chosen = [provider.id for provider in providers.values() if query.provider_key in (None, provider.key)]
    listed = select(steps.c.id, steps.c.provider_id, steps.c.started_at, SHORT_SUMMARY)
    listed = listed.where(*_filters(connection, query, chosen))
    rows, token = page_of(connection, query, listed, [steps.c.started_at, steps.c.id], descending=True)

    run_keys, most = [row.id for row in rows], None if query.run_id else MAX_LISTED
    by_run = select(steps.c.run_key, func.count()).where(steps.c.run_key.in_(run_keys)).group_by(steps.c.run_key)
    sizes = {run_key: size for run_key, size in connection.execute(by_run)}  # noqa: C416
    members = _members(connection, sizes, most)
    contents = {run_key: _Contents(members[run_key], most) for run_key in run_keys}
    named = read_datasets(connection, {key for content in contents.values() for key in content.dataset_ids()})
    replaced = replaced_by(connection, run_keys)
    runs = []
    for row in rows:
        run, content = step_from(row), contents[row.id]
        runs.append(
            {
                "run_id": run.job.run_id,
                "provider_key": providers[row.provider_id].key,
                "job": job_of(run.job),
                "state": run.state,
                "error": run.error,
                "notes": sorted(run.notes),
                **replaced[row.id],
                "started_at": run.started_at,
                "updated_at": run.updated_at,
                "parent": parent_of(run),
                "actions": sizes[row.id] - (run.application is None),
                "truncated": content.is_cut or len(members[row.id]) < sizes[row.id],
                **content.described(named),
            }
        )
    return {"runs": runs, "next_page_token": token}


def job_of(reference: JobReference) -> dict[str, str]:
    return {"namespace": reference.namespace, "name": reference.name}


def parent_of(run: Step) -> dict[str, Any] | None:
    return {"run_id": run.parent.run_id or None, "job": job_of(run.parent)} if run.parent else None


def replaced_by(connection: Connection, run_keys: Collection[str]) -> dict[str, dict[str, str | None]]:
    """For each run, the one that took its rows out of the table, and that one's kind if it is a task."""
    found = {row.id: (row.by_run_id, row.by_task) for row in rows_where(connection, replacements.c.id, run_keys)}
    fields = ("replaced_by", "removed_by_task")
    return {key: dict(zip(fields, found.get(key, (None, None)), strict=True)) for key in run_keys}


def _filters(connection: Connection, query: RunsQuery, provider_ids: Sequence[str]) -> Iterator[ColumnElement[bool]]:
    yield steps.c.workspace_id == query.workspace_id
    yield steps.c.is_listed == true()
    if query.provider_key:
        yield steps.c.provider_id.in_(provider_ids)
    if query.run_id:
        yield steps.c.id.in_([step_id(provider, as_run_id(query.run_id) or query.run_id) for provider in provider_ids])
    if query.job:
        yield steps.c.job_key == job_key(query.workspace_id, query.job)
    if query.state:
        yield steps.c.state == query.state
    if query.since:
        yield steps.c.started_at >= query.since
    if query.until:
        yield steps.c.started_at < query.until
    if query.dataset:
        key, step = uri_key(query.workspace_id, location_uri(query.dataset)), steps.alias()
        named = select(datasets.c.id).where(or_(datasets.c.uri_key == key, datasets.c.part_of_key == key))
        if "://" not in query.dataset and not connection.scalar(select(named.exists())):
            is_its_end = datasets.c.uri.iendswith(f"/{query.dataset.strip('/')}", autoescape=True)
            named = select(datasets.c.id).where(datasets.c.provider_id.in_(provider_ids), is_its_end)
        naming = select(mentions.c.step_id).where(mentions.c.subject_id.in_(named))
        yield steps.c.id.in_(select(step.c.run_key).where(step.c.id.in_(naming)))


def _members(connection: Connection, sizes: Mapping[str, int], most: int | None) -> Mapping[str, list[Step]]:
    """The steps of each run: all of them, or enough to fill lists of `most` items."""
    wanted = select(steps.c.run_key, SHORT_SUMMARY if most else steps.c.summary)
    large = [run_key for run_key, size in sizes.items() if most and size > most]
    queries = [wanted.where(steps.c.run_key == run_key).limit(most) for run_key in large]
    members = defaultdict(list)
    for query in [wanted.where(steps.c.run_key.in_(sizes.keys() - large)), *queries]:
        for row in connection.execute(query):
            members[row.run_key].append(step_from(row))
    return members


class _Contents:
    """The inputs, outputs and edges of all of a run's steps."""

    def __init__(self, members: Sequence[Step], most: int | None) -> None:
        self._members = members
        inputs = sorted({key for step in members for key in step.inputs})
        outputs = sorted({key for step in members for key in step.outputs})
        pairs = sorted({pair for step in members for pair in islice(step.pairs, most and most + 1)})
        self._inputs, self._outputs, self._pairs = inputs[:most], outputs[:most], pairs[:most]
        self.is_cut = most is not None and max(len(inputs), len(outputs), len(pairs)) > most

    def dataset_ids(self) -> set[str]:
        return {*self._inputs, *self._outputs, *(key for pair in self._pairs for key in pair)}

    def described(self, named: Mapping[str, DatasetRow]) -> dict[str, Any]:
        def end(key: str) -> dict[str, str]:
            return {field: named[key][field] for field in ("namespace", "name", "resolution")}

        def order(key: str) -> list[str]:
            return list(end(key).values())

        def listing(keys: Iterable[str], counts: Iterable[Mapping[str, int]]) -> list[dict[str, Any]]:
            rows: Counter[str] = Counter()
            for count in counts:
                rows.update(count)
            return [
                end(key) | {"uri": named[key]["uri"], "node": named[key]["node"], "rows": rows.get(key)}
                for key in sorted(keys, key=order)
            ]

        return {
            "merge_targets": sorted({step.merge_into for step in self._members if step.merge_into}),
            "inputs": listing(self._inputs, (step.rows_read for step in self._members)),
            "outputs": listing(self._outputs, (step.rows_written for step in self._members)),
            "edges": [
                {"input": end(source), "output": end(target)}
                for source, target in sorted(self._pairs, key=lambda pair: [order(key) for key in pair])
                if named[source]["stray_hint"] == named[target]["stray_hint"]
            ],
        }
