"""`python peers.py PEER FILE OUTPUT [PATH [SELECT]]` writes zstd Parquet on one thread: prints CPU seconds and rows."""

import os
import sys
import time


def duckdb(file: str, output: str, records_path: str = "", select: str = "") -> tuple[float, int]:
    import duckdb

    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    database = duckdb.connect(config={"threads": 1, **offline})
    started = time.process_time()
    rows = database.read_json(
        file, **({"ignore_errors": True, "format": "newline_delimited"} if "broken" in file else {})
    )
    if records_path:
        rows = rows.select(f"unnest({records_path}, max_depth := 2)")
    if select:
        rows = rows.select(select)
    rows.write_parquet(output, compression="zstd")
    return time.process_time() - started, len(database.read_parquet(output))


def polars(file: str, output: str, records_path: str = "") -> tuple[float, int]:
    os.environ["POLARS_MAX_THREADS"] = "1"
    import polars

    started = time.process_time()
    rows = polars.read_json(file) if file.endswith(".json") else polars.read_ndjson(file)
    if records_path:
        rows = rows.select(records_path).explode(records_path).unnest(records_path)
    rows.write_parquet(output, compression="zstd")
    return time.process_time() - started, rows.height


if __name__ == "__main__":
    print(*{"duckdb": duckdb, "polars": polars}[sys.argv[1]](*sys.argv[2:]))
