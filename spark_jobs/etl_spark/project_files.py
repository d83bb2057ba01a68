"""The user's modules and data files, as the job's zip carries them.

Code that opens a file beside its `__file__` cannot run from a zip. So the zip has the user's files in a folder of their
own, and under each top-level module's name a stand-in that unpacks them: on the driver and on every executor alike.
"""

import atexit
import importlib
import shutil
import sys
import tempfile
import zipfile
from functools import cache
from pathlib import Path

from etl_loader.staging.transforms.errors import FOLDER

IMPORTER = f"from {__name__} import import_unpacked\n\nimport_unpacked(__name__, __file__)\n"


def import_unpacked(module: str, stand_in: str) -> None:
    """Replaces the stand-in, in `sys.modules`, with the user's real module from the unpacked folder."""
    folder = _unpacked(Path(stand_in).parent)
    # Each time, since Spark may have put the zip in front again.
    sys.path.insert(0, folder)
    del sys.modules[module]
    importlib.import_module(module)


@cache
def _unpacked(archive_path: Path) -> str:
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with zipfile.ZipFile(archive_path) as archive:
        archive.extractall(folder, [name for name in archive.namelist() if name.startswith(FOLDER)])
    return str(Path(folder, FOLDER))
