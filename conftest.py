import os
import signal
import socket
import sys
from pathlib import Path

import pytest

os.environ["NO_GCE_CHECK"] = "true"
os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
os.environ["PYSPARK_PYTHON"] = sys.executable
# `make setup` leaves a Java here when the machine has none.
if (Path(sys.prefix) / "jvm").exists():
    os.environ["JAVA_HOME"] = str(Path(sys.prefix) / "jvm")
# A shell's background job ignores Ctrl-C, and so would the commands that tests stop with it.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_make_parametrize_id(val, argname):
    """Workers must agree on each test's id, and compressed bytes hold the time."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session")
def shared_data():
    """Other people's files, which are kept beside the checkout and not in it."""
    folder = Path(__file__).parents[1] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the reference data is not at ../shared/data")
    return folder


@pytest.fixture(scope="session")
def spark():
    from pyspark.sql import SparkSession

    session = (
        SparkSession.builder.master("local[2]")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.sql.session.timeZone", "UTC")
        .config("spark.sql.shuffle.partitions", "2")
        .getOrCreate()
    )
    yield session
    session.stop()


@pytest.fixture
def closed_port():
    """Refuses connections. It stays bound, so that no other server can take it and answer."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def cloud(tmp_path):
    from etl_local.google.cloud import LocalCloud
    from tests.permissions import enforcing

    with LocalCloud(tmp_path / "stage") as running, enforcing(running):
        yield running


@pytest.fixture
def without_jvm(monkeypatch, tmp_path):
    """For tests of batches in their own processes, where Spark is not the point."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "tests" / "without_jvm"), prepend=os.pathsep)
    yield
    assert not any(b"setLogLevel" in log.read_bytes() for log in tmp_path.rglob("batches/*.log")), "Spark started"


@pytest.fixture(scope="module")
def shared_cloud(tmp_path_factory):
    from etl_local.google.cloud import LocalCloud

    with LocalCloud(tmp_path_factory.mktemp("stage")) as running:
        yield running
