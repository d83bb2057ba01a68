"""Bad rows are rejected, shift nothing, swallow nothing, and leak nothing."""

import pytest

from tests.loader.csv.files import SMALL, column, load, refusal
from tests.loader.table import Table

GOOD = [f'{n},"name, {n}",city{n},{n}.5' for n in range(400)]


@pytest.mark.parametrize(("at", "tuning"), [(0, None), (200, SMALL), (400, None)])
@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ("9,Smith, John,Oslo,1.5", "has 5 fields"),
        ("9,Smith, John,Oslo,", "has 5 fields"),
        ('9,"Smith,Oslo,1.5', "quoted field is not closed"),
        ('9,Smith,Oslo,"1.5', "quoted field is not closed"),
        ('9,"Sm"ith",Oslo,1.5', "text follows its closing quote"),
        ('9,"a "b" c\nd,e,f,g\nh",Oslo,1.5', "text follows its closing quote"),
        ("9,Oslo,1.5", "only 3 of the file's 4"),
    ],
)
def test_a_bad_row_is_rejected_with_its_place_and_text_and_the_rest_loads(bad, reason, at, tuning):
    text = "\n".join(["id,name,city,sum", *GOOD[:at], bad, *GOOD[at:], ""])

    loaded = load(text, tuning)

    assert loaded.rows == [{"id": n, "name": f"name, {n}", "city": f"city{n}", "sum": n + 0.5} for n in range(400)]
    (reject,) = loaded.rejects
    assert (reject["text"], reject["offset"]) == (bad, text.index(bad))
    assert reason in reject["reason"]
    assert tuning or reject["line"] == at + 2


def test_two_stray_quotes_do_not_swallow_the_rows_between_them():
    rows = [f"{n},a,b" for n in range(40)]
    rows[5], rows[9] = '5,"a,b', '9,a,b"'

    assert column(load("\n".join(["id,x,y", *rows, ""])), "id") == [n for n in range(40) if n != 5]


def test_short_rows_get_nulls_where_the_writer_leaves_out_empty_ends():
    assert column(load("id,name,note\n1,a\n2,b,x\n3,c\n"), "note") == [None, "x", None]


def test_a_file_that_is_cut_off_says_so():
    loaded = load("\n".join(["id,name,city,sum", *GOOD])[:-12])

    assert (loaded.counts.rows, loaded.counts.rejected) == (399, 1)
    assert "ends in the middle of a record" in loaded.notes


def test_a_second_table_with_other_columns_fails_the_file():
    assert "Another header" in refusal("id,name,city\n1,a,b\n2,c,d\nid,city,name\n3,e,f\n")


def test_ranges_that_start_inside_a_field_of_row_like_lines_are_right():
    text = "".join(f"{n},inner,x\n" for n in range(300))

    loaded = load("id,text,end\n" + "".join(f'{n},"{text}",y\n' for n in range(7)), SMALL)

    assert loaded.rows == [{"id": n, "text": text, "end": "y"} for n in range(7)]


PEOPLE = "".join(f"{n},name{n},secret-{n},city\n" for n in range(300))


@pytest.mark.parametrize(
    "text",
    [
        "id,name,ssn,city\n" + PEOPLE,
        "ID,Name, S S N ,City\n" + PEOPLE,
        "id,ssn,ssn,city\n" + PEOPLE.replace("name", "secret"),
        "id,name,ssn,city\n" + PEOPLE + "9,secret-9,city\n9,a,b,secret-9,c\n9,a,b,secret-9,\n" + PEOPLE,
        "id,name,ssn,city\n" + PEOPLE + '9,"a,secret-9,city\n' + PEOPLE,
        "id,name,ssn,city\n" + PEOPLE + '9,a,"x"y"z\n1,secret-9,3,4\nsecret",city\n' + PEOPLE,
        "id,name,ssn,city\n" + PEOPLE + '9,a,"' + "1,secret,2,3\n" * 900 + '",city\n' + PEOPLE,
        "id,name,ssn,city\n" + PEOPLE + "id,ssn,name,city\n9,secret-9,a,b\n",
        "id,name,ssn,city\n" + PEOPLE + "name,ssn,id,city\na,secret-9,9,b\n",
        PEOPLE,
        "Ann,secret-a\nBo,secret-b\n",
        "id:ssn\na:secret\nb:secret\n",
    ],
    ids=range(12),
)
def test_no_protected_value_is_stored_or_reported(text):
    table = Table(SMALL)

    (result,) = table.load_together([text], format="csv", fields={"ssn": {"hash": True}})

    shown = result.error if hasattr(result, "error") else (result.full_rows, result.rejects, result.staged)
    assert "secret" not in f"{shown}{table.versions}"
    assert hasattr(result, "error") or result.counts.rows >= 300


def test_a_hash_is_of_the_text_and_the_same_as_from_json():
    fields = {"ssn": {"hash": True}}

    from_csv = load("007,1\n1.50,2\n", fields=fields, csv={"column_names": ["ssn", "n"]})

    assert from_csv.rows == Table().load('{"ssn": "007", "n": 1}\n{"ssn": "1.50", "n": 2}', fields=fields).rows
