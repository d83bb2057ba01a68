from functools import partial

import pytest

from tests.repair.conftest import open_stage as open_repaired_stage  # noqa: F401
from tests.resent.uploads import Resends


@pytest.fixture
def open_stage(cloud, open_repaired_stage):  # noqa: F811
    return partial(Resends, cloud)
