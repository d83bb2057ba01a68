"""CSV files, from landing to a query."""

import pytest

from tests.stages import Stepped


@pytest.mark.parametrize("engine", ["auto", pytest.param("spark", marks=pytest.mark.interop)])
def test_a_later_file_respells_its_header_and_widens_columns(cloud, engine):
    feed = f'[feeds.sums]\nfiles = "sums/*"\nengine = "{engine}"\ncsv.null_values = ["-"]\ncolumns.ssn.drop = true'
    stage = Stepped(cloud, feeds=feed)
    for name, text in (
        ("1.csv", "Zip,Net Sum,ssn\n10115,2,a\n"),
        ("2.tsv", "SSN\tnet_sum\tZIP\nb\t1.5\t01060\nc\t-\t7\n"),
    ):
        stage.land(f"sums/{name}", text.encode())
        stage.drain()

    assert [(report.state, report.error) for report in stage.reports()] == [("loaded", None)] * 2
    assert stage.query("SELECT zip, net_sum FROM sums ORDER BY zip") == [("01060", 1.5), ("10115", 2), ("7", None)]
