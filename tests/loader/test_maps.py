import json

import pytest

from etl_loader.schema import stats
from etl_loader.schema.columns import descendants
from etl_loader.schema.stats import MAX_ALIKE
from tests.loader.table import TINY, Table, lines


def users(count, start=0):
    return {f"user_{n}x": {"age": n} | ({"city": "Oslo"} if n % 2 else {}) for n in range(start, start + count)}


def width(table):
    return sum(1 for _ in descendants(table.latest().output))


def test_many_objects_of_one_shape_are_a_map_whatever_their_keys(either_path):
    records = [{"id": 1, "a": {"by": {name: user}}} for name, user in users(MAX_ALIKE + 1).items()]

    loaded = either_path.load(lines(*records))

    assert [json.loads(row["a"]["by"]) for row in loaded.rows] == [record["a"]["by"] for record in records]
    assert width(either_path) == 3


def test_a_few_objects_of_one_shape_are_columns(table):
    assert table.load(lines({"by": users(MAX_ALIKE)})).rows == [{"by": users(MAX_ALIKE)}]


def test_a_wide_table_is_no_map(table):
    record = {f"c{n}": n for n in range(600)} | {f"part{n}": {"id": n, f"own{n}": n} for n in range(60)}

    assert table.load(lines(record)).rows == [record]


def test_columns_stay_when_their_object_turns_out_to_be_a_map(either_path):
    either_path.load(lines({"by": users(15)}))
    before = width(either_path)

    loaded = either_path.load(lines({"by": users(1)}, {"by": users(15, start=14) | {"total": 15}}))

    assert loaded.rows[1] == {"by": users(1, start=14) | {"total": 15}}
    assert loaded.rescued[1] == {f"by.{name}": user for name, user in users(14, start=15).items()}
    assert width(either_path) == before + 1


def test_entries_beside_a_record_s_own_keys_are_rescued(table):
    loaded = table.load(lines({"kind": "export"} | users(30)))

    assert (loaded.rows, loaded.rescued) == ([{"kind": "export"}], [users(30)])


def test_a_declaration_inside_an_entry_says_that_the_keys_are_columns(table):
    item = {f"field{n}": {"S": "text"} for n in range(30)}

    assert table.load(lines({"Item": item}), fields={"Item.field3.S": "string"}).rows == [{"Item": item}]


@pytest.mark.parametrize("name", ["2026-01-{:02}", "day {}"])
def test_what_becomes_json_does_not_count_as_columns(monkeypatch, name):
    monkeypatch.setattr(stats, "_MAX_PATHS", 1500)
    monkeypatch.setattr(stats, "_PATHS_BETWEEN_CHECKS", 500)
    by_id = {str(n): {f"m{metric}": n for metric in range(5)} for n in range(30)}
    records = [{"id": n, "stats": {name.format(day): by_id for day in range(1, 29)}} for n in range(2)]

    loaded = Table(TINY).load(lines(*records))

    assert [row | {"stats": json.loads(row["stats"])} for row in loaded.rows] == records


def test_arrays_of_mixed_depth_are_json(either_path):
    shapes = [[1.5, 2.5]] * 9 + [[[[1, 2], [3, 4]]]]

    loaded = either_path.load(lines(*({"at": shape} for shape in shapes)))

    assert [json.loads(row["at"]) for row in loaded.rows] == shapes


def test_an_array_of_which_nothing_fits_leaves_null(either_path):
    either_path.load(lines({"a": [1], "o": [{"k": 1}]}))

    loaded = either_path.load(lines({"a": [], "o": []}, {"a": [[1]], "o": [2]}))

    assert loaded.rows == [{"a": [], "o": []}, {}]
    assert loaded.rescued == [{}, {"a": [[1]], "o": [2]}]
