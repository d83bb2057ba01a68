"""The stage's folder: who owns it, what it shows, and what a crash leaves in it."""

import itertools
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest
import requests
from google.api_core.exceptions import BadRequest, ServiceUnavailable, TooManyRequests

from etl_core.errors import FormatError, LakedropError
from etl_local.google.cloud import LocalCloud, StageBusyError, running_endpoint
from etl_local.google.storage import watcher
from etl_local.google.storage.watcher import Watcher
from tests.local.test_storage_behaviour import ODD_NAMES, put, read
from tests.local.waiting import until

HOLDER = """
import pathlib, sys
from etl_local.google.cloud import LocalCloud
with LocalCloud(pathlib.Path(sys.argv[1])) as cloud:
    heavy = {"duckdb", "pyarrow", "google.protobuf", "requests"} & set(sys.modules)
    print(cloud.endpoint, *heavy, flush=True)
    input()
"""

# Overwrites an object and deletes another, and dies just before the nth change to a file or to the database.
CRASHER = """
import itertools, os, pathlib, sys
from etl_local.google.cloud import LocalCloud
from etl_local.server.database import Database
steps, run = itertools.count(), Database.run

def step():
    if next(steps) == int(sys.argv[3]):
        os.kill(os.getpid(), 9)

def counted(self, statement, *values):
    if not statement.startswith("SELECT"):
        step()
    return run(self, statement, *values)

with LocalCloud(pathlib.Path(sys.argv[1])) as cloud:
    Database.run = counted
    sys.addaudithook(lambda event, _: step() if event in ("os.rename", "os.link", "shutil.copyfile") else None)
    cloud.land("data", "in/a", pathlib.Path(sys.argv[2]))
    cloud.objects.delete("data", "in/b")
"""


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def bucket_of(cloud, versioned=False):
    cloud.create_bucket("data", versioned)
    return cloud.google.storage().bucket("data")


def test_a_second_command_finds_the_owner_until_it_is_killed(folder):
    assert running_endpoint(folder) is None
    command = [sys.executable, "-c", HOLDER, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as owner:
        endpoint, *heavy_imports = owner.stdout.readline().split()
        assert (running_endpoint(folder), heavy_imports) == (endpoint, [])
        with pytest.raises(StageBusyError, match="Another process"), LocalCloud(folder):
            pass
        assert running_endpoint(folder) == endpoint
        owner.kill()
    assert running_endpoint(folder) is None
    with LocalCloud(folder) as cloud:
        assert running_endpoint(folder) == cloud.endpoint


def test_a_folder_of_a_later_format_or_a_file_is_refused(tmp_path):
    (tmp_path / "format").write_text("2\n")
    with pytest.raises(FormatError, match="Upgrade"), LocalCloud(tmp_path):
        pass
    with pytest.raises(LakedropError, match="Cannot keep a local stage"), LocalCloud(tmp_path / "format"):
        pass


def test_buckets_and_generations_survive_a_restart(folder):
    with LocalCloud(folder) as cloud:
        bucket = bucket_of(cloud, versioned=True)
        generations = [put(bucket, "a", content).generation for content in (b"1", b"2")]
        bucket.reload()
    with LocalCloud(folder) as cloud:
        again = bucket_of(cloud)
        again.reload()
        assert (again.time_created, again.versioning_enabled) == (bucket.time_created, True)
        assert [read(again, "a", generation) for generation in generations] == [b"1", b"2"]


@pytest.mark.parametrize("versioned", [False, True])
def test_a_bucket_shows_its_live_objects_and_nothing_else(cloud, tmp_path, versioned):
    bucket, before = bucket_of(cloud, versioned), set(files(tmp_path))
    for name in [*ODD_NAMES, "../../../../out", "gone/soon", "a"]:
        put(bucket, name, name.encode())
    bucket.delete_blob("gone/soon")
    shown = {name: name.encode() for name in ("a b+c%20#?&=", "é/雪/🦆", "a", "[1]*'\"\\")}
    assert files(cloud.bucket_folder("data")) == shown
    elsewhere = [tmp_path / name for name in set(files(tmp_path)) - before]
    assert {path.parent.name for path in elsewhere if not path.is_relative_to(cloud.bucket_folder("data"))} == {
        "generations"
    }


def test_an_upload_does_not_follow_a_link_out_of_the_bucket(cloud, tmp_path):
    bucket = bucket_of(cloud, versioned=True)
    (tmp_path / "mine").mkdir()
    (cloud.bucket_folder("data") / "in").symlink_to(tmp_path / "mine")
    put(bucket, "in/a")
    assert (read(bucket, "in/a"), files(tmp_path / "mine")) == (b"x", {})


@pytest.mark.parametrize("name", ["a\nb", "..", "n" * 1025])
def test_names_that_google_refuses_are_refused(cloud, name):
    with pytest.raises(BadRequest):
        put(bucket_of(cloud), name)


def test_a_listing_longer_than_a_page_is_complete(cloud, tmp_path):
    bucket, names = bucket_of(cloud), [f"k/{n:04}" for n in range(1003)]
    (tmp_path / "empty").touch()
    for name in names:
        cloud.land("data", name, tmp_path / "empty")
    assert [blob.name for blob in bucket.list_blobs(prefix="k/")] == names
    assert cloud.calls["storage.objects.list"] == cloud.calls["storage"] == 2


def test_a_landed_file_is_a_copy_and_a_large_one_has_no_md5(folder, tmp_path):
    path, content, then = tmp_path / "big", bytes(33 * 2**20), datetime(2020, 1, 2, tzinfo=UTC)
    path.write_bytes(content)
    with LocalCloud(folder) as cloud:
        bucket = bucket_of(cloud, versioned=True)
        generation = cloud.land("data", "a", path, created=then)
        path.write_bytes(b"changed")
        blob = bucket.get_blob("a")
        assert (blob.generation, blob.time_created, blob.md5_hash) == (generation, then, None)
        assert blob.download_as_bytes(checksum="crc32c") == content
        with pytest.raises(LakedropError, match=r"Cannot land .*absent"):
            cloud.land("data", "b", tmp_path / "absent")
    assert files(cloud.bucket_folder("data")) == {"a": content}


@pytest.mark.interop
@pytest.mark.parametrize("versioned", [False, True])
def test_a_crash_at_any_step_leaves_objects_files_and_events_in_agreement(tmp_path, versioned):
    (tmp_path / "old").write_text("old")
    (tmp_path / "new").write_text("new")
    outcomes = set()
    for step in itertools.count():
        folder = tmp_path / str(step)
        with LocalCloud(folder) as cloud:
            cloud.create_bucket("data", versioned)
            for name in ("in/a", "in/b"):
                cloud.land("data", name, tmp_path / "old")
            cloud.objects.notify_of("data")
        status = subprocess.run([sys.executable, "-c", CRASHER, folder, tmp_path / "new", str(step)]).returncode
        with LocalCloud(folder) as cloud:
            live = {
                one.name: cloud.objects.content(one).read_bytes() for one in cloud.objects.scan("data", "", ("", 0))
            }
            assert files(cloud.bucket_folder("data")) == live
            assert len(cloud.objects.events(after=0)) == (live["in/a"] == b"new")
            assert len(cloud.objects.mirror.shown("data")) == len(live) * versioned
        outcomes.add(tuple(live.values()))
        if status == 0:
            break
        assert status == -signal.SIGKILL
    assert outcomes == {(b"old", b"old"), (b"new", b"old"), (b"new",)}


def test_a_failure_can_come_before_or_after_the_call_takes_effect(cloud):
    bucket = bucket_of(cloud)
    cloud.faults.fail("storage.objects.insert", 503)
    cloud.faults.fail("storage.objects.ins*", 429, times=None, after=True)
    for name, error in {"lost": ServiceUnavailable, "kept": TooManyRequests, "too": TooManyRequests}.items():
        with pytest.raises(error):
            put(bucket, name)
    cloud.faults.clear()
    put(bucket, "well")
    assert [blob.name for blob in bucket.list_blobs()] == ["kept", "too", "well"]


def test_a_throttled_object_takes_one_write_a_second(cloud, monkeypatch):
    bucket = bucket_of(cloud)
    cloud.faults.throttle_object_writes = True
    written = put(bucket, "a", b"1").generation / 1e6
    monkeypatch.setattr(time, "time", lambda: written + 0.9)
    with pytest.raises(TooManyRequests):
        put(bucket, "a", b"2")
    monkeypatch.setattr(time, "time", lambda: written + 1.1)
    put(bucket, "a", b"3")
    assert read(bucket, "a") == b"3"


@pytest.mark.parametrize("headers", [{"Origin": "http://example.test"}, {"Host": "example.test"}])
def test_a_web_page_cannot_call_the_server(cloud, headers):
    cloud.create_bucket("data")
    assert requests.get(f"{cloud.endpoint}/storage/v1/b/data", headers=headers, timeout=10).status_code == 403


class TestFilesPutByHand:
    @pytest.fixture
    def raw(self, cloud, monkeypatch):
        monkeypatch.setattr(watcher, "_SETTLE_SECONDS", 0.05)
        monkeypatch.setattr(watcher, "_PAUSE_SECONDS", 0.01)
        return bucket_of(cloud, versioned=True)

    @staticmethod
    def versions(bucket):
        return [(blob.name, read(bucket, blob.name, blob.generation)) for blob in bucket.list_blobs(versions=True)]

    def test_each_overwrite_is_a_generation_and_the_old_ones_stay_whole(self, cloud, raw):
        put(raw, "in/a", b"uploaded")
        path = cloud.bucket_folder("data") / "in" / "a"
        path.write_bytes(b"while down")
        with Watcher(cloud.objects, "data"):
            until(lambda: read(raw, "in/a") == b"while down")
            path.write_bytes(b"while up")
            until(lambda: read(raw, "in/a") == b"while up")
            path.unlink()
            until(lambda: not raw.get_blob("in/a"))
        assert self.versions(raw) == [("in/a", b"uploaded"), ("in/a", b"while down"), ("in/a", b"while up")]

    def test_an_upload_does_not_destroy_a_file_that_is_not_an_object_yet(self, cloud, raw):
        (cloud.bucket_folder("data") / "a").write_bytes(b"by hand")
        put(raw, "a", b"uploaded")
        with Watcher(cloud.objects, "data"):
            until(lambda: read(raw, "a") == b"by hand")
        assert self.versions(raw) == [("a", b"uploaded"), ("a", b"by hand")]

    @pytest.mark.skipif(sys.platform != "linux", reason="needs file leases")
    def test_a_stalled_writer_is_waited_for(self, cloud, raw):
        folder = cloud.bucket_folder("data")
        with Watcher(cloud.objects, "data"):
            with (folder / "a").open("wb", buffering=0) as file:
                file.write(b"half")
                (folder / "later").touch()
                until(lambda: raw.get_blob("later"))
                file.write(b" and half")
            until(lambda: raw.get_blob("a"))
        assert self.versions(raw) == [("a", b"half and half"), ("later", b"")]

    @pytest.mark.parametrize("name", ["a\nb", "a\udcffb"])
    def test_a_name_that_no_object_can_have_is_reported_and_holds_up_nothing(self, cloud, raw, caplog, name):
        for one in (name, "good"):
            (cloud.bucket_folder("data") / one).touch()
        with Watcher(cloud.objects, "data"):
            until(lambda: raw.get_blob("good"))
        assert self.versions(raw) == [("good", b"")]
        assert caplog.text.count("cannot become an object") == 1
