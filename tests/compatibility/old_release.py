"""Runs an earlier release, taken from git, with this environment's Python and libraries."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

COMMITS = {"0.1.0": "dea7f54", "0.2.0": "867bafb"}
_ROOT = Path(__file__).parents[2]
_PACKAGE_FOLDERS = ("libs", "services", "spark_jobs", "tools", ".")
# Later releases have no module of this name, so this cannot run today's code by mistake.
_COMMAND = "from etl_cli._main import main; main()"


class MissingCommitError(Exception):
    """A shallow clone, or a copy without git's history."""


class OldRelease:
    def __init__(self, folder, version="0.1.0"):
        """Unpacks the release's source into `folder`."""
        commit = COMMITS[version]
        try:
            archive = subprocess.run(["git", "archive", commit], cwd=_ROOT, capture_output=True, check=True).stdout
        except (OSError, subprocess.CalledProcessError) as error:
            raise MissingCommitError(f"git has no commit {commit} here; fetch the whole history") from error
        with tarfile.open(fileobj=io.BytesIO(archive)) as source:
            source.extractall(folder, filter="data")
        paths = os.pathsep.join(str(folder / name) for name in _PACKAGE_FOLDERS)
        self._environment = os.environ | {"PYTHONPATH": paths, "NO_GCE_CHECK": "true"}

    def lakedrop(self, *arguments, cwd):
        return self.python(_COMMAND, *arguments, cwd=cwd)

    def python(self, code, *arguments, cwd):
        command = [sys.executable, "-P", "-c", code, *arguments]
        done = subprocess.run(command, cwd=cwd, env=self._environment, capture_output=True, text=True, timeout=400)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout
