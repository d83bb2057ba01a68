from datetime import timedelta
from functools import partial

import pytest

from tests.repair.stage import RepairedStage


@pytest.fixture
def open_stage(cloud, monkeypatch):
    # The local storage does not mind, and a rebuild would otherwise rest for a second at each of its steps.
    for module in ("etl_core.state.tasks", "etl_trigger.scheduler.batch_runner", "etl_trigger.scheduler.outcomes"):
        monkeypatch.setattr(f"{module}.WRITE_INTERVAL", timedelta(0))
    return partial(RepairedStage, cloud)
