import pytest
from sqlalchemy.event import listen, remove

from etl_lineage.catalogs.resolution import dataset_uri, without_partitions
from tests.lineage.events import dataset, event

FILE, INPUT, OUTPUT = "gs://raw/input/2026/a.json", "gs://raw/input", "gs://done/output"


def resolutions(workspace):
    return [(e["input"]["resolution"], e["output"]["resolution"]) for run in workspace.runs() for e in run["edges"]]


def test_objects_and_partitions_resolve_to_their_declared_folders(workspace):
    raw, done = workspace.bucket("raw", "/input/"), workspace.bucket("done", "output")
    workspace.provider(raw, done)
    workspace.send(event("load", [FILE], [f"{OUTPUT}/year=2026/month=3"]), hint=done)
    graph = workspace.read("graph", dataset=OUTPUT)
    assert {node["uri"]: node["connector_id"] for node in graph["nodes"]} == {INPUT: raw, OUTPUT: done}
    assert resolutions(workspace) == [("resolved", "resolved")]


def test_the_destination_connector_is_never_stamped_on_an_input(workspace):
    done = workspace.bucket("done", "output", "input")
    workspace.provider(workspace.bucket("raw", "other"), done)
    workspace.send(event("load", [FILE], [OUTPUT]), hint=done)
    assert resolutions(workspace) == [("unresolved", "resolved")]


def test_an_input_that_really_is_the_destinations_resolves_there(workspace):
    workspace.provider(workspace.bucket("raw", "input"), workspace.bucket("done", "output"))
    workspace.send(event("merge", [OUTPUT], [OUTPUT]))
    assert resolutions(workspace) == [("resolved", "resolved")]


def test_a_similar_name_or_an_unbound_connector_is_no_match(workspace):
    workspace.bucket("done", "output")
    workspace.provider(workspace.bucket("raw", "input"))
    workspace.send(event("load", ["gs://raw/input2/a.json", "gs://raw/Input"], [OUTPUT]))
    assert workspace.unresolved() == dict.fromkeys(["gs://raw/input2/a.json", "gs://raw/Input", OUTPUT], "no_match")


def test_within_a_connector_the_innermost_folder_wins(workspace):
    workspace.provider(workspace.bucket("raw", "", "input", "input/2026"))
    workspace.send(event("load", [FILE], ["gs://raw/top.json"]))
    assert workspace.graph("gs://raw") == [("gs://raw/input/2026", "gs://raw")]


def test_two_matches_stay_unresolved_with_their_candidates(workspace):
    one, other = workspace.bucket("raw", "input"), workspace.bucket("raw", "input/2026", name="again")
    workspace.provider(one, other)
    workspace.send(event("load", [FILE]))
    (case,) = workspace.read("coverage")["datasets"]
    assert (case["resolution"], case["reason"]) == ("unresolved", "ambiguous")
    assert {candidate["connector_id"] for candidate in case["candidates"]} == {one, other}


def test_a_location_symlink_resolves_a_table_that_is_named_otherwise(workspace):
    workspace.provider(workspace.bucket("raw", "input"))
    link = {"namespace": "gs://raw", "name": "input/t", "type": "LOCATION"}
    hive = {"namespace": "hive://host:9083", "name": "db.t", "facets": {"symlinks": {"identifiers": [link]}}}
    workspace.send(event("read", [hive, dataset("gs://x/y", table=("gs://raw/input", "db.u"))]))
    assert workspace.unresolved() == {"gs://x/y": "no_match"}


def test_a_symlink_that_only_a_later_event_carries_moves_the_edge(workspace):
    workspace.provider(workspace.bucket("done", "output"))
    workspace.send(event("load", [FILE], ["gs://guess/t"], state="START"))
    assert workspace.graph(FILE) == [(FILE, "gs://guess/t")]
    workspace.send(
        event("load", [dataset(FILE, table=("", ""))], [dataset("gs://guess/t", table=("gs://done", "output"))])
    )
    assert workspace.graph(FILE) == [(FILE, OUTPUT)]


def test_a_hint_outside_the_bindings_is_quarantined_not_searched(workspace):
    raw, done = workspace.bucket("raw", "input"), workspace.bucket("done", "output")
    workspace.provider(raw)
    assert workspace.send(event("load", [FILE], [OUTPUT]), hint=done) == ["quarantined"]
    workspace.sync(raw)
    assert resolutions(workspace) == [("quarantined", "quarantined")]
    assert workspace.unresolved() == dict.fromkeys([FILE, OUTPUT], "connector_not_bound")
    assert workspace.graph(INPUT) == workspace.read("edges")["edges"] == []

    workspace.provider(raw, done)
    assert workspace.graph(INPUT) == [(INPUT, OUTPUT)]
    assert workspace.read("coverage")["totals"] == {"resolved": 2, "unresolved": 0, "quarantined": 0}


def test_a_later_sync_resolves_what_has_become_resolvable_and_the_reverse(workspace):
    workspace.provider(workspace.bucket("raw"))
    files = [f"{INPUT}/{n:03}.json" for n in range(250)]
    workspace.send(event("load", files, [OUTPUT]))
    apart = [(name, OUTPUT) for name in files]
    assert workspace.graph(OUTPUT, page_size=1000) == apart
    workspace.bucket("raw", "input")
    assert workspace.graph(OUTPUT) == [(INPUT, OUTPUT)]
    assert workspace.unresolved() == {OUTPUT: "no_match"}
    workspace.bucket("raw")
    assert workspace.graph(OUTPUT, page_size=1000) == apart


@pytest.mark.parametrize(
    ("namespace", "name", "uri"),
    [
        ("gs://b/", "/a/b/", "gs://b/a/b"),
        ("gs://b", "/", "gs://b"),
        ("s3a://b", "t/year=2026/2026-03-01", "s3://b/t"),
        ("gs://b", "x=1/a.json", "gs://b/x=1/a.json"),
        ("gs://b", "20260301", "gs://b/20260301"),
        ("file", "/tmp/t", "file:///tmp/t"),
        ("file:/tmp/wh", "db.t", "file:///tmp/wh/db.t"),
        ("bigquery", "p.d.t$20260301", "p.d.t"),
        ("kafka://host:9092", "a/k=v", "kafka://host:9092/a/k=v"),
        ("warehouse", "p.d.t", "warehouse:p.d.t"),
    ],
)
def test_each_dataset_has_one_spelling(namespace, name, uri):
    assert without_partitions(dataset_uri(namespace, name)) == uri


def test_a_provider_made_while_a_sync_commits_is_resolved_by_that_sync(workspace):
    engine = workspace.service.database._engine
    if engine.dialect.name == "sqlite":
        pytest.skip("SQLite has one writer at a time")
    raw = workspace.connector("gcs", "raw", bucket="raw", datasets=["input"])
    waiting = [event("load", [FILE], [OUTPUT])]

    def just_before(_connection):
        if waiting:
            first = waiting.pop()
            workspace.provider(raw)
            workspace.send(first)

    listen(engine, "commit", just_before)
    try:
        workspace.sync(raw)
    finally:
        remove(engine, "commit", just_before)

    assert resolutions(workspace) == [("resolved", "unresolved")]


def test_candidates_are_listed_by_name(workspace):
    folders = list("abcdef")
    workspace.provider(workspace.bucket("lake", *folders))
    symlinks = {"identifiers": [{"namespace": "gs://lake", "name": folder} for folder in folders]}
    workspace.send(event("load", [dataset(FILE) | {"facets": {"symlinks": symlinks}}]))

    [ambiguous] = workspace.read("coverage")["datasets"]
    assert [node["uri"] for node in ambiguous["candidates"]] == [f"gs://lake/{folder}" for folder in folders]


def test_rebinding_keeps_the_url_the_name_and_the_events_and_only_real_quarantine_shows_in_health(workspace):
    raw, first, done = workspace.bucket("raw", "input"), workspace.bucket("first"), workspace.bucket("done", "output")
    before = workspace.provider(raw, first, display_name="Spark")
    workspace.send(event("load", [FILE], [OUTPUT]), hint=first)

    for _ in range(2):
        after = workspace.provider(raw, done)
    assert (after["receiver_url"], after["display_name"]) == (before["receiver_url"], "Spark")
    assert workspace.send(event("next", [FILE], [OUTPUT]), hint=first) == ["stored"]
    assert resolutions(workspace) == [("resolved", "resolved")] * 2
    assert workspace.provider(raw, done)["health"]["status"] == "active"

    workspace.send(event("stray", [FILE]), hint="never bound")
    health = workspace.provider(raw, done)["health"]
    assert (health["status"], "quarantine: 1" in health["problems"][0]) == ("degraded", True)
