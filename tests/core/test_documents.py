import json
from pathlib import Path

import pytest

from etl_core.errors import FormatError
from etl_core.state.documents import decode
from etl_core.state.queue import Ticket

DOCUMENTS = json.loads(Path(__file__).with_name("format_1.json").read_text())
TICKET = json.dumps(next(document for name, document in DOCUMENTS.items() if name.startswith("queue/")))


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ('"bigquery"', '"tape"', "destination is 'tape'"),
        ('"bigquery"', "null", "destination is None"),
        ('"epoch": 0', '"epoch": "0"', "epoch has the wrong type"),
        ('"epoch": 0', '"epoch": false', "epoch has the wrong type"),
        ('"files_per_batch": null', '"files_per_batch": 1.5', "files_per_batch has the wrong type"),
        ("+00:00", "", "landed_at has the wrong type"),
        ('"size"', '"length"', "size"),
        (TICKET, "[]", "damaged"),
        (TICKET, "[" * 100_000, "damaged"),
    ],
    ids=range(9),
)
def test_a_value_that_does_not_fit_its_type_is_refused(good, bad, message):
    with pytest.raises(FormatError, match=f"queue/a .*{message}"):
        decode(Ticket, TICKET.replace(good, bad), "queue/a")
