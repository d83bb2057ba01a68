"""The commands in the README and in docs/loading, run as they are written."""

import re
import shutil

import pytest

from tests.cli.doc_sessions import assert_prints, run_session, session_of
from tests.programs import ROOT


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns(".lakedrop"))
    for name in "Makefile", "terraform", ".venv":
        (tmp_path / name).symlink_to(ROOT / name)
    return tmp_path


@pytest.mark.interop
@pytest.mark.parametrize("page", ["csv", "input", "schema"])
def test_a_pages_example_prints_what_it_shows(checkout, page):
    steps = session_of((ROOT / f"docs/loading/{page}.md").read_text())
    assert_prints(steps, run_session(steps, checkout))


@pytest.mark.interop
def test_the_readmes_commands_work(checkout):
    page = (ROOT / "README.md").read_text()
    # `make -o` leaves the environment as it is. test_own_project.py runs the line that installs the command.
    shown = [(command.replace("make ", "make -s -o .venv/.ready "), output) for command, output in session_of(page)]
    others = [(line, "...") for line in re.findall(r"^(?:lakedrop|cd) .*", page, re.MULTILINE)]
    assert others
    assert_prints(shown + others, run_session(shown + others, checkout))
