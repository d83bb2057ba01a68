"""A stage with a file in every state that the console shows, and markup wherever a producer can put it."""

from contextlib import contextmanager

from etl_cli.targets.local import LocalTarget
from etl_cli.targets.saved_settings import SavedSettings, save_settings
from tests.express.service import express_for
from tests.stages import Stepped, json_lines

MARKUP = "<img src=x onerror=alert(1)>\"'&amp;#%<b>"
ODD_NAME = f"orders/{MARKUP} $(id).json"
LONG_NAMES = [f"orders/{'a-long-folder-name/' * 4}{'x' * 60}{digit}{'y' * 60}.json" for digit in "12"]
SECRET = "123-45-6789"

FEEDS = """
[feeds.orders]
files = "orders/**/*.json"
on_overwrite = "replace"
max_rejected_fraction = 0.5
columns.total = "decimal(12,2)"

[feeds.people]
files = "people/*.json"
max_rejected_fraction = 0.5
columns.ssn = { drop = true }

[feeds.clicks]
files = "clicks/*.json"
expect_every = "1s"
"""


def orders(count, **more):
    return json_lines(*({"id": number, "total": "9.50", **more} for number in range(count)))


UPLOADS = [
    ("orders/monday.json", orders(3)),
    ("orders/monday.json", orders(4, coupon="spring")),
    ("orders/cut.json", '[{"id": 1}, {"id":'),
    ("orders/mended.json", "not json"),
    ("orders/mended.json", orders(1)),
    (ODD_NAME, orders(5) + json_lines({"id": 5, "total": "free", MARKUP: 1}) + f"broken {MARKUP}\n"),
    *((name, orders(1)) for name in LONG_NAMES),
    ("people/staff.json", json_lines({"id": 1, "ssn": SECRET}, {"id": 2}) + f'{{"ssn": "{SECRET}" oops}}\n'),
    ("clicks/00.json", json_lines({"page": "/"})),
    ("clicks/00.json", json_lines({"page": "/"})),
    (f"exports/{MARKUP}.csv", "a,b"),
    ("orders/_SUCCESS", ""),
]


@contextmanager
def shop(cloud, uploads=UPLOADS, feeds=FEEDS):
    stepped = Stepped(cloud, feeds=feeds, lineage="managed", bigquery_interval_seconds=0)
    save_settings(cloud.folder, SavedSettings(feed_file=stepped.stage.feed_file))
    with express_for(stepped) as stepped.express:
        for name, text in uploads:
            stepped.land(name, text)
        stepped.drain()
        yield stepped


def target_of(stepped):
    return LocalTarget(stepped.stage, stepped.cloud.google, stepped.cloud.folder)
