import threading
from dataclasses import replace
from datetime import timedelta

import pytest
from werkzeug import Response
from werkzeug.utils import redirect

from etl_core.clock import Clock
from etl_core.config.settings import Settings
from etl_core.deadline import deadline
from etl_core.errors import UnavailableError
from etl_core.gcp.storage import GcsBucket
from etl_core.model.history import Entry
from etl_core.state.ledger import Ledger
from etl_local.stage.deployment import local_stage, provision
from etl_trigger.outbox.delivery import Delivery
from etl_trigger.outbox.senders import receivers
from tests.pipeline.lineage.outbox import loaded, receiving
from tests.stages import wait_until
from tests.values import NOON, load

SECRET = "projects/lakedrop-local/secrets/token/versions/latest"
TOKEN = "s3cr3t-0123456789-abcdefghij"
TO_GOOGLE = "datalineage.processOpenLineageRunEvent"


class Ahead(Clock):
    seconds = 2

    def now(self):
        return super().now() + timedelta(seconds=self.seconds)


class Outbox:
    def __init__(self, cloud, **settings):
        self.cloud, self.clock = cloud, Ahead()
        self.stage = local_stage("r1", Settings())
        provision(cloud, self.stage)
        self.ledger = Ledger(GcsBucket(cloud.google.storage(), self.stage.state_bucket), self.clock)
        self.change(**settings)

    def change(self, **settings):
        self.stage = replace(self.stage, settings=Settings(**settings))
        self.delivery = Delivery(self.stage, self.ledger, receivers(self.stage, self.cloud.google))

    def end(self, *names):
        for name in names:
            one = load(name=name)
            self.ledger.append(Entry(one, "running", NOON, "plan", "batch"), 0)
            self.ledger.finish(self.ledger.commit(loaded(one)), self.stage.settings.lineage)

    def end_together(self, *names):
        loads = [load(name=name) for name in names]
        for one in loads:
            self.ledger.append(Entry(one, "running", NOON, "plan", "batch", commit="c1"), 0)
        journals = {one.id: self.ledger.journal(one.file.name) for one in loads}
        manifests = self.ledger.commit_together("c1", list(map(loaded, loads)))
        self.ledger.finish_all(manifests, self.stage.settings.lineage, journals)

    def sweep(self, seconds=20):
        """Returns the problem that it reports."""
        try:
            with deadline(seconds):
                self.delivery.run()
        except UnavailableError as error:
            return str(error)
        return None

    def waiting(self):
        return list(self.ledger.state.names("outbox/"))

    def in_google(self):
        request = {"parent": self.stage.location, "target": {"fully_qualified_name": "gcs:local-processed-data.output"}}
        links = self.cloud.google.data_lineage().search_links(request=request)
        return sorted(link.source.fully_qualified_name.split("`")[1] for link in links)


def files(count):
    return [f"input/{n:02d}.json" for n in range(count)]


def refusing(status, *names):
    return lambda request: Response("no good", status) if request.json["inputs"][0]["name"] in names else 200


@pytest.mark.parametrize(
    ("mode", "to_google", "path"),
    [
        ("managed", True, None),
        ("direct", False, "/api/v1/lineage"),
        ("datahub", False, "/openapi/openlineage/api/v1/lineage"),
        ("both", True, "/api/v1/lineage"),
        ("off", False, None),
    ],
)
def test_the_mode_picks_the_receivers(cloud, receiver, mode, to_google, path):
    cloud.add_secret(SECRET, TOKEN + "\n")
    outbox = Outbox(cloud, lineage=mode, lineage_url=receiver.url, lineage_token_secret=SECRET)
    outbox.end("input/a.json")

    assert outbox.sweep() is None
    assert outbox.in_google() == (["input/a.json"] if to_google else [])
    assert receiver.asked == ([(path, f"Bearer {TOKEN}")] if path else [])
    assert cloud.calls["secretmanager"] == bool(path)
    assert outbox.waiting() == []


def test_a_path_and_a_query_of_the_url_are_kept(cloud, receiver):
    outbox = Outbox(cloud, lineage="direct", lineage_url=f"{receiver.url}/in/here?workspace_id=w&provider_key=p")
    outbox.end("input/a.json")
    outbox.sweep()

    assert receiver.asked == [("/in/here?workspace_id=w&provider_key=p", None)]


def test_a_new_announcement_is_sent_at_once_and_deleted_by_a_later_sweep(cloud, receiver):
    outbox = Outbox(cloud, lineage="direct", lineage_url=receiver.url)
    outbox.end("input/a.json")
    outbox.clock.seconds = -60
    outbox.sweep()
    assert (receiver.inputs(), len(outbox.waiting())) == (["input/a.json"], 1)

    outbox.clock.seconds = 2
    outbox.sweep()
    assert (receiver.inputs(), outbox.waiting()) == (["input/a.json"], [])


@pytest.mark.parametrize("mode", ["direct", "off"])
def test_a_new_announcement_is_neither_moved_nor_discarded_within_its_first_second(cloud, receiver, mode):
    outbox = Outbox(cloud, lineage="direct", lineage_url=receiver.url)
    outbox.end("input/a.json")
    before = outbox.waiting()
    receiver.answer = lambda _: 400
    outbox.clock.seconds = -60
    outbox.change(lineage=mode, lineage_url=receiver.url)
    outbox.sweep()

    assert outbox.waiting() == before


def test_google_records_one_event_when_its_answer_was_lost(cloud):
    outbox = Outbox(cloud)
    outbox.end("input/a.json")
    cloud.faults.fail(TO_GOOGLE, 503, after=True)

    assert "503" in outbox.sweep()
    assert outbox.sweep() is None
    client = cloud.google.data_lineage()
    (process,) = client.list_processes(parent=outbox.stage.location)
    (run,) = client.list_runs(parent=process.name)
    assert (cloud.calls[TO_GOOGLE], len(list(client.list_lineage_events(parent=run.name)))) == (2, 1)


@pytest.mark.parametrize("status", [401, 404, 429, 500, 503])
def test_events_outlast_an_outage_of_the_url_which_does_not_hold_up_google(cloud, receiver, status):
    outbox = Outbox(cloud, lineage="both", lineage_url=receiver.url)
    outbox.end(*files(6))
    receiver.answer = lambda _: status

    assert f"lineage_url answered {status}" in outbox.sweep()
    assert (outbox.in_google(), receiver.taken) == (files(6), [])
    receiver.answer = lambda _: 201
    assert outbox.sweep() is None
    assert (receiver.inputs(), outbox.waiting()) == (files(6), [])


def test_a_disabled_api_is_reported_with_its_remedy_and_does_not_hold_up_the_url(cloud, receiver):
    outbox = Outbox(cloud, lineage="both", lineage_url=receiver.url)
    outbox.end("input/a.json")
    cloud.faults.disable_data_lineage()

    assert "Enable datalineage.googleapis.com" in outbox.sweep()
    assert receiver.inputs() == ["input/a.json"]
    cloud.faults.clear()
    assert (outbox.sweep(), outbox.in_google()) == (None, ["input/a.json"])


def test_a_url_that_hangs_does_not_hold_up_google(cloud, receiver):
    outbox = Outbox(cloud, lineage="both", lineage_url=receiver.url)
    outbox.end(*files(6))
    sweep = threading.Thread(target=outbox.sweep, args=(60,))
    released = threading.Event()
    receiver.answer = lambda _: released.wait(60) and 200
    sweep.start()
    try:
        wait_until(lambda: outbox.in_google() == files(6), 10)
        assert receiver.taken == []
    finally:
        released.set()
        sweep.join()


def test_an_outage_costs_a_few_tries_however_many_events_wait(cloud, receiver):
    outbox = Outbox(cloud, lineage="direct", lineage_url=receiver.url)
    outbox.end(*files(12))
    receiver.answer = lambda _: 503
    outbox.sweep()

    assert (len(receiver.asked), len(outbox.waiting())) == (5, 12)


def test_a_closed_port_keeps_the_event(cloud, closed_port):
    outbox = Outbox(cloud, lineage="direct", lineage_url=f"http://127.0.0.1:{closed_port}")
    outbox.end("input/a.json")

    assert "lineage_url did not answer" in outbox.sweep()
    assert len(outbox.waiting()) == 1


@pytest.mark.parametrize(("status", "refused"), [(400, 6), (500, 6), (403, 1)])
def test_refused_events_block_no_others_and_are_kept_until_taken(cloud, receiver, status, refused):
    outbox = Outbox(cloud, lineage="direct", lineage_url=receiver.url)
    in_order = sorted(files(8), key=lambda name: load(name=name).id)
    outbox.end(*in_order)
    receiver.answer = refusing(status, *in_order[:refused])

    problem = outbox.sweep()
    assert "outbox/url/later/" in problem
    assert f"answered {status}: no good" in problem
    assert receiver.inputs() == sorted(in_order[refused:])
    assert len(outbox.waiting()) == refused

    receiver.answer = lambda _: 200
    assert (outbox.sweep(), receiver.inputs(), outbox.waiting()) == (None, files(8), [])


def test_a_refused_event_is_tried_ever_less_often_and_is_reported_meanwhile(cloud, receiver):
    outbox = Outbox(cloud, lineage="direct", lineage_url=receiver.url)
    outbox.end("input/a.json")
    receiver.answer = lambda _: 400
    outbox.clock.seconds = 90

    assert all("later/" in outbox.sweep() for _ in range(10))
    # Pauses of 1, 2, ... 32 seconds have passed, and that of 64 has not.
    assert (len(receiver.asked), len(outbox.waiting())) == (7, 1)


@pytest.mark.parametrize("text", ["not JSON", '{"format": 99}'])
def test_an_unreadable_announcement_is_kept_and_blocks_nothing(cloud, text):
    outbox = Outbox(cloud)
    outbox.ledger.state.write("outbox/google/0.json", text)
    outbox.end("input/a.json")

    assert "outbox/google/0.json" in outbox.sweep()
    assert outbox.in_google() == ["input/a.json"]
    assert [stored.text for stored in outbox.ledger.state.documents("outbox/")] == [text]


def test_after_a_change_of_mode_old_announcements_go_to_the_new_receiver(cloud, receiver):
    outbox = Outbox(cloud)
    outbox.end("input/a.json")
    outbox.change(lineage="direct", lineage_url=receiver.url)
    assert (outbox.sweep(), receiver.inputs()) == (None, ["input/a.json"])

    outbox.end("input/b.json")
    outbox.change()
    assert (outbox.sweep(), outbox.in_google(), outbox.waiting()) == (None, ["input/b.json"], [])


def test_turning_lineage_off_empties_the_outbox_and_sends_nothing(cloud, receiver):
    outbox = Outbox(cloud, lineage="both", lineage_url=receiver.url)
    outbox.end("input/a.json")
    outbox.change(lineage="off")

    assert (outbox.sweep(), outbox.waiting(), outbox.in_google(), receiver.asked) == (None, [], [], [])


def test_an_idle_sweep_lists_twice_whatever_was_delivered_before(cloud, receiver):
    cloud.add_secret(SECRET, TOKEN)
    outbox = Outbox(cloud, lineage="both", lineage_url=receiver.url, lineage_token_secret=SECRET)
    outbox.end(*files(6))
    outbox.sweep()
    cloud.calls.clear()
    outbox.sweep()

    assert cloud.calls == {"storage": 2, "storage.objects.list": 2}


@pytest.mark.parametrize("stored", [None, "", f"{TOKEN}\nmore"])
def test_without_a_usable_token_events_wait_for_one(cloud, receiver, stored):
    if stored is not None:
        cloud.add_secret(SECRET, stored)
    outbox = Outbox(cloud, lineage="direct", lineage_url=receiver.url, lineage_token_secret=SECRET)
    outbox.end("input/a.json")

    problem = outbox.sweep()
    assert SECRET in problem
    assert TOKEN not in problem
    assert receiver.asked == []
    cloud.add_secret(SECRET, TOKEN)
    assert (outbox.sweep(), receiver.inputs()) == (None, ["input/a.json"])


@pytest.mark.parametrize("status", [400, 401])
@pytest.mark.parametrize("padding", [0, 280])
def test_a_token_that_the_receiver_repeats_is_not_reported(cloud, receiver, status, padding):
    cloud.add_secret(SECRET, TOKEN)
    outbox = Outbox(cloud, lineage="direct", lineage_url=receiver.url, lineage_token_secret=SECRET)
    outbox.end("input/a.json")
    receiver.answer = lambda request: Response("x" * padding + request.headers["Authorization"], status)

    problem = outbox.sweep()
    assert f"answered {status}" in problem
    assert TOKEN[:8] not in problem


def test_the_token_follows_no_redirect_and_no_proxy(cloud, receiver, monkeypatch):
    cloud.add_secret(SECRET, TOKEN)
    url = receiver.url.replace("127.0.0.1", "localhost")
    outbox = Outbox(cloud, lineage="direct", lineage_url=url, lineage_token_secret=SECRET)
    outbox.end("input/a.json")
    with receiving() as other:
        monkeypatch.setenv("http_proxy", other.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        receiver.answer = lambda _: redirect(other.url, 307)

        assert "redirects (307)" in outbox.sweep()
    assert (other.asked, len(outbox.waiting())) == ([], 1)


def test_the_loads_of_one_commit_wait_as_one_object_and_go_in_one_request(cloud, receiver):
    receiver.answer = lambda request: Response('{"status": "success"}')
    outbox = Outbox(cloud, lineage="direct", lineage_url=receiver.url)
    outbox.end_together(*files(8))
    assert len(outbox.waiting()) == 1

    assert (outbox.sweep(), outbox.waiting(), receiver.asked) == (None, [], [("/api/v1/lineage/batch", None)])
    (events,) = receiver.taken
    assert [event["inputs"][0]["name"] for event in events] == files(8)
    assert len({event["run"]["runId"] for event in events}) == 8


def test_without_a_batch_route_they_go_one_by_one_and_a_refused_one_waits_alone(cloud, receiver):
    outbox, names = Outbox(cloud, lineage="direct", lineage_url=receiver.url), files(8)
    outbox.end_together(*names)
    receiver.answer = lambda request: 503
    assert "503" in outbox.sweep()
    assert len(outbox.waiting()) == 1

    receiver.answer = lambda request: 404 if request.path.endswith("/batch") else refusing(400, names[6])(request)
    outbox.sweep()
    assert (receiver.inputs(), len(outbox.waiting())) == ([*names[:6], names[7]], 1)

    receiver.answer = lambda request: 200
    assert (outbox.sweep(), receiver.inputs(), outbox.waiting()) == (None, names, [])
