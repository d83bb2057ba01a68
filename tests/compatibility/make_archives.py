"""Has an earlier release write a local stage, and packs it into archives/ for test_old_stages.py.

.venv/bin/python -m tests.compatibility.make_archives 0.2.0
"""

import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.compatibility.old_release import OldRelease

ARCHIVES = Path(__file__).with_name("archives")


def write_stage(name, work):
    version = name.partition("-")[0]
    old, script = OldRelease(work / "source", version), (ARCHIVES / f"{name}.py.txt").read_text()
    if version == "0.1.0":
        (work / "a.json").write_text('{"id": 1, "Full Name": "Åse"}\n{"id": 2, "tags": ["x"]}\n', encoding="utf-8")
        (work / "b.json").write_text('{"id": 3, "Full Name": "Bo"}\n')
        old.lakedrop("run", "a.json", "--set", "lineage=both", "--dir", "stage", cwd=work)
        old.lakedrop("run", "b.json", "--set", "use_catalog=true", "--dir", "stage", cwd=work)
        old.lakedrop("lineage", "show", "--dir", "stage", cwd=work)
        old.python(script, cwd=work)
        old.lakedrop("backfill", "--prefix", "input/a", "--dir", "stage", cwd=work)
    else:
        shutil.copy(ARCHIVES / "lakedrop.toml", work)
        old.python(script, cwd=work)
    shutil.rmtree(work / "stage/logs", ignore_errors=True)
    return work / "stage"


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        stage = write_stage(sys.argv[1], Path(temporary))
        with tarfile.open(ARCHIVES / f"{sys.argv[1]}.tar.xz", "w:xz") as archive:
            archive.add(stage, ".", filter=without_owner)
