"""Each side reads each shape in a new process. The sides take turns, and a figure is the median of the rounds."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.data import FOLDER, MB, Input
from benchmarks.loading import Row
from benchmarks.shapes.files import SHAPES
from tests.programs import TOOLS

_PEERS = Path(__file__).with_name("peers.py")
# Polars fails on a broken line, and leaves out in silence the keys that its first 100 lines lack.
_NOT_FOR_POLARS = ("map", "broken", "sparse")


def measure(name: str, megabytes: float, rounds: int) -> Iterator[Row]:
    shape = SHAPES[name]
    size = round(megabytes * shape.share * MB)
    file = _written(name, size)
    sides = {"Lakedrop": partial(_lakedrop, name, file)}
    if shape.against:
        sides["the same without them"] = partial(_lakedrop, shape.against, file)
    else:
        sides["DuckDB"] = partial(_peer, "duckdb", sys.executable, name, file)
        if name not in _NOT_FOR_POLARS and not shape.select:
            sides["Polars"] = partial(_peer, "polars", TOOLS / "dlt/bin/python", name, file)
    times: dict[str, list[float]] = {side: [] for side in sides}
    for number in range(rounds):
        for side in reversed(sides) if number % 2 else sides:
            times[side].append(sides[side]())
    ours = times.pop("Lakedrop")
    ratios = [median(a / b for a, b in zip(ours, theirs, strict=True)) for theirs in times.values()]
    figures = [
        f"{ratio:.2f}x the time ({median(ours):.2f} / {median(theirs):.2f} s)"
        for ratio, theirs in zip(ratios, times.values(), strict=True)
    ]
    met = None if shape.target is None else ratios[0] <= shape.target
    yield f"{shape.title}, {size / MB:g} MB", "; ".join(times), f"at most {shape.target}x", "; ".join(figures), met


def _written(name: str, size: int) -> Input:
    """The file's name holds its number of rows."""
    if not (found := next(FOLDER.glob(f"shape-{name}-{size}-*.json*"), None)):
        content, rows = SHAPES[name].content(size)
        FOLDER.mkdir(parents=True, exist_ok=True)
        (draft := FOLDER / "shape.draft").write_bytes(content)
        found = draft.replace(FOLDER / f"shape-{name}-{size}-{rows}{SHAPES[name].suffix}")
    return Input(found, int(found.name.rpartition("-")[2].partition(".")[0]))


def _lakedrop(name: str, file: Input) -> float:
    return _seconds(lambda output: [sys.executable, "-m", "benchmarks.shapes.reader", name, file.path, output], file)


def _peer(peer: str, python: str | Path, name: str, file: Input) -> float:
    given = [SHAPES[name].settings.get("records_path", ""), *filter(None, [SHAPES[name].select])]
    return _seconds(lambda output: [python, "-P", _PEERS, peer, file.path, output / "0.parquet", *given], file)


def _seconds(command: Callable[[Path], list[str | Path]], file: Input) -> float:
    with tempfile.TemporaryDirectory() as name:
        said = subprocess.run(command(Path(name)), stdout=subprocess.PIPE, text=True, check=True).stdout
    seconds, rows = said.split()
    # DuckDB gives a broken line a row of nulls.
    if int(rows) < file.records:
        raise RuntimeError(f"{command(Path(name))} wrote {rows} rows, and not {file.records}")
    return float(seconds)
