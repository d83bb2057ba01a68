import json
import subprocess
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from etl_cli.main import app
from etl_cli.options import UsageError
from etl_cli.project.feed_file import read_project
from etl_cli.release.package_files import read_folder, write_files
from etl_cli.scaffold import project_files
from etl_core.errors import LakedropError
from tests.programs import conda_forge


def invoke(*words):
    result = CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in words else result.stdout


@pytest.fixture
def project(tmp_path):
    invoke("init", tmp_path / "my project")
    return tmp_path / "my project"


def test_the_example_feed_reads_its_sample(project):
    (sample,) = project.glob("samples/*/*.json")

    report = invoke("inspect", sample, "--source", project, "--dir", project / ".lakedrop", "--json")

    assert (report["feed"], report["rows"], report["rejected"], report["rescued"]) == ("orders", 3, 0, 0)


def test_the_next_command_is_printed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    assert invoke("init", "my project").endswith("Next: cd 'my project' && lakedrop run samples\n")
    assert invoke("init").endswith("Next: lakedrop run samples\n")


def test_nothing_is_overwritten_and_the_rest_is_written(tmp_path):
    mine = {"README.md": b"Mine", "lakedrop.toml": b'[feeds.mine]\nfiles = "*"', "vendor/lakedrop/targets.mk": b""}
    write_files(mine, tmp_path)
    (tmp_path / "Makefile").symlink_to("elsewhere")

    report = invoke("init", tmp_path, "--json")

    after = dict(read_folder(tmp_path))
    assert report["kept"] == ["Makefile", "README.md", "lakedrop.toml", "vendor/lakedrop"]
    assert after.items() >= mine.items()
    assert set(after) == {*mine, *report["written"]}
    assert b'\n  parquet_zone = "raw"\n' in after["terraform/stages/prod/stage.tf"]
    assert not (tmp_path / "samples").exists()
    assert invoke("init", tmp_path, "--json")["written"] == []


def test_a_file_in_the_way_is_named(tmp_path):
    (tmp_path / "terraform").touch()

    with pytest.raises(LakedropError, match=f"Cannot write {tmp_path}/terraform"):
        invoke("init", tmp_path)


def test_upgrade_replaces_the_vendored_folder_and_nothing_else(project):
    (project / "transforms.py").write_text("# Mine")
    before = dict(read_folder(project))
    stale = ["vendor/lakedrop/modules/stage/main.tf", "vendor/lakedrop/modules/stage/removed.tf"]
    for name in stale:
        (project / name).write_text("# Of an older release")

    assert invoke("upgrade", project, "--json")["changed"] == stale
    assert dict(read_folder(project)) == before
    assert [feed.name for feed in read_project(project).feed_file.feeds] == ["orders"]
    assert "already" in invoke("upgrade", project)


def test_upgrade_needs_a_project(tmp_path):
    with pytest.raises(UsageError, match="lakedrop init"):
        invoke("upgrade", tmp_path)


@pytest.mark.parametrize(
    ("origin", "requirement"),
    [
        (
            {"url": "ssh://git@git.test/l.git", "vcs_info": {"vcs": "git", "commit_id": "ab12"}},
            "lakedrop @ git+ssh://git@git.test/l.git@ab12",
        ),
        ({"url": "file:///w/l.whl", "archive_info": {}}, "lakedrop @ file:///w/l.whl"),
        (None, "lakedrop==1.2"),
    ],
)
def test_a_project_pins_the_lakedrop_that_wrote_it(tmp_path, monkeypatch, origin, requirement):
    installed = SimpleNamespace(version="1.2", read_text=lambda name: origin and json.dumps(origin))
    monkeypatch.setattr(project_files, "distribution", lambda name: installed)

    printed = invoke("init", tmp_path)

    assert (tmp_path / "vendor/lakedrop/requirements.txt").read_text().splitlines()[-1] == requirement
    assert ("a path on this machine" in printed) == ("file:" in requirement)


def test_actionlint_finds_nothing_in_the_workflows(project):
    programs = conda_forge("workflow-lint", "actionlint", "shellcheck") / "bin"
    subprocess.run(["git", "init", "--quiet", project], check=True)

    command = [programs / "actionlint", f"-shellcheck={programs / 'shellcheck'}"]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)

    assert (done.returncode, done.stdout + done.stderr) == (0, "")
