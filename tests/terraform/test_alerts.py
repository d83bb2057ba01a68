"""The alerts' filters, as Terraform applies them, against the lines that the trigger writes."""

import json
import re

import pytest

from etl_core.model.tasks import Task
from tests.stages import Stepped, json_lines, wait_until

VARIABLES = {
    "place": {"project": "acme-data", "region": "us-west1", "prefix": "acme"},
    "service": "acme-etl-trigger",
    "queue_minutes": 0,
    "new_columns": True,
}
FROM_THE_TRIGGER = 'resource.type="cloud_run_revision" AND resource.labels.service_name="acme-etl-trigger" AND '
FEEDS = """
ignore = ["notes/*"]
[feeds.orders]
files = "orders/*"
expect_every = "1d"
[feeds.stock]
files = "stock/*"
snapshot = true
[feeds.clicks]
files = "clicks/*"
expect_every = "1s"
"""


def matches(query, line):
    """As much of Cloud Logging's query language as the alerts use."""

    def compare(found):
        value = line.get(found[1])
        return str(value == found[2] if found[2] else isinstance(value, int) and value > int(found[3]))

    logic = re.sub(r'jsonPayload\.(\w+)(?:="(\w+)"|>(\d+))', compare, query.removeprefix(FROM_THE_TRIGGER))
    logic = re.sub(r"\([\w ]+\)", lambda group: str("True" in group[0].strip("()").split(" OR ")), logic)
    assert set(logic.split(" AND ")) <= {"True", "False"}, query
    return "False" not in logic


@pytest.fixture(scope="module")
def applied(terraform):
    return terraform.apply("modules/alerts", VARIABLES)[0]


def watchers(applied):
    """Each alert on the trigger's log: its name, and what holds its filter and its labels."""
    for resource in applied.resources:
        values = resource["values"]
        if resource["name"] == "counter":
            yield resource["index"], values
        for matched in (found for one in values.get("conditions", []) for found in one["condition_matched_log"]):
            if matched["filter"].startswith(FROM_THE_TRIGGER):
                yield resource["name"], matched


def test_each_alert_fires_on_its_own_trouble_and_names_what_it_is_about(applied, cloud, capsys):
    # With a limit of no minutes, queue-late is left until the end.
    alerts, seen = dict(watchers(applied)), {"queue-late"}

    def fired():
        """The alerts that have not fired before, with their labels' values."""
        news = {}
        for line in map(json.loads, capsys.readouterr().out.splitlines()):
            for name, alert in alerts.items():
                if name not in seen and matches(alert["filter"], line):
                    extractors = (alert["label_extractors"] or {}).values()
                    fields = (re.fullmatch(r"EXTRACT\(jsonPayload\.(\w+)\)", one)[1] for one in extractors)
                    news.setdefault(name, set()).update(line[field] for field in fields)
        seen.update(news)
        return news

    def finish(name, text):
        stage.land(name, text)
        stage.drain()
        wait_until(lambda: stage.sweep() and not any(stage.ledger.queue))
        return fired()

    stage = Stepped(cloud, feeds=FEEDS.replace("1s", "1d"))
    assert finish("notes/a.txt", "") == {"sweeps": set()}
    assert finish("returns/a.json", "{}") == {"objects-ignored": set()}
    assert finish("orders/a.json", json_lines({"n": 1})) == {"new_columns": {"orders", "n"}}
    assert finish("orders/b.json", "{oops") == {"file-failed": set()}
    assert finish("orders/c.json", json_lines(*[{"n": "x"}] * 2)).keys() == {"values-set-aside", "mostly_rescued"}
    assert finish("stock/2026-03-01.json", json_lines(*[{"n": 1}] * 3)) == {}
    assert finish("stock/2026-03-02.json", json_lines({"n": 1})) == {"snapshot-shrank": {"stock"}}

    def rebuild():
        stage.ledger.tasks.request(
            task := Task.new("rebuild", stage.ledger.clock.now(), feed=stage.stage.feeds["orders"])
        )
        wait_until(lambda: stage.drain() or stage.ledger.tasks.outcome(task.id))
        return fired()

    (raw,) = stage.storage.list_blobs(stage.stage.raw_bucket, prefix="orders/a.json")
    raw.delete()
    # With neither the file nor its rows, there is nothing to rebuild from.
    for rows in stage.storage.list_blobs(stage.stage.processed_bucket, prefix="tables/orders/"):
        rows.delete()
    assert rebuild() == {"task-failed": {"rebuild"}}

    stage.change(feeds=FEEDS)
    assert wait_until(lambda: stage.sweep() and fired()) == {"feed-late": {"clicks"}}

    cloud.faults.fail("pubsub.topics.publish", 503, times=None)
    cloud.faults.disable_data_lineage()
    assert finish("orders/d.json", "{}") == {"undelivered": {"lineage", "messages"}, "sweep-problems": set()}

    stage.ledger.state.write("queue/junk", "")
    seen.remove("queue-late")
    cloud.faults.fail("dataproc.batches.list", 403, times=None)
    stage.land("orders/e.json", "{}")
    wait_until(lambda: stage.sweep()["oldest_queued_seconds"])
    assert fired().keys() == {"unreadable", "queue-late"}
    assert seen == alerts.keys()


def test_a_late_feed_is_an_incident_of_its_own(applied):
    metric = applied.named("google_logging_metric", "acme-feed-late")
    (policy,) = (one for one in applied.all("google_monitoring_alert_policy") if "feed is late" in one["display_name"])

    assert [label["key"] for label in metric["metric_descriptor"][0]["labels"]] == ["feed"]
    assert policy["conditions"][0]["condition_threshold"][0]["aggregations"][0]["group_by_fields"] == [
        "metric.label.feed"
    ]
    assert "${metric.label.feed}" in policy["documentation"][0]["content"]
