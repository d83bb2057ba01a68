"""A stage with a kms_key: listings have no checksums, and the key does not cover metadata."""

from dataclasses import replace

import pytest

from etl_cli.commands.requeue import _never_sent
from etl_cli.targets.target import Target
from etl_core.model.unloads import readable_copy
from etl_core.state.bucket import stored_generations
from tests import stages
from tests.express.service import express_for
from tests.stages import Stepped, json_lines

KEY = "projects/p/locations/l/keyRings/r/cryptoKeys/k"
NAME, TEXT = "input/a.json", json_lines({"id": 1})


@pytest.fixture
def stage(cloud, monkeypatch):
    local_stage = stages.local_stage
    monkeypatch.setattr(stages, "local_stage", lambda *arguments: replace(local_stage(*arguments), kms_key=KEY))
    cloud.faults.omit_listed_checksums = True
    return Stepped(cloud, spark_max_concurrent_batches=6)


def test_the_same_bytes_add_no_rows_when_a_listing_finds_them(stage):
    stage.upload(NAME, TEXT)
    stage.upload(NAME, TEXT)

    stage.drain()

    assert stage.states() == ["loaded", "loaded"]
    assert stage.query("SELECT id FROM etl_output") == [(1,)]


def test_the_same_bytes_add_no_rows_when_their_event_has_no_checksums(stage):
    stage.land(NAME, TEXT)
    stage.drain()
    stage.deliver(stage.upload(NAME, TEXT) | {"crc32c": None, "md5Hash": None})
    stage.drain()

    assert stage.query("SELECT id FROM etl_output") == [(1,)]


def test_a_backfill_knows_checksums_and_a_deleted_generation_is_read_from_its_copy(stage):
    target = Target(stage.stage, stage.cloud.google)
    first = stage.upload(NAME, TEXT)
    (load,) = _never_sent(target, [""], None)
    second = stage.upload(NAME, TEXT)
    stage.storage.bucket(stage.stage.raw_bucket).delete_blob(NAME, generation=int(first["generation"]))

    stored = stored_generations(target.bucket(stage.stage.raw_bucket), [NAME])

    assert readable_copy(load.file, stored[NAME]).copy_generation == int(second["generation"])


def test_no_writer_puts_a_document_in_metadata(stage):
    stage.land(NAME, TEXT)
    stage.drain()
    stage.change(engine="auto")
    with express_for(stage):
        stage.land("input/b.json", json_lines({"id": 2, "new": True}))
    Target(stage.stage, stage.cloud.google).ledger.state.write("queue/asked", "{}")

    stored = list(stage.storage.list_blobs(stage.stage.state_bucket))

    assert stage.states() == ["loaded", "loaded"]
    assert [blob.name for blob in stored if any((blob.metadata or {}).values())] == []
