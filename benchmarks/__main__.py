"""`make bench`: prints the table of docs/performance.md, and exits with 1 if a figure is outside its bound."""

import argparse
import logging
import os
import platform
import sys
from functools import partial

import psutil

from benchmarks import (
    burst,
    console,
    csv_files,
    express,
    iceberg,
    ledger,
    lineage,
    lineage_pages,
    loading,
    refresh,
    rewrite,
    typed_formats,
)
from benchmarks.shapes import comparison
from benchmarks.shapes.files import SHAPES

BENCHMARKS = {
    "dirty": loading.dirty_files,
    "scaling": loading.scaling,
    "backlog": loading.backlog,
    "tiny": loading.tiny_file,
    "dlt": loading.python_peer,
    "express-latency": express.latency,
    "express-transform": express.transform_latency,
    "express-run": express.one_run,
    "express-burst": burst.burst,
    "express-calls": express.storage_calls,
    "express-rebuild": express.rebuild_calls,
    "express-bigquery": express.bigquery_jobs,
    "iceberg-big": iceberg.big_file,
    "iceberg-small": iceberg.small_files,
    "rewrite": rewrite.measure,
    "refresh": refresh.measure,
    "ledger": ledger.storage_calls,
    "cost": ledger.billed_calls,
    "console": console.large_ledger,
    "lineage": lambda _rounds: lineage.measure(),
    "lineage-pages": lineage_pages.measure,
}
# These are given --megabytes too.
SIZED = {
    **{f"big-{name}": partial(loading.big_file, name) for name in loading.BIG_FILES},
    "csv-speed": csv_files.speed,
    "csv-spark": csv_files.on_spark,
    "csv-memory": csv_files.memory,
    "typed-speed": typed_formats.speed,
    "typed-memory": typed_formats.memory,
    **{f"shapes-{name}": partial(comparison.measure, name) for name in SHAPES},
}
QUICK = {"only": ["tiny", "express-calls", "csv-speed", "typed-speed", "shapes"], "megabytes": 10, "rounds": 1}


def main() -> int:
    parser = argparse.ArgumentParser(prog='make bench ARGS="..."')
    names = [*BENCHMARKS, *SIZED]
    groups = [name.partition("-")[0] for name in names]
    parser.add_argument("--only", nargs="+", choices=sorted({*names, *groups}), default=names)
    parser.add_argument("--megabytes", type=float, default=100, help="of the largest shapes; the others keep in step")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="a few rows on small files, which no target applies to")
    if parser.parse_args().quick:
        parser.set_defaults(**QUICK)
    options = parser.parse_args()
    logging.disable()

    rows = []
    sized = {name: partial(measure, options.megabytes) for name, measure in SIZED.items()}
    # A first word, such as "express", stands for all whose names start so.
    for name in (name for name, group in zip(names, groups, strict=True) if {name, group} & {*options.only}):
        print(f"Measuring: {name}", file=sys.stderr)
        rows += (BENCHMARKS | sized)[name](options.rounds)
    if options.quick:
        rows = [(*row[:-1], None) for row in rows]
    memory = psutil.virtual_memory().total / 2**30
    print(f"\n{os.cpu_count()} cores, {memory:.0f} GiB, {platform.machine()}, {options.rounds} rounds\n")
    print("| Work | Compared with | Measured |\n|---|---|---|")
    for work, compared, bound, measured, met in rows:
        print(f"| {work} | {compared} | {measured}{f'. **Missed:** {bound}' * (met is False)} |")
    missed = [f"{work}: {measured}, expected {bound}" for work, _, bound, measured, met in rows if met is False]
    for line in missed:
        print(line, file=sys.stderr)
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
