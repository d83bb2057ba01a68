"""Ways to run a local stage in a test, from the whole command down to one step at a time."""

import json
import subprocess
import sys
import time
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from etl_cli.output.reports import all_histories, all_reports
from etl_cli.project.feed_file import parse_project
from etl_cli.release.bundle import build_release, upload_release
from etl_core.clock import Clock
from etl_core.config.settings import Settings
from etl_core.gcp.clients import ENDPOINT_VARIABLE
from etl_core.gcp.storage import GcsBucket
from etl_core.state.documents import decode
from etl_core.state.ledger import Ledger
from etl_core.state.plans import Plan
from etl_local.stage.deployment import local_stage, provision
from etl_local.stage.query import NothingLoadedError, connect
from tests.programs import ROOT

COMMAND = Path(sys.executable).with_name("lakedrop")
FINALIZED = "google.cloud.storage.object.v1.finalized"


def lakedrop(*arguments, cwd, status=0, command=COMMAND):
    """Runs the real command. Returns its output, parsed if --json was asked for."""
    done = subprocess.run([command, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, timeout=400)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return json.loads(done.stdout) if "--json" in arguments else done.stdout + done.stderr


def wait_until(condition, seconds=120):
    """Returns the condition's first true value."""
    give_up_at = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up_at, "the condition never came true"
        time.sleep(0.1)
    return value


def json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def event_headers(kind=FINALIZED, **extra):
    attributes = {"ce-specversion": "1.0", "ce-id": "1", "ce-source": "//storage.googleapis.com/projects/_/buckets/b"}
    return attributes | {"ce-type": kind, "Content-Type": "application/json"} | extra


class Installed:
    """A provisioned stage with its release uploaded. Nothing runs until `LocalStage(it.cloud, it.stage)` is entered.

    `feeds` is the text of a lakedrop.toml, and `source` the folder that holds what it names.
    """

    def __init__(self, cloud, *, script_preamble=b"", feeds="", source=ROOT, **settings):
        self.project = parse_project(feeds, source)
        self.cloud = cloud
        self.storage = cloud.google.storage()
        self._preamble = script_preamble
        self.configure(Settings(**{"retry_backoff_seconds": 0, "slot_wait_seconds": 0} | settings))
        self.ledger = Ledger(GcsBucket(self.storage, self.stage.state_bucket), Clock())

    def configure(self, settings):
        release = build_release(settings, ROOT, self.project)
        script = self._preamble + release.files["etl_transform.py"]
        release = replace(release, files=release.files | {"etl_transform.py": script})
        self.stage = local_stage(release.version, settings, self.project.shipped_feeds)
        provision(self.cloud, self.stage)
        upload_release(release, self.storage, self.stage.processed_bucket)

    def upload(self, name, text):
        """Returns the body of the object's event."""
        blob = self.storage.bucket(self.stage.raw_bucket).blob(name)
        blob.upload_from_string(text)
        return blob._properties

    def reports(self, name=None):
        return all_reports(self.ledger, all_histories(self.ledger, name))

    def states(self):
        return [report.state for report in self.reports()]

    def names(self, bucket, prefix):
        return list(GcsBucket(self.storage, bucket).names(prefix))

    def query(self, sql):
        try:
            with connect(self.cloud.folder, self.stage) as database:
                return database.execute(sql).fetchall()
        except NothingLoadedError:
            return []


class Stepped(Installed):
    """The real trigger and the real job in the test's own process. Nothing moves until the test moves it.

    Files are read by the in-process engine, unless a Spark session is given. There is no express lane until
    `use_express`, so every file gets a batch.
    """

    _express_url = ""

    def __init__(self, cloud, spark=None, **settings):
        cloud.faults.hold_batches = True
        self._spark = spark
        super().__init__(cloud, **settings)

    def configure(self, settings):
        from functions_framework import create_app

        super().configure(settings)
        self.stage = replace(self.stage, express_url=self._express_url)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv(ENDPOINT_VARIABLE, self.cloud.google_as("trigger").endpoint)
            for name, value in self.stage.environment().items():
                patch.setenv(name, value)
            self.trigger = create_app("handle", str(ROOT / "services/etl_trigger/main.py")).test_client()
            self.trigger.get("/health")

    def change(self, feeds=None, **settings):
        """Deploys other settings, or another lakedrop.toml."""
        if feeds is not None:
            self.project = parse_project(feeds, self.project.folder)
        self.configure(replace(self.stage.settings, **settings))

    def use_express(self, url):
        self._express_url = url
        self.configure(self.stage.settings)

    def deliver(self, event, **headers):
        return self.trigger.post("/", json=event, headers=event_headers(**headers))

    def land(self, name, text):
        return self.deliver(self.upload(name, text))

    def sweep(self):
        answer = self.trigger.post("/sweep")
        assert answer.status_code == 200, answer.text
        return answer.json

    def alive(self):
        return self.cloud.batches.alive()

    def await_batch(self):
        """Sweeps until a batch is alive, and returns its id. A slot rests for a second between plans."""
        return wait_until(lambda: self.sweep() and self.alive(), 30)[0]

    def run_job(self, batch_id):
        from etl_loader.bootstrap import connect as connect_job
        from etl_loader.staging.engine import InProcessEngine
        from etl_spark.engine import SparkEngine
        from etl_transform import load

        uri = self.cloud.batches.find(batch_id)["pysparkBatch"]["args"][-1]
        plan = decode(Plan, self.ledger.state.read(uri.split("/", 3)[3]).text, uri)
        engine = partial(SparkEngine, nullcontext(self._spark), plan.stage.settings) if self._spark else InProcessEngine
        with connect_job(self.cloud.google_as("spark"), plan, engine) as job:
            load(job)

    def drain(self):
        """Runs batches until every file has ended."""

        def step():
            for batch_id in self.alive():
                self.run_job(batch_id)
                self.cloud.batches.end(batch_id)
            self.sweep()
            return set(self.states()) <= {"loaded", "failed"}

        wait_until(step)
