"""Running one batch on local Spark: its files, its command line, its process and its output."""

import json
import os
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from etl_core.errors import LakedropError
from etl_local.google.storage.objects import Objects
from etl_local.server.faults import Faults
from etl_local.server.folder import REGION, bucket_folder, cloud_folder, driver_log
from etl_local.server.json_api import ApiError, Json
from etl_local.server.processes import Child, child_environment
from etl_local.server.router import endpoint_as

_OPENED_PACKAGES = (
    "java.lang java.lang.invoke java.lang.reflect java.io java.net java.nio java.util java.util.concurrent "
    "java.util.concurrent.atomic jdk.internal.ref sun.nio.ch sun.nio.cs sun.security.action sun.util.calendar"
)
_JVM_FLAGS = [
    "-XX:+IgnoreUnrecognizedVMOptions",
    *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED_PACKAGES.split()),
    "-Djdk.reflect.useDirectMethodHandle=false",
    "-Dfile.encoding=UTF-8",
    "-Duser.timezone=UTC",
    # A batch's JVM is short-lived and mostly loads classes, so these favour a quick start.
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:MetaspaceSize=256m",
    "-XX:-UsePerfData",
    "-XX:-PrintWarnings",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
]
_DRIVER_VARIABLE = "spark.dataproc.driverEnv."


@dataclass(frozen=True)
class Launch:
    """The arguments of a batch's Python process, and the variables to add to its environment."""

    arguments: list[str]
    environment: dict[str, str]


def find_java() -> Path:
    homes = [Path(sys.prefix, "jvm"), *map(Path, filter(None, [os.environ.get("JAVA_HOME")]))]
    for command in (*(str(home / "bin" / "java") for home in homes), "java"):
        if found := shutil.which(command):
            return Path(found).resolve()
    raise LakedropError(
        "A file is to be read by Spark, which needs Java 17, and none was found. Install it and put java on PATH, "
        "or set JAVA_HOME. In a checkout, `make setup` installs it."
    )


def plan_launch(
    batch: Json, work: Path, fetch: Callable[[str], Path], buckets: Mapping[str, Path], master: str | None
) -> Launch:
    """Builds the batch's command line. `fetch` downloads a gs:// object into `work`, where the driver runs."""
    job = batch["pysparkBatch"]
    properties: dict[str, str] = batch.get("runtimeConfig", {}).get("properties", {})
    if "spark.jars.packages" in properties:
        raise LakedropError("spark.jars.packages cannot be resolved: workers reach no Maven repository.")
    script = fetch(job["mainPythonFileUri"])
    python_files = [fetch(uri) for uri in job.get("pythonFileUris", [])]
    jar_uris = [*job.get("jarFileUris", []), *filter(None, properties.get("spark.jars", "").split(","))]
    shipped = {
        "--py-files": python_files,
        "--jars": [fetch(uri) for uri in jar_uris],
        "--files": [fetch(uri) for uri in job.get("fileUris", [])],
    }

    java, spark = find_java(), _spark_home()
    settings = {key: value for key, value in properties.items() if key.startswith("spark.") and key != "spark.jars"}
    settings |= _one_machine(work, buckets)
    environment = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_DIRS": str(work), "PYSPARK_PYTHON": sys.executable}
    if cluster := re.fullmatch(r"local-cluster\[\d+, *(\d+), *(\d+)]", master or ""):
        settings |= {"spark.executor.cores": cluster[1], "spark.executor.memory": f"{cluster[2]}m"}
        environment |= _cluster_environment(java, spark, work)
    for key, value in properties.items():
        if key.startswith(_DRIVER_VARIABLE):
            environment[key.removeprefix(_DRIVER_VARIABLE)] = value

    command = [str(java), *_JVM_FLAGS, f"-Djava.io.tmpdir={work}", "-cp", str(spark / "jars" / "*")]
    command += ["org.apache.spark.deploy.SparkSubmit", "--master", master or "local[*]"]
    command += ["--name", settings.get("spark.app.name", script.name)]
    for key, value in settings.items():
        command += ["--conf", f"{key}={value}"]
    for option, paths in shipped.items():
        command += [option, ",".join(path.as_uri() for path in paths)] if paths else []
    import_paths = [str(work), *(str(path) for path in python_files if path.suffix != ".py")]
    driver = Path(__file__).with_name("driver.py")
    plan = json.dumps([[*command, "pyspark-shell"], import_paths])
    return Launch([str(driver), plan, str(script), *job.get("args", [])], environment)


def _spark_home() -> Path:
    spec = find_spec("pyspark")
    if not (spec and spec.origin):
        raise LakedropError("The local stage needs pyspark, which is not installed.")
    return Path(spec.origin).parent


def _one_machine(work: Path, buckets: Mapping[str, Path]) -> dict[str, str]:
    mounts = {f"spark.hadoop.fs.viewfs.mounttable.{name}.linkFallback": path.as_uri() for name, path in buckets.items()}
    return mounts | {
        "spark.hadoop.fs.gs.impl": "org.apache.hadoop.fs.viewfs.ViewFileSystemOverloadScheme",
        "spark.hadoop.fs.viewfs.overload.scheme.target.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.dynamicAllocation.enabled": "false",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.warehouse.dir": (work / "warehouse").as_uri(),
    }


def _cluster_environment(java: Path, spark: Path, work: Path) -> dict[str, str]:
    """The environment for executors in JVMs of their own, with a Spark home that they can write to."""
    home = work / "spark-home"
    home.mkdir()
    for part in ("jars", "python"):
        (home / part).symlink_to(spark / part)
    return {"SPARK_HOME": str(home), "SPARK_SCALA_VERSION": "2.12", "JAVA_HOME": str(java.parents[1])}


_TAIL_BYTES = 4096
_WORK_PREFIX = "lakedrop-batch-"


@contextmanager
def _work_folder(folder: Path) -> Iterator[Path]:
    """A temporary folder for one batch. Spark misreads commas and brackets, which the stage's path may have."""
    work = Path(tempfile.mkdtemp(prefix=_WORK_PREFIX))
    note = cloud_folder(folder, "batches") / work.name
    try:
        note.parent.mkdir(exist_ok=True)
        note.touch()
        yield work
    finally:
        _remove_work(note)


def remove_abandoned_work(folder: Path) -> None:
    for note in cloud_folder(folder, "batches").glob(f"{_WORK_PREFIX}*"):
        _remove_work(note)


def _remove_work(note: Path) -> None:
    shutil.rmtree(Path(tempfile.gettempdir(), note.name), ignore_errors=True)
    note.unlink(missing_ok=True)


def staging_bucket(batch: Json) -> str | None:
    bucket: str | None = batch.get("environmentConfig", {}).get("executionConfig", {}).get("stagingBucket")
    return bucket


def output_uri(batch: Json) -> str:
    """The prefix of the objects that hold the driver's output."""
    bucket, unique = staging_bucket(batch) or f"dataproc-staging-{REGION}-local", batch["uuid"]
    return f"gs://{bucket}/google-cloud-dataproc-metainfo/{unique}/jobs/srvls-batch-{unique}/driveroutput"


class Run:
    def __init__(self, batch: Json, folder: Path, objects: Objects, faults: Faults, endpoint: str) -> None:
        self._batch = batch
        self._folder = folder
        self._objects = objects
        self._faults = faults
        self._endpoint = endpoint
        self._log = driver_log(folder, batch["name"].rpartition("/")[2])
        self._lock = threading.Lock()
        self._child: Child | None = None
        self._killed = False

    def complete(self) -> str | None:
        """Runs the batch to its end, and returns why it failed, if it did."""
        self._log.parent.mkdir(parents=True, exist_ok=True)
        self._log.touch()
        try:
            with _work_folder(self._folder) as work:
                status = self._start(work).wait()
            failure = self._failure(status) if status else None
        except (ApiError, LakedropError, OSError, ValueError) as error:
            failure = f"The driver did not start: {error}"
        self._store_output()
        return failure

    def kill(self) -> None:
        with self._lock:
            self._killed = True
        if self._child:
            self._child.kill()

    def _start(self, work: Path) -> Child:
        def fetch(uri: str) -> Path:
            if not uri.startswith("gs://"):
                raise LakedropError(f"{uri} is not in Cloud Storage.")
            bucket, _, name = uri.removeprefix("gs://").partition("/")
            with self._objects.unchanging():
                content = self._objects.content(self._objects.get(bucket, name))
                return shutil.copyfile(content, work / name.rpartition("/")[2])

        (work / "buckets").symlink_to(bucket_folder(self._folder, ""))
        buckets = {name: work / "buckets" / name for name in self._objects.bucket_names()}
        launch = plan_launch(self._batch, work, fetch, buckets, self._faults.spark_master)
        environment = child_environment(endpoint_as("spark", self._endpoint))
        environment |= launch.environment | self._faults.batch_environment
        with self._lock:
            if self._killed:
                raise LakedropError("It was killed.")
            self._child = Child(launch.arguments, environment, self._log, folder=work)
        return self._child

    def _failure(self, status: int) -> str:
        if status < 0:
            return f"The driver was killed by signal {-status}."
        with self._log.open("rb") as log:
            log.seek(max(0, self._log.stat().st_size - _TAIL_BYTES))
            last_line = log.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"Job failed with message [{last_line or f'exit status {status}'}]."

    def _store_output(self) -> None:
        draft = self._objects.draft()
        draft.append_file(self._log)
        bucket, _, prefix = output_uri(self._batch).removeprefix("gs://").partition("/")
        self._objects.create_bucket(bucket, versioned=False)
        properties = {"contentType": "text/plain"} | draft.checksums({})
        self._objects.put(bucket, f"{prefix}.000000000", draft, properties)
