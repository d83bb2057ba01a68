"""Loading speed. In each round the sides of a comparison take turns; a figure is the median of the rounds."""

import sys
from collections.abc import Callable, Iterator
from statistics import median

from benchmarks import data, runs
from benchmarks.data import MB, Input
from benchmarks.runs import Run

Row = tuple[str, str, str, str, bool | None]
Rounds = dict[str, list[Run]]

BIG = 500 * MB
FOR_DLT = 50 * MB
BACKLOG, BACKLOG_SAMPLE = 300, 6
# What each is called, its file, its peer, and how many times as fast the batch should be.
BIG_FILES = {
    "lines": ("of lines", data.lines, "plain Spark", 2.3),
    "array": ("as one array", data.array, "plain Spark with multiLine", 2.5),
    "gzip": ("of lines, gzipped", data.gzipped, "plain Spark", 2),
}


def big_file(name: str, megabytes: float, rounds: int) -> Iterator[Row]:
    form, written, plain, target = BIG_FILES[name]
    what, file = f"{5 * megabytes:g} MB {form}", written(round(5 * megabytes * MB))
    ran = side_by_side(
        rounds,
        batch=lambda: runs.batch(file),
        spark=lambda: runs.peer("spark", file),
        command=lambda: runs.command([file]),
        duckdb=lambda: runs.peer("duckdb", file),
    )
    ratio, figure = ratio_of(ran, "spark", "batch", "as fast")
    busy = median(run.busy for run in ran["batch"])
    yield f"{what}, the batch", plain, f"{target}x faster", f"{figure}; cores {busy:.0%} busy", ratio >= target
    ratio, figure = ratio_of(ran, "spark", "command", "as fast")
    yield f"{what}, `lakedrop run`", plain, "1.5x faster", figure, ratio >= 1.5
    ratio, figure = ratio_of(ran, "batch", "duckdb", "the time", lambda run: run.work_seconds)
    yield f"{what}, Spark's start left out", "DuckDB", "at most 3x the time", figure, ratio <= 3


def dirty_files(rounds: int) -> Iterator[Row]:
    ran = side_by_side(
        rounds,
        clean=lambda: runs.batch(data.lines(BIG)),
        malformed=lambda: runs.batch(data.malformed(BIG)),
        drifting=lambda: runs.batch(data.drifting(BIG)),
    )
    for side, what in [("malformed", "malformed"), ("drifting", "of a drifting type")]:
        ratio, figure = ratio_of(ran, side, "clean", "the time")
        yield f"One record in 1,000 {what}", "the clean file", "at most 1.5x the time", figure, ratio <= 1.5


def scaling(rounds: int) -> Iterator[Row]:
    ran = side_by_side(
        rounds,
        small=lambda: runs.batch(data.lines(200 * MB), watch_memory=True),
        large=lambda: runs.batch(data.lines(2000 * MB), watch_memory=True),
    )
    ratio, figure = ratio_of(ran, "large", "small", "the time")
    yield "2 GB, time", "200 MB", "at most 11x", figure, ratio <= 11
    ratio, figure = ratio_of(ran, "large", "small", "the memory", lambda run: run.peak_bytes / MB, "MB")
    yield "2 GB, peak memory", "200 MB", "at most 1.3x", figure, ratio <= 1.3
    worker = max(run.worker_peak_bytes for run in ran["large"])
    yield "2 GB, peak memory of a worker", "", "under 1 GB", f"{worker / MB:.0f} MB", 0 < worker < 1000 * MB


def backlog(rounds: int) -> Iterator[Row]:
    files = data.small_files(BACKLOG, 20_000)

    def per_minute(taken: list[Input], *settings: str) -> Run:
        return Run(60 * len(taken) / runs.command(taken, *settings).seconds)

    ran = side_by_side(
        rounds,
        together=lambda: per_minute(files, "max_files_per_batch=100"),
        singly=lambda: per_minute(files[:BACKLOG_SAMPLE]),
    )
    ratio, figure = ratio_of(ran, "together", "singly", "as fast", unit="files a minute")
    against = f"a batch for each of {BACKLOG_SAMPLE} files"
    yield f"{BACKLOG} files of 20 kB, 100 to a batch", against, "30x the rate", figure, ratio >= 30


def tiny_file(rounds: int) -> Iterator[Row]:
    file = data.lines(1000)
    ran = side_by_side(rounds, command=lambda: runs.command([file]), spark=lambda: runs.peer("spark", file))
    ratio, figure = ratio_of(ran, "spark", "command", "as fast")
    yield "One tiny file, `lakedrop run`", "plain Spark", "no slower", figure, ratio >= 1


def python_peer(rounds: int) -> Iterator[Row]:
    file = data.lines(FOR_DLT)
    ran = side_by_side(rounds, command=lambda: runs.command([file]), dlt=lambda: runs.peer("dlt", file))
    yield "50 MB of lines, `lakedrop run`", "dlt", "none", ratio_of(ran, "dlt", "command", "as fast")[1], None


def side_by_side(rounds: int, **sides: Callable[[], Run]) -> Rounds:
    ran: Rounds = {side: [] for side in sides}
    for number in range(rounds):
        # Backwards every other round, so that no side always has the warmer machine.
        for side in reversed(sides) if number % 2 else sides:
            ran[side].append(sides[side]())
            print(f"  {side}: {ran[side][-1]}", file=sys.stderr)
    return ran


def ratio_of(
    ran: Rounds,
    top: str,
    bottom: str,
    meaning: str,
    of: Callable[[Run], float] = lambda run: run.seconds,
    unit: str = "s",
) -> tuple[float, str]:
    tops, bottoms = [of(run) for run in ran[top]], [of(run) for run in ran[bottom]]
    ratio = median(a / b for a, b in zip(tops, bottoms, strict=True))
    digits = 1 if unit == "s" else 0
    return ratio, f"{ratio:.2f}x {meaning} ({median(tops):,.{digits}f} / {median(bottoms):,.{digits}f} {unit})"
