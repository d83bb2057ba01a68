"""Apache Iceberg's reference REST catalog, on 127.0.0.1."""

from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.lineage.jars import class_path, jars, jdk_program
from tests.lineage.processes import free_port, listens, running, wait_until

ICEBERG_VERSION = "1.10.1"
_JARS = (
    f"org.apache.iceberg:iceberg-core:{ICEBERG_VERSION}",
    # The reference servlet is published only with the tests.
    f"org.apache.iceberg:iceberg-core:{ICEBERG_VERSION}:tests",
    "org.apache.hadoop:hadoop-client-runtime:3.4.1",
    "org.eclipse.jetty:jetty-servlet:11.0.26",
    "org.xerial:sqlite-jdbc:3.50.3.0",
)


@dataclass(frozen=True)
class IcebergServer:
    uri: str
    warehouse: str


@contextmanager
def iceberg_server(folder, warehouse=None):
    """Keeps its catalog and log in the folder, and its warehouse too unless that is given as a gs:// URI."""
    warehouse, log, port = warehouse or (folder / "warehouse").as_uri(), folder / "iceberg.log", free_port()
    (folder / "warehouse").mkdir(parents=True, exist_ok=True)
    command = [*jdk_program("java"), "-XX:TieredStopAtLevel=1", "-cp", class_path(jars(*_JARS, transitive=True))]
    command += [Path(__file__).with_name("LoopbackCatalog.java"), str(port), folder / "catalog.db", warehouse]
    with running(command, log) as process:
        wait_until(lambda: listens(port), process, log)
        yield IcebergServer(f"http://127.0.0.1:{port}", warehouse)
