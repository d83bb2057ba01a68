"""A page of 10 from the lineage service, on PostgreSQL, when a great many edges lead into one table."""

from collections.abc import Callable
from contextlib import ExitStack

from sqlalchemy import text

from benchmarks.lineage import OUTPUT, Row, open_workspace, time_ratio
from etl_lineage.queries.graph import Position
from etl_lineage.queries.paging import write_token
from tests.lineage.events import event
from tests.lineage.postgres_server import postgres_server
from tests.lineage.workspace import Workspace

MANY, FEW = 100_000, 2_000
RUNS = PAGE = 10


def measure(_rounds: int) -> list[Row]:
    with postgres_server() as postgres, ExitStack() as stack:
        large, small = (stack.enter_context(open_workspace(postgres.new_database())) for _ in range(2))
        _fill(large, MANY)
        _fill(small, FEW)
        halfway = write_token(Position(0, OUTPUT, f"p.d.t{RUNS // 2}_0", "", ("", "")))
        queries = {
            "the first page of `graph`": ("graph", "edges", {"dataset": OUTPUT}),
            "a middle page of `graph`": ("graph", "edges", {"dataset": OUTPUT, "page_token": halfway}),
            "a page of `runs`": ("runs", "runs", {}),
        }
        rows = []
        for name, (route, key, query) in queries.items():
            sides = [_reader(workspace, route, key, query) for workspace in (large, small)]
            median, measured = time_ratio("the time", sides[0], sides[1], requests=1)
            work = f"Lineage: {name}, {MANY:,} edges into one table"
            rows.append((work, f"{FEW:,} edges", "at most 2x its time", measured, median <= 2))
        return rows


def _fill(workspace: Workspace, edges: int) -> None:
    """No catalog knows the inputs, so each is a node of its own."""
    for run in range(RUNS):
        workspace.send(event(f"run {run}", [f"p.d.t{run}_{n}" for n in range(edges // RUNS)], [OUTPUT], second=run))
    # As the server's own upkeep does within a minute.
    with workspace.service.database.writing() as connection:
        connection.execute(text("ANALYZE"))


def _reader(workspace: Workspace, route: str, key: str, query: dict[str, str]) -> Callable[[], None]:
    def read() -> None:
        assert len(workspace.read(route, page_size=PAGE, **query)[key]) == PAGE

    return read
