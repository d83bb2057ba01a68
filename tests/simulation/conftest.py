from functools import lru_cache

import pytest

from etl_core.state.documents import decode


@pytest.fixture(autouse=True)
def _decode_each_document_once(monkeypatch):
    """Every sweep reads the same documents again, which would take a third of the time."""
    cached = lru_cache(4096)(decode)
    for module in "activity", "journal", "ledger", "plans", "queue", "tasks":
        monkeypatch.setattr(f"etl_core.state.{module}.decode", cached)
