"""A feed whose prices are declared as integers: what the user is told, and what the ledger and the schema keep."""

import json
from decimal import Decimal

from etl_cli.commands.load_report import print_files
from etl_loader.schema.store import feed_columns
from tests.stages import Stepped, json_lines, wait_until

FEED = """
[feeds.sales]
files = "sales/**/*.json"
records_path = "data"
envelope_fields = "shop"
path_columns = "day"
"""


def page(*prices, **more):
    return json_lines({"shop": "Oslo", "data": [{"unit price": price} | more for price in prices]})


def test_a_mostly_rescued_column_is_reported_first_with_the_declaration_that_mends_it(cloud, capsys):
    stepped = Stepped(cloud, feeds=FEED + 'engine = "spark"\ncolumns.\'"unit price"\' = "integer"')
    stepped.land("sales/day=1/a.json", page(5))
    stepped.drain()
    stepped.land("sales/day=2/a.json", page(5.25, 6, 7.5, to={"city": "Bergen"}))
    stepped.drain()
    wait_until(lambda: stepped.sweep() and not list(stepped.ledger.queue))

    logged = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    print_files(stepped.reports())
    (warning,) = {line["warning"] for line in logged if line["event"] == "mostly_rescued"}
    assert capsys.readouterr().out.startswith(f"sales/day=2/a.json: {warning}\n")
    assert '"unit price" (2 of 3) do not fit its type, integer' in warning
    assert """Declare "\\"unit price\\"" = "decimal(18,2)" under [feeds.sales.columns].""" in warning
    last = stepped.ledger.history("sales/day=2/a.json").entries[-1]
    assert (last.rescued_paths, last.new_columns) == ({'"unit price"': 2}, ("to", "to.city"))

    declaration = warning.partition("Declare ")[2].partition(" under")[0]
    columns = feed_columns(stepped.ledger.state, stepped.stage.feeds["sales"])
    assert [(each.name, each.key, each.version) for each in columns if each.version == 2] == [
        ("to", "to", 2),
        ("to.city", "to.city", 2),
    ]
    assert columns[0].added_at < columns[-1].added_at

    stepped.change(FEED + f'engine = "spark"\n[feeds.sales.columns]\n{declaration}')
    stepped.land("sales/day=3/a.json", page(5.25))
    stepped.drain()

    assert stepped.query("SELECT sum(unit_price), count(_rescued) FROM sales") == [(Decimal(29), 0)]
