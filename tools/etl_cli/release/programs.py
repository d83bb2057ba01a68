"""Runs Terraform and Docker."""

import subprocess
from collections.abc import Sequence

from etl_core.errors import LakedropError

_LINES_SHOWN = 20


def run_program(command: Sequence[str], remedy: str) -> str:
    """Runs a program and returns its output. On failure, raises with its last lines of error and the remedy."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise LakedropError(f"Cannot run {command[0]}: {error.strerror}. Install it and put it on PATH.") from error
    if done.returncode:
        complaint = "\n".join((done.stderr or done.stdout).strip().splitlines()[-_LINES_SHOWN:])
        raise LakedropError(f"`{' '.join(command)}` failed:\n{complaint}\n{remedy}")
    return done.stdout
