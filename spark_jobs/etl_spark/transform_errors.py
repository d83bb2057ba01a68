"""Errors of a Spark transform: whether a retry may help, and the cause inside Spark's wrapping."""

import re
import traceback

from google.api_core.exceptions import ServerError, TooManyRequests
from py4j.protocol import Py4JError, Py4JJavaError
from pyspark.errors import PySparkException, PythonException

from etl_core.errors import UnavailableError
from etl_loader.errors import BadFileError
from etl_loader.staging.transforms.errors import transform_failed

# The type of each exception in a Python traceback.
_RAISED = re.compile(r'^ +File ".*\n(?: .*\n)*([\w.]+(?:: \[Errno \d+\])?)', re.MULTILINE)
_OUTAGE = re.compile(r'^ +File ".*\n(?: .*\n)*etl_core\.errors\.UnavailableError: (.*)', re.MULTILINE)
_TRANSIENT = (UnavailableError, ConnectionError, TimeoutError, MemoryError, ServerError, TooManyRequests, Py4JError)
_TRANSIENT_IN_PYTHON = re.compile(
    r"([\w.]+\.)?(Connection\w*Error|TimeoutError|\w*MemoryError|gaierror|RemoteDisconnected|ServiceUnavailable"
    r"|TooManyRequests|OSError: \[Errno 28\])"
)
# What the traceback of an UnavailableError starts with: itself, or the error of a client or of the network.
_START_OF_OUTAGE = re.compile(
    r"(etl_core\.errors|google|requests|urllib3|http|socket|ssl)\.|(OS|BrokenPipe|Permission|BlockingIO)Error"
)
_TRANSIENT_IN_JAVA = re.compile(r"java\.(net\..*|io\.\w*IO\w*|.*(Timeout|IllegalState)Exception)")
_USERS_FAULT_IN_JAVA = re.compile(r".*\.(Analysis|Spark\w+|PatternSyntax)Exception|java\.(lang|time)\..*Exception")


def is_transient(error: BaseException) -> bool:
    """Whether another attempt may succeed. It goes by the types of errors, since their messages may quote a row."""
    if isinstance(error, PythonException):
        return _is_transient_in_python(str(error))
    if not isinstance(error, Py4JJavaError):
        return isinstance(error, _TRANSIENT)
    cause, names = error.java_exception, []
    while cause is not None:
        names.append(cause.getClass().getName())
        if names[-1].endswith(".PythonException"):
            return _is_transient_in_python(cause.getMessage())
        cause = cause.getCause()
    # A lost executor or a cancelled job is a plain SparkException.
    return any(map(_TRANSIENT_IN_JAVA.fullmatch, names)) or not any(map(_USERS_FAULT_IN_JAVA.fullmatch, names))


def _is_transient_in_python(trace: str) -> bool:
    """Of a traceback from an executor. Past its first exception, it may be quoting one that a row holds."""
    first = _RAISED.search(trace)
    return bool(first and _TRANSIENT_IN_PYTHON.match(first[1])) or bool(_outage_message(trace))


def _outage_message(trace: str) -> str | None:
    """The message of the traceback's UnavailableError, unless its first exception cannot have led to one."""
    first, found = _RAISED.search(trace), _OUTAGE.search(trace)
    is_real = first and (_START_OF_OUTAGE.match(first[1]) or _TRANSIENT_IN_PYTHON.match(first[1]))
    return found[1] if found and is_real else None


def outage_in(error: BaseException) -> UnavailableError | None:
    """The UnavailableError that Spark hands over from an executor. As itself, it is not counted against the files."""
    found = isinstance(error, PythonException | Py4JJavaError) and _outage_message(str(error))
    return UnavailableError(f"An executor was stopped by UnavailableError: {found}") if found else None


def report_failure(transform: str, what: str, error: BaseException, *, with_message: bool) -> BadFileError:
    """Logs the traceback, and returns the error that fails the file. A message may quote any value of a row."""
    trace = "".join(traceback.format_exception(error))
    summary = _summary(error) if with_message else error_type(error)
    return transform_failed(transform, what, summary, trace, with_message=with_message)


def error_type(error: BaseException) -> str:
    """For an error that Spark hands over from an executor, the type of its cause."""
    handed_over = isinstance(error, PySparkException | Py4JError)
    return re.split(r"[^\w.]", _summary(error))[0] if handed_over else type(error).__name__


def _summary(error: BaseException) -> str:
    text = str(error).strip()
    # Spark wraps the cause in a traceback of its own.
    causes = re.findall(r"^(?:Caused by: )?([\w.]+(?:Error|Exception)\b.*)", text, re.MULTILINE)
    return causes[-1] if causes else f"{type(error).__name__}: {text.partition(chr(10))[0]}"
