"""From the README's install line to a promoted release, in an empty folder and with no checkout."""

import os
import shutil
import subprocess
import sys
from functools import partial

import pytest

from etl_cli.project.feed_file import read_project
from etl_cli.release.bundle import build_release
from etl_cli.release.package_files import write_files
from etl_core.config.settings import Settings
from etl_local.stage.deployment import LocalStage
from tests.programs import ROOT
from tests.stages import lakedrop

pytestmark = pytest.mark.interop

UV = ROOT / "scripts/uv"
SAMPLES = ROOT / "examples/shop/data"
# The machine's own variables and home tell uv where packages are, and the checkout fixture changes them.
# Python 3.11 is not on PATH where `make setup` had to install it.
MACHINE = os.environ | {
    "UV": str(UV),
    "UV_LINK_MODE": "hardlink",
    "PATH": f"{sys.base_prefix}/bin:{os.environ['PATH']}",
}


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    call(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of the files as they are now, committed or not."""
    names = call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0")
    write_files({name: (ROOT / name).read_bytes() for name in names if (ROOT / name).is_file()}, folder)
    git = partial(call, "git", "-c", "user.name=Test", "-c", "user.email=test@example.com", cwd=folder)
    git("init")
    git("add", "--all")
    git("commit", "--no-gpg-sign", "--message", "Release")
    return f"git+{folder.as_uri()}"


@pytest.fixture
def command(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    places = {"UV_TOOL_DIR": str(folder / "tools"), "UV_TOOL_BIN_DIR": str(folder / "bin")}
    origin, lock = request.param(folder / "origin"), ROOT / "requirements/dev.txt"
    call(UV, "tool", "install", "--python", "3.11", "--constraints", lock, origin, env=MACHINE | places)
    yield folder / "bin/lakedrop"
    shutil.rmtree(folder)


def init_and_run(installed):
    counts = "SELECT (SELECT count(*) FROM orders) o, (SELECT count(*) FROM clicks) c, (SELECT count(*) FROM stock) s"

    installed("init", "--from", SAMPLES)
    installed("run", SAMPLES)
    assert installed("query", counts, "--json") == [{"o": 6, "c": 8, "s": 6}]
    assert installed("upgrade", "--json")["changed"] == []


@pytest.mark.parametrize("command", [git_url], indirect=True)
def test_a_git_url_installs_all_that_a_wheel_does(command, tmp_path):
    init_and_run(partial(lakedrop, cwd=tmp_path, command=command))

    # The version hashes every file of the job and of the images.
    (release,) = (tmp_path / ".lakedrop/buckets/local-processed-data/scripts").iterdir()
    assert release.name == build_release(Settings(), tmp_path, read_project(tmp_path)).version
    assert "file://" in (tmp_path / "vendor/lakedrop/requirements.txt").read_text()


@pytest.mark.usefixtures("without_jvm")
@pytest.mark.parametrize("command", [wheel], indirect=True)
def test_a_project_is_written_run_verified_tested_deployed_and_promoted(command, checkout):
    project = checkout.folder = checkout.folder / "project"
    project.mkdir()
    installed = partial(lakedrop, cwd=project, command=command)

    init_and_run(installed)
    assert installed("verify", "--engine", "express", "--json")["ok"]

    assert "1 passed" in call("make", "test", cwd=project, env=MACHINE)
    # The stage files differ only in their values, and each takes seconds.
    for stage in ("staging", "prod"):
        shutil.rmtree(project / "terraform/stages" / stage)
    # In the checkout fixture's offline environment. Validating configures no provider.
    assert "The configuration is valid" in call("make", "validate", cwd=project)

    dev = checkout.apply("dev", max_files_per_batch=10)
    checkout.apply("staging")
    with LocalStage(checkout.cloud, dev):
        call("make", "deploy", "STAGE=dev", cwd=project)
        loaded = installed("run", SAMPLES, "--stage", "dev", "--json")["files"]
        verified = installed("verify", "--stage", "dev", "--json")
    promoted = installed("deploy", "--stage", "staging", "--from", "dev", "--json")

    assert {(file["feed"], file["state"]) for file in loaded} == {
        (feed, "loaded") for feed in ("orders", "clicks", "stock")
    }
    assert verified["ok"]
    assert {(step["engine"], step["destination"]) for step in verified["steps"]} >= {("spark", "parquet")}
    # The version hashes every file of the job and of the images, so the package lacks none of them.
    assert promoted["version"] == build_release(dev.settings, project, read_project(project)).version
    assert checkout.image(promoted["image"])["--build-arg"] == f"RELEASE={promoted['version']}"
    shutil.rmtree(project / ".venv")
