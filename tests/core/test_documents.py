import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from etl_core.errors import FormatError
from etl_core.state.documents import decode, encode
from etl_core.state.old_formats import CONVERSIONS
from etl_core.state.queue import Ticket

DOCUMENTS = json.loads(Path(__file__).with_name("format_1.json").read_text())
TICKET = json.dumps(next(document for name, document in DOCUMENTS.items() if name.startswith("queue/")))


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ('"bigquery"', '"tape"', "destination is 'tape'"),
        ('"bigquery"', "null", "destination is None"),
        ('"epoch": 0', '"epoch": "0"', "load.epoch is '0': Input should be a valid integer"),
        ('"epoch": 0', '"epoch": false', "epoch is False"),
        ('"files_per_batch": null', '"files_per_batch": 1.5', "files_per_batch is 1.5"),
        ("+00:00", "", "landed_at is .* timezone"),
        ('"size"', '"length"', "load.file.size: Field required"),
        (TICKET, "[]", "damaged"),
        (TICKET, "[" * 100_000, "damaged"),
    ],
    ids=range(9),
)
def test_a_value_that_does_not_fit_its_type_is_refused(good, bad, message):
    with pytest.raises(FormatError, match=f"queue/a .*{message}"):
        decode(Ticket, TICKET.replace(good, bad), "queue/a")


@dataclass(frozen=True)
class Part:
    name: str
    counts: dict[str, int]
    parts: tuple["Part", ...] = ()


@pytest.mark.parametrize("text", ["", "Åse", "\ud800", "\0", '"'])
def test_any_text_comes_back_as_it_was(text):
    part = Part(text, {text: 2**70}, (Part(text, {}),))
    assert decode(Part, encode(part), "it") == part


def test_an_old_document_is_converted_at_every_depth(monkeypatch):
    monkeypatch.setitem(CONVERSIONS, "Part", lambda old: old | {"name": old["title"], "counts": {}})
    old = {"format": 2, "title": "outer", "parts": [{"title": "inner"}]}
    assert decode(Part, json.dumps(old), "it") == Part("outer", {}, (Part("inner", {}),))
