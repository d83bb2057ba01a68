import pytest

from etl_loader.reading.json import boundaries, walker
from tests.loader.table import EXACT, Table, Tuning

# The first record alone is read by the exact path, so that every later one is offered to Arrow.
_EAGER = Tuning(sample_bytes=1, wary_bytes=1)


@pytest.fixture
def table():
    return Table()


@pytest.fixture(params=[EXACT, _EAGER], ids=["exact", "fast"])
def either_path(request):
    return Table(request.param)


@pytest.fixture
def streaming(monkeypatch):
    """Treats small arrays and envelopes as the large ones are treated."""
    monkeypatch.setattr(walker, "CHECKED_BYTES", 100)
    monkeypatch.setattr(boundaries, "_PROOF_BYTES", 300)
