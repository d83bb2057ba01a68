"""Dialects, headers, titles and totals, with no settings and with them."""

import gzip

import pytest

from etl_core.config.csv import csv_faults
from etl_core.config.feed import Feed
from etl_loader.advice.suggested_feed import suggest_rules
from etl_loader.reading.source import Source
from tests.loader.csv.files import column, load, refusal
from tests.loader.table import Table

ROWS = [{"id": 1, "name": "Ann", "paid": 1.5}, {"id": 2, "name": "Bo", "paid": 20.25}]
CLEAN = "id,name,paid\n1,Ann,1.5\n2,Bo,20.25\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        *(CLEAN.replace(",", mark) for mark in (";", "\t", "|", ", ", " | ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\r\r\n", "\n\n", ",,\n", " \n", "\n,,\n")),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        gzip.compress(CLEAN.encode()),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "sep=^\n" + CLEAN.replace(",", "^"),
        '"id"\t"name"\t"paid"\n"1"\t"Ann"\t"1.5"\n"2"\t"Bo"\t"20.25"\n',
        "'id','name','paid'\n1,'Ann',1.5\n2,'Bo',20.25\n",
        "id,name,paid\n1,Ann,1.5,\n2,Bo,20.25,\n",
        "id,name,paid,\n1,Ann,1.5\n2,Bo,20.25\n",
        "\n\nPayments\n" + CLEAN,
        "Payments, March,,\nMade:,2026-03-01,\n,,\n" + CLEAN,
        "# one, two, three\n# four\n" + CLEAN,
        CLEAN.replace("paid\n", "paid\n,,[EUR]\n"),
        CLEAN + "Total,,21.75\n",
        CLEAN + ",,21.75\n\nSource: the ledger\n",
        CLEAN + "(2 rows)\n\x1a",
        "id,name,paid\n1,Ann,1.5\n\ufeffID,Name,Paid\n2,Bo,20.25\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_rows_of_the_clean_one(text):
    loaded = load(text)

    assert (loaded.rows, loaded.counts.rejected, loaded.counts.rescued) == (ROWS, 0, 0)


def test_what_is_passed_over_is_noted():
    notes = load("Payments\n\n" + CLEAN + "Total,,21.75\n").notes

    assert "title or notes above line 3" in notes
    assert "totals or notes from line 6" in notes


@pytest.mark.parametrize("last", ["Total,FR,7", "Total,,7\nShell,NL,2"])
def test_a_firm_named_total_is_a_record(last):
    assert "Total" in column(load(f"firm,country,sites\nBP,UK,3\nEni,IT,4\n{last}\n"), "firm")


@pytest.mark.parametrize(("name", "is_csv"), [("a.csv", True), ("a.TSV.gz", True), ("a.psv", True), ("a.txt", False)])
def test_a_file_is_csv_by_its_name(name, is_csv):
    if is_csv:
        assert Table().load(CLEAN, name=name).rows == ROWS
    else:
        assert 'format = "csv"' in Table().refusal(CLEAN, name=name)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ('"a ""b"", c"', 'a "b", c'),
        (r'"a \"b\", c\\"', 'a "b", c\\'),
        ('"a\r\n\nb"', "a\r\n\nb"),
        ('5" pipe', '5" pipe'),
        (r'"C:\new\"', "C:\\new\\"),
        (r"a\,b", "a,b"),
        (" a ", " a "),
        ('""', ""),
        ("", None),
    ],
)
def test_quotes_and_escapes(field, value):
    assert column(load(f"id,text,n\n1,x,1\n2,{field},2\n3,y,3\n"), "text") == ["x", value, "y"]


@pytest.mark.parametrize(("csv", "value"), [({}, None), ({"null_values": []}, "")])
def test_in_a_file_that_quotes_every_field_an_empty_one_is_null(csv, value):
    assert column(load('"id","name"\n"1","a"\n"2",""\n', csv=csv), "name") == ["a", value]


def test_a_tsv_without_quoting_keeps_its_quotes():
    assert column(load('id\tname\n1\t"Al" Y\n2\t"Bo\n'), "name") == ['"Al" Y', '"Bo']


def test_empty_and_repeated_names_get_columns():
    assert load(",a,a,A,a_2\n1,2,3,4,5\n").rows == [{"column_1": 1, "a": 2, "a_3": 3, "A_4": 4, "a_2": 5}]


def test_years_can_be_names():
    assert load("land,2025,2026\nNO,5,6\nSE,7,8\n").rows[0] == {"land": "NO", "_2025": 5, "_2026": 6}


@pytest.mark.parametrize(
    "text",
    [
        "1,Ann,1.5\n2,Bo,2.5\n",
        "1,Ann,1.5\n",
        "Logger 7\nRate: 1 Hz\n\n10:00:01;1,5;ok\n10:00:02;2,5;ok\n",
        "Device,DL-2\nRate,60\n\n1,2.5,3\n2,3.5,4\n",
        "I,Ann,Oslo\nI,Bo,Rome\n",
        "Ann,a@example.com,x\nBo,b@example.com,y\n",
    ],
)
def test_a_file_without_a_header_keeps_its_first_record(text):
    loaded = load(text)

    assert list(loaded.types) == ["column_1", "column_2", "column_3"]
    assert len(loaded.rows) == min(2, text.count("\n"))
    assert "no header" in loaded.notes


def test_a_first_row_that_might_be_a_record_is_not_taken_in_silence():
    text = "Ann,Oslo\nBo,Rome\n"

    assert "csv.header = false" in load(text).notes
    assert column(load(text, csv={"header": False, "column_names": ["who", "at"]}), "who") == ["Ann", "Bo"]


@pytest.mark.parametrize(
    ("text", "setting", "csv"),
    [
        ("a,b;c\nd,e;f\n", "csv.delimiter", {"delimiter": ";"}),
        ("1 2.5 3\n4 5.5 6\n7 8.5 9\n", "csv.delimiter", {"delimiter": " "}),
        ("a,b\nx,1,2\ny,3,4\nz,5,6\n", "csv.skip_rows", {"skip_rows": 1}),
    ],
)
def test_doubt_fails_the_file_with_the_setting_that_ends_it(text, setting, csv):
    assert setting in refusal(text)
    assert load(text, csv=csv).rows


def test_another_encoding_fails_the_file_until_it_is_named():
    content = ("id,name\n" + "1,a\n" * 50 + "2,Évora\n").encode("cp1252")

    assert "line 52" in refusal(content)
    assert "encoding=cp1252" in refusal(content)
    assert column(load(content, encoding="cp1252"), "name")[-1] == "Évora"


@pytest.mark.parametrize("text", ["", "\n\n", "id,name\n"])
def test_a_file_without_records_loads_none(text):
    assert load(text).counts.records == 0


def test_every_setting():
    csv = {"header": False, "column_names": ["op", "id", "name"], "delimiter": "|", "null_values": ["\\N"]}
    csv |= {"skip_rows": 1, "quote": "", "decimal": ",", "short_rows": True, "escape": ""}

    loaded = load('1|2|3\nI|1.234|\\N\nU|2|"x"\nD\n', csv=csv)

    assert not list(csv_faults(csv))
    assert loaded.rows == [{"op": "I", "id": 1234}, {"op": "U", "id": 2, "name": '"x"'}, {"op": "D"}]


@pytest.mark.parametrize(
    ("csv", "fault"),
    [({"delimeter": ";"}, "Did you mean delimiter?"), ({"delimiter": "||"}, "one ASCII"), ({"header": 1}, "true or")],
)
def test_a_wrong_setting_is_named(csv, fault):
    assert fault in "".join(csv_faults(csv))


@pytest.mark.parametrize("together", [False, True])
def test_columns_go_by_name_whatever_their_order_case_and_spacing(together):
    table, files = Table(), ["Order ID,Name\n1,a\n", " NAME ,note,order_id\nb,x,2\n", "orderId\n3\n"]

    loads = table.load_together(files, format="csv") if together else [table.load(each, format="csv") for each in files]

    assert [each.rows for each in loads] == [
        [{"Order_ID": 1, "Name": "a"}],
        [{"Order_ID": 2, "Name": "b", "note": "x"}],
        [{"Order_ID": 3}],
    ]


def test_a_suggested_feed_declares_a_column_once_however_samples_spell_it(tmp_path):
    (tmp_path / "a.csv").write_text("id;Total\n1;1.234,50\n")
    (tmp_path / "b.csv").write_text("id;TOTAL\n2;8\n")

    feed = suggest_rules(Feed(), {path.name: Source.of_file(path) for path in sorted(tmp_path.iterdir())}).feed

    assert {path: options["type"] for path, options in feed.columns.items()} == {"Total": "decimal(18,2)"}


def test_a_file_without_a_header_does_not_join_named_columns_unasked():
    table = Table()
    table.load(CLEAN, format="csv")

    assert "csv.column_names" in table.refusal("3,Cy,1.5\n4,Di,2.5\n", format="csv")
