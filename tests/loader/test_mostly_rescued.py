import json

import pytest

from etl_core.model.loads import warnings_among
from tests.loader.table import TINY, Table, lines


@pytest.mark.parametrize(
    ("first", "later", "declaration"),
    [
        ({"price": 5}, {"price": 5.25}, {"price": "decimal(18,2)"}),
        ({"kg": 5}, {"kg": 5.25}, {"kg": "float"}),
        ({"n": 5}, {"n": "6"}, {"n": "integer"}),
        ({"zip": 1060}, {"zip": "01060"}, {"zip": "string"}),
        ({"items": [{"fee": 1}]}, {"items": [{"fee": 1.5}]}, {"items[].fee": "decimal(18,2)"}),
        ({"tags": ["a"]}, {"tags": "b"}, {"tags[]": "string"}),
        ({"to": {"city": "Oslo"}}, {"to": "Oslo"}, {"to": "json"}),
    ],
)
def test_the_first_note_has_a_declaration_that_holds_both_files(either_path, first, later, declaration):
    either_path.load(lines(first))

    warning = either_path.load(lines(first, later, later)).staged.notes[0]

    assert "(2 of 3) do not fit" in warning
    assert f"Declare {json.dumps(declaration)[1:-1]} in the schema_file" in warning
    assert either_path.load(lines(first, later), fields=declaration).counts.rescued == 0


def test_an_epoch_in_a_declared_time_gets_its_format(table):
    notes = table.load(lines({"t": 1772359200123}), fields={"t": "timestamp"}).notes

    assert 'Declare "t": {"type": "timestamp", "format": "epoch_ms"}' in notes


@pytest.mark.parametrize(("misfits", "warned"), [(300, False), (301, True)])
def test_it_takes_more_than_half_of_the_whole_file_s_values(misfits, warned):
    table = Table(TINY)
    table.load(lines({"n": 1}))

    loaded = table.load(lines(*[{"n": 1}] * 300, *[{"n": None}] * 300, *[{"n": 1.5}] * misfits))

    assert bool(warnings_among(loaded.staged.notes)) == warned


def test_a_time_that_was_only_cut_is_no_misfit(table):
    loaded = table.load(lines({"t": "2026-03-01T10:00:00.123456789Z"}), fields={"t": "timestamp"})

    assert (loaded.counts.rescued, warnings_among(loaded.staged.notes)) == (1, [])
