"""What fields become."""

from datetime import date
from decimal import Decimal

import pytest

from tests.loader.csv.files import SMALL, column, load
from tests.loader.table import EXACT, Table


def of(*fields, delimiter=","):
    return f"n{delimiter}v\n" + "".join(f"{n}{delimiter}{field}\n" for n, field in enumerate(fields))


@pytest.mark.parametrize("tuning", [EXACT, SMALL])
@pytest.mark.parametrize("code", ["007", "+4712345678", "12E3", "1" * 23, "01.5"])
def test_one_late_code_makes_its_column_text_and_changes_no_value(code, tuning):
    fields = [*(["12", "1.50", ".5", "TRUE"][n % 97 % 4 * (n % 97 < 4)] for n in range(900)), code, "3"]

    assert column(load(of(*fields), tuning), "v") == fields


def test_a_late_fraction_makes_its_column_float():
    loaded = load(of(*range(900), 1.5), SMALL)

    assert (loaded.types["v"], column(loaded, "v")) == ("FLOAT", [*range(900), 1.5])


@pytest.mark.parametrize("tuning", [EXACT, SMALL])
def test_text_at_the_start_is_a_stray_among_the_numbers_that_follow(tuning):
    loaded = load(of(*["soon"] * 60, *range(900)), tuning, csv={"header": True})

    assert (loaded.types["v"], loaded.counts.rescued) == ("INTEGER", 60)


def test_na_is_text_and_among_numbers_is_rescued():
    assert column(load(of("NO", "NA", "null")), "v") == ["NO", "NA", "null"]
    assert load(of(1, "NA", 3)).rescued == [{}, {"v": "NA"}, {}]


@pytest.mark.parametrize(
    ("fields", "delimiter", "values"),
    [
        (["1,5", "1,234", "-2"], ";", [1.5, 1.234, -2]),
        (["1.234,50", "1.234", "1 000,25"], ";", [1234.5, 1234, 1000.25]),
        (['"1,234.50"', '"1,234"', "7"], ",", [1234.5, 1234, 7]),
        (["1.234", " 2 ", "1e-05", "+.5", '""'], ",", [1.234, 2, 0.00001, 0.5, None]),
        (["TRUE", "false", "True"], ",", [True, False, True]),
        (['"1,234"', "7"], ",", ["1,234", "7"]),
        (["1.234", "7"], ";", ["1.234", "7"]),
        (["192.168.100.200", "10.100.100.100"], ";", ["192.168.100.200", "10.100.100.100"]),
        (['"1,2"', '"3,4,5"'], ",", ["1,2", "3,4,5"]),
        (["01/03/2026", "0x1F"], ",", ["01/03/2026", "0x1F"]),
    ],
)
@pytest.mark.parametrize("times", [1, 200])
def test_numbers_are_read_where_the_file_leaves_no_doubt(fields, delimiter, values, times):
    loaded = load(of(*fields * times, delimiter=delimiter), SMALL)

    assert (column(loaded, "v"), loaded.counts.rescued) == (values * times, 0)


def test_what_is_ambiguous_gets_a_hint_that_works():
    text = 'n,sum,on\n1,"1,234",01/03/2026\n'

    notes = load(text).notes
    loaded = load(text, csv={"decimal": "."}, fields={"on": {"type": "date", "format": "%d/%m/%Y"}})

    assert 'csv.decimal = "."' in notes
    assert '"%d/%m/%Y"' in notes
    assert loaded.rows == [{"n": 1, "sum": 1234, "on": date(2026, 3, 1)}]


@pytest.mark.parametrize("tuning", [EXACT, SMALL])
def test_declared_columns_and_rules_apply_under_any_spelling_of_the_name(tuning):
    fields = {"sum": "decimal(20,2)", "zip": "string", "more": "json", "n": {"max": 198}, "on": "date"}
    text = "N;Sum;ZIP;More;On\n" + "".join(f'{n};12.345.678.901.234.567,89;1,50;"[1, 2]";""\n' for n in range(200))

    loaded = load(text, tuning, fields=fields)

    row = {"sum": Decimal("12345678901234567.89"), "zip": "1,50", "more": "[1,2]"}
    assert (loaded.rows, loaded.counts.rescued) == ([{"n": n} | row for n in range(199)], 0)
    assert [each["text"][:4] for each in loaded.rejects] == ["199;"]


def test_numbers_in_a_later_file_keep_their_spelling_in_a_text_column():
    table = Table()
    table.load(of("a", "b"), format="csv")

    assert column(table.load(of("1,50", "TRUE", '""', delimiter=";"), format="csv"), "v") == ["1,50", "TRUE", ""]
