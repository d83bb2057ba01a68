import json
from dataclasses import replace

import pytest
from google.protobuf.json_format import ParseDict
from google.protobuf.struct_pb2 import Struct
from jsonschema import Draft202012Validator
from referencing import Registry, Resource

from etl_core.model.tasks import TableChange, Task, TaskOutcome
from etl_core.state.outbox import Announcement, task_announcements
from etl_lineage.ingest.events import parse_event
from etl_trigger.outbox.lineage_event import load_event, task_event
from tests.pipeline.lineage.outbox import failed, loaded
from tests.values import NOON, load, stage


def event_of(manifest):
    return load_event(stage(), Announcement("url", manifest.load, NOON, "etl-acme-1"), manifest)


def names(datasets):
    return [(dataset["namespace"], dataset["name"]) for dataset in datasets]


def nested(depth, width=1):
    inner = [{"name": f"field_{n:0200d}", "type": "STRING"} for n in range(width)]
    for _ in range(depth - 1):
        inner = [{"name": "inner", "type": "RECORD", "fields": inner}]
    return inner


def wide(columns, name_length, file="input/a.json"):
    keys = {f"c{n:0{name_length}d}": f"k{n}" for n in range(columns)}
    return loaded(load(name=file), tuple({"name": name, "type": "STRING"} for name in keys), keys)


@pytest.mark.parametrize(
    ("destination", "output"),
    [
        ("parquet", ("gs://acme-processed-data", "output")),
        ("bigquery", ("bigquery", "acme-data.acme_processed.etl_output")),
    ],
)
def test_a_load_goes_from_the_raw_object_to_the_final_output(destination, output):
    event = event_of(loaded(load(destination=destination)))

    assert event["eventType"] == "COMPLETE"
    assert names(event["inputs"]) == [("gs://raw", "input/a.json")]
    assert names(event["outputs"]) == [output]
    assert "staging" not in json.dumps(event)


def test_a_named_feed_has_a_job_and_an_output_of_its_own():
    default, named = (event_of(loaded(replace(load(), feed=feed))) for feed in ("etl_output", "orders"))

    assert (default["job"]["name"], named["job"]["name"]) == ("acme-etl-load", "acme-etl-load-orders")
    assert names(named["outputs"]) == [("gs://acme-processed-data", "tables/orders")]


def test_it_names_the_columns_that_were_widened_for_the_file():
    manifest = loaded(load())

    event = event_of(replace(manifest, staged=replace(manifest.staged, widened_columns={"n": ("integer", "float")})))

    assert event["run"]["facets"]["lakedrop_load"]["widenedColumns"] == [
        {"column": "n", "from": "integer", "to": "float"}
    ]


def test_it_carries_counts_schema_and_the_key_of_each_column():
    event = event_of(loaded(load(generation=17)))
    (source,), (output,) = event["inputs"], event["outputs"]

    assert source["facets"]["version"]["datasetVersion"] == "17"
    assert source["inputFacets"]["inputStatistics"]["rowCount"] == 10
    assert output["outputFacets"]["outputStatistics"]["rowCount"] == 9
    assert event["run"]["facets"]["lakedrop_load"].items() >= {"rejected": 1, "rescued": 2}.items()
    assert output["facets"]["schema"]["fields"] == [
        {"name": "order_id", "type": "INTEGER"},
        {"name": "items", "type": "ARRAY<RECORD>", "fields": [{"name": "sku", "type": "STRING"}]},
        {"name": "_load_id", "type": "STRING"},
    ]
    sources = {
        column: [(field["name"], field["field"]) for field in lineage["inputFields"]]
        for column, lineage in output["facets"]["columnLineage"]["fields"].items()
    }
    assert sources == {"order_id": [("input/a.json", "Order Id")], "items": [("input/a.json", "items")]}


def test_without_known_keys_no_column_lineage_is_claimed():
    assert set(event_of(loaded(load(), keys={}))["outputs"][0]["facets"]) == {"schema"}


def test_a_failed_load_gives_its_reason_and_feeds_nothing():
    event = event_of(failed(load(), "Files are missing from gs://acme-etl-state/staging/ab/cd/ again."))

    assert (event["eventType"], event["outputs"]) == ("FAIL", [])
    assert names(event["inputs"]) == [("gs://raw", "input/a.json")]
    assert event["run"]["facets"]["errorMessage"]["message"] == "Files are missing from staging again."


def test_every_load_is_its_own_run_of_one_job():
    loads = [load(), load(name="input/b.json"), load(epoch=1), load(generation=5)]
    events = [event_of(loaded(one)) for one in loads]

    assert {(event["job"]["namespace"], event["job"]["name"]) for event in events} == {("lakedrop", "acme-etl-load")}
    assert [event["run"]["runId"].replace("-", "") for event in events] == [one.id for one in loads]
    assert event_of(loaded(load())) == events[0]


def test_a_replacement_names_the_runs_that_it_replaces():
    event = event_of(loaded(load(epoch=1), supersedes=(load(),)))

    assert event["run"]["facets"]["lakedrop_load"]["replaces"] == [event_of(loaded(load()))["run"]["runId"]]


@pytest.mark.parametrize(
    ("manifest", "facets"),
    [
        pytest.param(lambda: wide(10_000, 10), {"schema", "columnLineage"}, id="BigQuery's most columns"),
        pytest.param(lambda: wide(5000, 10, f"input/{'é' * 500}.json"), {"schema"}, id="long file name"),
        pytest.param(lambda: wide(10_000, 299), set(), id="long column names"),
        pytest.param(lambda: loaded(load(), nested(15)), {"schema", "columnLineage"}, id="deep"),
        pytest.param(lambda: loaded(load(), nested(2, 20_000)), {"schema", "columnLineage"}, id="wide inside"),
        pytest.param(
            lambda: loaded(load(), keys={"a": "\0", "b": "\ud800", "c": "", "d": "k" * 9000}),
            {"schema", "columnLineage"},
            id="odd keys",
        ),
    ],
)
def test_any_schema_gives_an_event_that_google_and_the_service_can_read(manifest, facets):
    event = event_of(manifest())
    encoded = ParseDict(event, Struct()).SerializeToString()

    assert max(len(encoded), len(json.dumps(event))) < 5_000_000
    assert Struct.FromString(encoded)["eventType"] == "COMPLETE"
    assert len(parse_event(json.dumps(event).encode()).outputs) == 1
    assert set(event["outputs"][0]["facets"]) == facets


@pytest.mark.parametrize(
    "manifest", [loaded(load()), loaded(load(destination="bigquery"), (), {}), failed(load(), "Line 3 is cut short.")]
)
def test_the_event_and_each_facet_are_valid_against_the_specification(shared_data, manifest):
    staged = manifest.staged and replace(manifest.staged, format="csv")
    assert len(validated_facets(event_of(replace(manifest, staged=staged)), shared_data)) >= 6


def validated_facets(event, shared_data):
    schemas = [json.loads(path.read_text()) for path in (shared_data / "openlineage-spec").rglob("*.json")]
    registry = Registry().with_resources((schema["$id"], Resource.from_contents(schema)) for schema in schemas)
    owners = [event["run"], event["job"], *event["inputs"], *event["outputs"]]
    kinds = ("facets", "inputFacets", "outputFacets")
    facets = [facet for owner in owners for kind in kinds for facet in owner.get(kind, {}).values()]
    for url, value in [(event["schemaURL"], event), *((facet["_schemaURL"], facet) for facet in facets)]:
        formats = Draft202012Validator.FORMAT_CHECKER
        Draft202012Validator({"$ref": url}, registry=registry, format_checker=formats).validate(value)
    return facets


def events_of_task(kind, outcome, **details):
    announcements = task_announcements(Task.new(kind, NOON, **details), outcome, NOON)
    return [task_event(stage(), announcement, lambda _: None) for announcement in announcements]


@pytest.mark.parametrize(("kind", "lifecycle"), [("rebuild", "OVERWRITE"), ("rewrite", "ALTER"), ("erase", None)])
def test_a_task_names_its_table_and_only_one_that_is_done_changes_its_state(kind, lifecycle):
    ends = [events_of_task(kind, TaskOutcome(state, "Why", 1), schema_version=2) for state in ("done", "failed")]
    facets = [event["outputs"][0]["facets"].get("lifecycleStateChange", {}) for (event,) in ends]

    assert [(event["eventType"], event["inputs"]) for (event,) in ends] == [("COMPLETE", []), ("FAIL", [])]
    assert [facet.get("lifecycleStateChange") for facet in facets] == [lifecycle, None]
    assert events_of_task(kind, TaskOutcome("done", "Nothing to do")) == []


@pytest.mark.parametrize("state", ["done", "failed", "cancelled"])
def test_a_tasks_event_is_valid_against_the_specification(shared_data, state):
    (event,) = events_of_task("rebuild", TaskOutcome(state, "Why", 1))
    assert len(validated_facets(event, shared_data)) >= 3


def test_a_large_unload_is_split_into_events_that_fit():
    ids = tuple(f"{n:032x}" for n in range(25_000))
    events = events_of_task("unload", TaskOutcome("done", "", len(ids), tables=(TableChange("a", "parquet", ids),)))

    assert len({event["run"]["runId"] for event in events}) == 3
    assert sum(len(event["run"]["facets"]["lakedrop_task"]["replaces"]) for event in events) == len(ids)
