import json
import shutil
import sys
from datetime import timedelta

import pytest

from etl_core.errors import LakedropError
from etl_core.gcp.storage import GcsBucket
from etl_core.model.history import Entry
from etl_local.stage.deployment import LocalStage
from tests.programs import ROOT
from tests.stages import Installed, lakedrop, wait_until


@pytest.mark.interop
def test_the_shop_loads_with_no_batch(tmp_path):
    project = shutil.copytree(ROOT / "examples/shop", tmp_path / "shop", ignore=shutil.ignore_patterns(".lakedrop"))

    files = lakedrop("run", "data", "--json", cwd=project)["files"]

    assert {(file["state"], file["engine"]) for file in files} == {("loaded", "express")}
    assert not (project / ".lakedrop/logs/batches").exists()
    log = lakedrop("status", files[0]["name"], "--log", "--json", cwd=project)["log"]
    assert {json.loads(line)["batch"] for line in log.splitlines()} == {files[0]["batch_id"]}


def test_java_is_asked_for_only_when_a_file_needs_spark(cloud, tmp_path, monkeypatch):
    installed = Installed(cloud, engine="auto", express_max_bytes=20)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    for name in ("PATH", "JAVA_HOME"):
        monkeypatch.setenv(name, str(tmp_path))

    with LocalStage(cloud, installed.stage) as stage:
        installed.upload("input/small.json", '{"n": 1}')
        wait_until(lambda: stage.check() or installed.states() == ["loaded"])
        installed.upload("input/large.json", '{"n": 2}\n' * 10)
        with pytest.raises(LakedropError, match="needs Java 17"):
            wait_until(stage.check)

    assert [report.attempts for report in installed.reports()] == [1, 1]


def test_a_restarted_stage_at_once_retries_the_call_that_died_with_it(cloud):
    installed = Installed(cloud, engine="auto", retry_backoff_seconds=600)
    installed.upload("input/a.json", '{"n": 1}')
    (file,) = GcsBucket(installed.storage, installed.stage.raw_bucket).files("input/")
    ((ticket,), _), now = installed.ledger.enqueue([file], installed.stage.default_feed), installed.ledger.clock.now()
    claim = Entry(ticket.load, "running", now, "dead", "express-dead", deadline=now + timedelta(hours=1))
    installed.ledger.append(claim, 0)

    with LocalStage(cloud, installed.stage):
        wait_until(lambda: installed.states() == ["loaded"], 60)

    assert [(report.engine, report.rows) for report in installed.reports()] == [("express", 1)]
