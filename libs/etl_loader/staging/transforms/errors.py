"""Reports an error of the user's transform: a line for the ledger, and a traceback for the log."""

import logging
import re

from etl_core.logs import log
from etl_loader.errors import BadFileError

# The folder of the job's zip that holds the user's files.
FOLDER = "lakedrop-project/"
# Matched in text, which is how frames come from another process.
FRAME = re.compile(r'^ +File "(.+)", line (\d+)', re.MULTILINE)

_MESSAGE_LENGTH = 600


def transform_failed(transform: str, what: str, summary: str, trace: str, *, with_message: bool) -> BadFileError:
    """Logs the traceback, and returns the error that fails the file.

    An error's message may quote any value of a row. Unless `with_message`, the caller leaves it out of `summary`.
    """
    summary = summary[:_MESSAGE_LENGTH].rstrip(".;: ")
    if not with_message:
        trace = "".join(f'  File "{path}", line {line}\n' for path, line in FRAME.findall(trace)) + summary
    log("transform_failed", f"The transform {transform} {what}.\n{trace}", level=logging.ERROR, transform=transform)
    return BadFileError(
        f"The transform {transform} {what}: {summary}{_place(transform, trace)}. "
        "Correct it, deploy, and replay the file."
    )


def _place(transform: str, trace: str) -> str:
    """The innermost frame in the user's code. There is none when Spark fails while it computes a column."""
    module_file = transform.partition(":")[0].replace(".", "/") + ".py"
    for path, line in reversed(FRAME.findall(trace)):
        if FOLDER in path:
            return f" ({path.partition(FOLDER)[2]}, line {line})"
        if path.endswith(f"/{module_file}") and not re.search("/etl_(spark|loader)/", path):
            return f" ({module_file}, line {line})"
    return ""
