"""Runs the `console` blocks of a page, in which `...` stands for any output."""

import os
import re
import subprocess

from tests.stages import COMMAND


def session_of(page):
    """Each command, and what the page says that it prints."""
    session = "".join(re.findall(r"```console\n(.*?)```", page, re.DOTALL))
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", session, re.MULTILINE)


def run_session(steps, home, **variables):
    """What each command prints, in one shell that starts in `home`."""
    path = f"{COMMAND.parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"HOME": str(home), "PATH": path} | variables
    script = "".join(f"{command}\nprintf '\\f'\n" for command, _ in steps)
    done = subprocess.run(["sh", "-ec", script], cwd=home, env=environment, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.split("\f")[:-1]


def assert_prints(steps, outputs):
    assert steps
    for (command, shown), printed in zip(steps, outputs, strict=True):
        pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("..."))
        assert re.fullmatch(pattern, " ".join(printed.split())), f"$ {command}\n{printed}"
