"""The real command, in a process where storing certain objects fails as it does on a full disk."""

import shutil
import sys
from types import SimpleNamespace

import pytest

from etl_core.errors import LakedropError
from etl_local.server.folder import Disk
from tests.stages import json_lines, lakedrop

WITHOUT_ROOM = """
import errno, os, sys
from etl_cli.main import main
from etl_local.google.storage.objects import Objects

prefix, put = sys.argv.pop(1), Objects.put

def failing(self, bucket, name, *arguments, **options):
    if name.startswith(prefix):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    return put(self, bucket, name, *arguments, **options)

Objects.put = failing
main()
"""


def stops(prefix, *arguments, cwd):
    output = lakedrop("-c", WITHOUT_ROOM, prefix, *arguments, cwd=cwd, status=1, command=sys.executable)
    assert output.count("Error") == output.count("The disk is full") == 1, output


@pytest.mark.interop
def test_run_and_dev_say_so_once_and_keep_what_has_landed(tmp_path):
    (tmp_path / "a.json").write_text(json_lines({"n": 1}))
    stops("input/", "run", "a.json", cwd=tmp_path)
    stops("slots/", "run", "a.json", cwd=tmp_path)
    (raw,) = tmp_path.glob("*/buckets/*-raw-data/input")
    (raw / "b.json").write_text(json_lines({"n": 2}))
    stops("input/b", "dev", cwd=tmp_path)

    files = lakedrop("status", "--json", cwd=tmp_path)["files"]
    assert [(file["name"], file["error"]) for file in files] == [("input/a.json", None)]
    assert (raw / "b.json").exists()


@pytest.mark.interop
@pytest.mark.parametrize("prefix", ["staging/", "output/"])
@pytest.mark.usefixtures("without_jvm")
def test_a_batch_that_meets_a_full_disk_loses_no_attempt_and_the_next_run_finishes_it(tmp_path, prefix):
    for number, name in enumerate("ab"):
        (tmp_path / f"{name}.json").write_text(json_lines({"n": number}))
    stops(prefix, "run", "a.json", "--set", "max_attempts=1", cwd=tmp_path)

    lakedrop("run", "b.json", cwd=tmp_path)
    assert lakedrop("query", "SELECT n FROM etl_output ORDER BY n", "--json", cwd=tmp_path) == [{"n": 0}, {"n": 1}]


def test_a_disk_with_no_space_left_is_noticed_before_a_write_fails(tmp_path, monkeypatch):
    disk = Disk(tmp_path)
    disk.check()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=2**30, free=4096))
    with pytest.raises(LakedropError, match="The disk is full"):
        disk.check()
