"""The steps of `verify`: the files that it lands, the routes that they take, and the results. Nothing here does I/O."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from etl_cli.project.feed_file import verify_feed
from etl_core.config.feed import DestinationName, Feed
from etl_core.config.stage import Stage
from etl_core.model.engines import why_always_spark
from etl_core.model.history import Entry

# Only the columns whose names start with v_ are compared. The first number is one that a double would round.
_FIRST: list[dict[str, Any]] = [
    {"v_id": 2**53 + 1, "v_text": 'Åse "日本" \\'},
    {"v_id": 2, "v_text": "two"},
    {"v_id": 3, "v_size": 3},
]
_BESIDE_A_REJECT = [{"v_id": 4, "v_text": "four"}, {"v_id": 5, "v_text": "five"}]
_BROKEN = '{"v_id": cut off}'
_REPLACED = [{"v_id": 6, "v_added": 0.25}]
_REPLACING = [{"v_id": 7, "v_added": 0.5}]
_WIDER = [{"v_id": 8, "v_size": 1.5}]
# Four loads, and a widening's load, rewrite and second try. Then the drop.
_MOST_BATCHES_OF_A_ROUTE = 10
_DOLLARS_A_BATCH = 0.024


def _lines(records: Iterable[dict[str, Any]]) -> str:
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


@dataclass(frozen=True)
class Promise:
    """A file to land, and what its load must show."""

    name: str
    # The file's name, without .json. A promise with an earlier one's stem overwrites its file.
    stem: str
    text: str
    expected: str
    # Takes the load's last entry, and the text of its rejects.
    is_kept: Callable[[Entry, str], bool]


PROMISES = (
    Promise("rows", "first", _lines(_FIRST), "3 records became 3 rows", lambda end, _: end.counts.rows == 3),
    Promise(
        "duplicate",
        "first",
        _lines(_FIRST),
        "the same bytes again added no rows",
        lambda end, _: bool(end.duplicate_of),
    ),
    Promise(
        "reject",
        "second",
        f"{_lines(_BESIDE_A_REJECT)}{_BROKEN}\n",
        "a broken record was kept under rejects/, and its 2 neighbours loaded",
        lambda end, rejects: (end.counts.rows, end.counts.rejected) == (2, 1) and "cut off" in rejects,
    ),
    Promise(
        "new column",
        "third",
        _lines(_REPLACED),
        "a new key became a column",
        lambda end, _: "v_added" in end.new_columns,
    ),
    Promise(
        "replacement",
        "third",
        _lines(_REPLACING),
        "an overwrite replaced the file's rows",
        lambda end, _: end.counts.rows == 1 and len(end.supersedes) == 1,
    ),
    Promise(
        "widening",
        "fourth",
        _lines(_WIDER),
        "a fraction widened a column of integers",
        lambda end, _: (end.counts.rows, end.counts.rescued) == (1, 0),
    ),
)
FINAL_ROWS = (*_FIRST[:2], {"v_id": 3, "v_size": 3.0}, *_BESIDE_A_REJECT, *_REPLACING, *_WIDER)


def difference(rows: Sequence[dict[str, Any]]) -> str | None:
    """How a table's rows differ from those that it should have once every promise is kept."""
    own = [{key: value for key, value in row.items() if key.startswith("v_") and value is not None} for row in rows]
    found, wanted = (Counter(json.dumps(row, sort_keys=True) for row in some) for some in (own, FINAL_ROWS))
    parts = {"lacks": wanted - found, "should not have": found - wanted}
    told = [f"{verb} {', '.join(some.elements())}" for verb, some in parts.items() if some]
    return f"The table {', and '.join(told)}." if told else None


@dataclass(frozen=True)
class Route:
    """One engine writing to one destination."""

    destination: DestinationName
    engine: str

    @property
    def feed(self) -> Feed:
        return verify_feed(self.destination, self.engine)


@dataclass(frozen=True)
class Fault:
    detail: str
    remedy: str


@dataclass(frozen=True)
class Result:
    step: str
    ok: bool
    seconds: float
    detail: str
    remedy: str | None = None
    # None for a step of the whole stage.
    destination: str | None = None
    engine: str | None = None

    @classmethod
    def of(cls, step: str, seconds: float, outcome: str | Fault, route: Route | None = None) -> "Result":
        detail, remedy = (outcome.detail, outcome.remedy) if isinstance(outcome, Fault) else (outcome, None)
        where = (route.destination, route.engine) if route else (None, None)
        return cls(step, remedy is None, round(seconds, 1), detail, remedy, *where)


def routes_of(stage: Stage, *, has_express: bool) -> list[Route]:
    """The engine and destination pairs that the user's files can take.

    Spark is always among them, since it reads every large file.
    """
    routes = []
    for feed in stage.feeds.values():
        routes += [Route(feed.destination, "express")] * (has_express and not why_always_spark(stage, feed))
        routes.append(Route(feed.destination, "spark"))
    return list(dict.fromkeys(routes))


def most_batches(routes: Sequence[Route]) -> int:
    return _MOST_BATCHES_OF_A_ROUTE * sum(route.engine == "spark" for route in routes)


def cost(routes: Sequence[Route]) -> str:
    """A sentence on what a run costs on a deployed stage, with batches of the default size that last two minutes."""
    if not (batches := most_batches(routes)):
        return "This costs less than a cent: it starts no Dataproc batch."
    return (
        f"This starts up to {batches} Dataproc batches: about ${batches * _DOLLARS_A_BATCH:.2f} at list price, if they "
        "have the default size and last two minutes. All else costs less than a cent."
    )
