import base64
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from google.api_core.exceptions import BadRequest, Conflict, NotFound

from etl_core.config.settings import Settings
from etl_core.errors import LakedropError
from etl_local.google.cloud import LocalCloud
from etl_local.stage.deployment import LocalStage, local_stage, provision
from tests.local.test_dataproc import Dataproc
from tests.local.test_storage_behaviour import put
from tests.local.waiting import descendants, processes, until

STAGE = local_stage("r1", Settings())
ECHO = Path(__file__).with_name("echo_function.py")

OWNER = """
import pathlib, signal, sys
from tests.local.test_stage import *
signal.signal(signal.SIGINT, signal.default_int_handler)
with LocalCloud(pathlib.Path(sys.argv[1])) as cloud, LocalStage(cloud, STAGE, source=ECHO):
    signal.pause()
"""
BUSY_WORKER = """
import pathlib, sys, time
from pyspark import SparkContext
path = pathlib.Path(sys.argv[1])
SparkContext().parallelize([0], 1).foreach(lambda _: (path.touch(), time.sleep(600)))
"""


def echoing(cloud, **environment):
    return LocalStage(cloud, STAGE, environment=environment, source=ECHO)


def received(stage, path="/"):
    lines = stage.trigger_log.read_text().splitlines(keepends=True)
    calls = [json.loads(line) for line in lines if line.endswith("}\n")]
    return [call for call in calls if call["path"] == path]


def names(stage):
    return sorted(event["name"] for event in received(stage))


def raw(cloud):
    return cloud.google.storage().bucket(STAGE.raw_bucket)


def test_each_new_raw_object_is_announced_until_acknowledged(cloud):
    with echoing(cloud) as stage:
        (cloud.bucket_folder(STAGE.raw_bucket) / "input" / "by hand.json").write_text("{}")
        blob = put(raw(cloud), "input/雪.json", b"[]")
        put(raw(cloud), "refuse-once")
        put(cloud.google.storage().bucket(STAGE.state_bucket), "elsewhere")
        until(lambda: "input/by hand.json" in names(stage) and not stage.pending_events())
        cloud.faults.drop_events = True
        put(raw(cloud), "dropped")
        cloud.faults.drop_events, cloud.faults.repeat_events = False, 1
        put(raw(cloud), "twice")
        until(lambda: names(stage).count("twice") == 2)
    assert names(stage) == ["input/by hand.json", "input/雪.json", "refuse-once", "refuse-once", "twice", "twice"]
    (event,) = (event for event in received(stage) if event["name"] == blob.name)
    assert event["type"] == "google.cloud.storage.object.v1.finalized"
    assert (event["generation"], event["size"], event["md5Hash"]) == (str(blob.generation), "2", blob.md5_hash)


def test_a_held_request_blocks_neither_other_events_nor_stopping_and_is_sent_again(folder):
    with LocalCloud(folder) as cloud, echoing(cloud, HANG_ON="held") as stage:
        for name in ("held", "other"):
            put(raw(cloud), name)
        until(lambda: names(stage) == ["held", "other"] and stage.pending_events() == 1)
    with LocalCloud(folder) as cloud, echoing(cloud) as stage:
        until(lambda: not stage.pending_events())
    assert names(stage) == ["held", "held", "other"]


def test_the_sweep_is_called_at_start_and_when_a_batch_ends(cloud, monkeypatch):
    monkeypatch.setattr("etl_local.google.scheduler._EVERY_SECONDS", 3600)
    cloud.faults.hold_batches = True
    with echoing(cloud) as stage:
        until(lambda: len(received(stage, "/sweep")) == 1)
        Dataproc(cloud).create()
        cloud.batches.end("batch")
        until(lambda: len(received(stage, "/sweep")) == 2)
        assert stage.sweep() == {"release": "r1"}


def test_a_new_image_restarts_the_trigger_as_that_release_and_so_does_a_crash(cloud):
    cloud.faults.pause_scheduler = True
    path = f"v2/{STAGE.location}/services/{STAGE.trigger_service}"
    with echoing(cloud) as stage:
        service = cloud.google.call("run", "GET", path)
        container = service["template"]["containers"][0]
        container["image"] = container["image"].replace(":r1", ":r2")
        operation = cloud.google.call("run", "PATCH", path, json=service)
        assert cloud.google.call("run", "GET", f"v2/{operation['name']}")["done"]
        with pytest.raises(Conflict):
            cloud.google.call("run", "PATCH", path, json=service)
        os.kill(stage.trigger.pid, signal.SIGKILL)
        assert stage.sweep() == {"release": "r2"}
    assert len(received(stage, "/sweep")) == 1


def test_a_trigger_that_cannot_start_is_reported(cloud, monkeypatch):
    monkeypatch.setattr("etl_local.google.cloud_run._EARLY_EXITS", 1)
    monkeypatch.setattr("etl_local.google.cloud_run._EARLY_SECONDS", 3600)
    with LocalStage(cloud, STAGE, environment={"SPARK_EXECUTORS": "many"}) as stage:
        with pytest.raises(LakedropError, match="does not start"):
            stage.sweep()
        assert "SPARK_EXECUTORS" in stage.trigger_log.read_text()


def test_a_machine_without_java_is_told_at_once(cloud, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    for name in ("PATH", "JAVA_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    with pytest.raises(LakedropError, match="needs Java 17"):
        LocalStage(cloud, STAGE)


@pytest.mark.interop
@pytest.mark.parametrize("ending", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.interop)])
def test_no_process_outlives_the_stage(folder, tmp_path, ending):
    with LocalCloud(folder) as cloud:
        cloud.faults.hold_batches = True
        Dataproc(cloud).create(script=BUSY_WORKER, job={"args": [str(tmp_path / "working")]})
    with subprocess.Popen([sys.executable, "-c", OWNER, folder], cwd=Path(__file__).parents[2]) as owner:
        try:
            until((tmp_path / "working").exists)
            children = descendants(owner.pid)
        finally:
            owner.send_signal(ending)
    # The trigger and its worker, the driver, the JVM, Spark's daemon and its worker.
    assert len(children) >= 6
    until(lambda: not children & set(processes()))
    leftovers = [Path(tempfile.gettempdir(), note.name) for note in (folder / "cloud" / "batches").iterdir()]
    with LocalCloud(folder) as cloud:
        assert cloud.batches.alive() == ["batch"]
    assert not any(path.exists() for path in leftovers)


def test_the_ack_deadline_starts_at_ten_seconds_and_keeps_its_change(cloud):
    provision(cloud, STAGE)
    trigger = cloud.google.call("eventarc", "GET", f"v1/{STAGE.location}/triggers/{STAGE.trigger_service}")
    path = f"v1/{trigger['transport']['pubsub']['subscription']}"

    def set_deadline(seconds):
        change = {"subscription": {"ackDeadlineSeconds": seconds}, "updateMask": "ackDeadlineSeconds"}
        cloud.google.call("pubsub", "PATCH", path, json=change)

    with pytest.raises(BadRequest):
        set_deadline(601)
    assert cloud.google.call("pubsub", "GET", path)["ackDeadlineSeconds"] == 10
    set_deadline(300)
    provision(cloud, STAGE)
    assert cloud.google.call("pubsub", "GET", path)["ackDeadlineSeconds"] == 300


def test_a_secret_is_read_by_version(cloud):
    def access(version):
        answer = cloud.google.call("secretmanager", "GET", f"v1/projects/p/secrets/token/versions/{version}:access")
        return base64.b64decode(answer["payload"]["data"]).decode()

    cloud.add_secret("token", "first")
    cloud.add_secret("projects/p/secrets/token/versions/latest", "second")
    assert [access(version) for version in (1, "latest")] == ["first", "second"]
    with pytest.raises(NotFound):
        access(3)
