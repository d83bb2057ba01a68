"""What a user would write with each peer: `python peers.py PEER FILE OUTPUT`. Each imports only its own library."""

import sys
import time
from pathlib import Path


def spark(file: Path, output: Path) -> None:
    from pyspark.sql import SparkSession

    session = SparkSession.builder.getOrCreate()
    if file.suffix == ".csv":
        rows = session.read.csv(str(file), header=True, inferSchema=True)
    else:
        rows = session.read.json(str(file), multiLine=file.name.startswith("array"))
    rows.write.parquet(str(output / "rows"))
    session.stop()


def duckdb(file: Path, output: Path) -> None:
    import duckdb

    database = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    (output / "rows").mkdir()
    started = time.perf_counter()
    database.read_json(str(file)).write_parquet(str(output / "rows" / "0.parquet"))
    print("WORK_SECONDS", time.perf_counter() - started)


def dlt(file: Path, output: Path) -> None:
    import dlt
    from dlt.sources.filesystem import filesystem, read_jsonl

    destination = dlt.destinations.filesystem(output.as_uri(), layout="../{table_name}/{load_id}.{file_id}.{ext}")
    pipeline = dlt.pipeline("bench", str(output / "work"), destination=destination, dataset_name="data")
    source = filesystem(file.parent.as_uri(), file_glob=file.name) | read_jsonl()
    pipeline.run(source.with_name("rows"), loader_file_format="parquet")


if __name__ == "__main__":
    {"spark": spark, "duckdb": duckdb, "dlt": dlt}[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
