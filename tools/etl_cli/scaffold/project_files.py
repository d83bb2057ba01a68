"""The files of a user's project: the template that `init` writes, and the vendor folder that `upgrade` renews."""

import json
import os
import shutil
from importlib.metadata import distribution
from pathlib import Path

from etl_cli.release.package_files import locate, read_files, read_folder, write_files
from etl_core.config.feed import FEED_FILE

VENDOR = "vendor/lakedrop"
PIN = "requirements.txt"
SAMPLES = "samples"
_STAGES = ("dev", "staging", "prod")


def vendor_files() -> dict[str, bytes]:
    """The files of vendor/lakedrop (Terraform modules, make targets, pinned version), by their paths in it."""
    heading = "# `lakedrop upgrade` replaces this whole folder, so do not edit it."
    return _terraform() | {
        PIN: f"{heading}\n--constraint constraints.txt\n{installed_requirement()}\n".encode(),
        "constraints.txt": locate("requirements/dev.txt").read_bytes(),
    }


def replace_vendor(project: Path) -> list[str]:
    """Rewrites the project's vendor/lakedrop, and returns the files that were added, changed or removed."""
    folder = project / VENDOR
    old, new = dict(read_folder(folder)), vendor_files()
    # A module that is left behind would still be applied.
    shutil.rmtree(folder)
    write_files(new, folder)
    return [f"{VENDOR}/{name}" for name in sorted(old | new) if old.get(name) != new.get(name)]


def vendor_differs(project: Path) -> bool:
    """Whether the project has Terraform modules, and they are not this Lakedrop's."""
    held = dict(read_folder(project / VENDOR))
    # By lines, since git may check them out with other line endings.
    return bool(held) and any(
        held.get(name, b"").splitlines() != data.splitlines() for name, data in _terraform().items()
    )


def installed_requirement() -> str:
    """What installs this same Lakedrop again. Installers record where they got it, as PEP 610 describes."""
    installed = distribution("lakedrop")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if repository := origin.get("vcs_info"):
        return f"lakedrop @ {repository['vcs']}+{origin['url']}@{repository['commit_id']}"
    return f"lakedrop @ {origin['url']}" if origin else f"lakedrop=={installed.version}"


def _terraform() -> dict[str, bytes]:
    modules = {
        f"modules/{name}": data for name, data in read_folder(locate("terraform/modules")) if "/tests/" not in name
    }
    return modules | {"targets.mk": locate("terraform/targets.mk").read_bytes()}


def write_project(folder: Path, feeds: str | None) -> tuple[list[str], list[str]]:
    """Writes the template, with `feeds` as its lakedrop.toml if given. Returns the files written, and those kept."""
    files = dict(read_folder(locate("template"))) | read_files(".github/workflows/deploy.yml") | _stage_files()
    if feeds is not None:
        files[FEED_FILE] = feeds.encode()
    if feeds is not None or (folder / FEED_FILE).exists():
        files = {name: data for name, data in files.items() if not name.startswith(f"{SAMPLES}/")}
    # The vendored folder counts as one file, so that it never mixes two releases.
    names = sorted([*files, VENDOR])
    kept = [name for name in names if os.path.lexists(folder / name)]
    write_files({name: data for name, data in files.items() if name not in kept}, folder)
    if VENDOR not in kept:
        write_files(vendor_files(), folder / VENDOR)
    return [name for name in names if name not in kept], kept


def _stage_files() -> dict[str, bytes]:
    paths = (f"terraform/stages/{stage}/stage.tf" for stage in _STAGES)
    return {path: _for_new_project(locate(path).read_text()).encode() for path in paths}


def _for_new_project(stage_file: str) -> str:
    # The module's default stays curated, since another zone would move an existing stage's tables.
    zone = '  # In a curated zone, Dataplex raises an action for each new column.\n  parquet_zone = "raw"\n\n'
    vendored = stage_file.replace("../../modules/", f"../../../{VENDOR}/modules/")
    return vendored.replace("  operators ", f"{zone}  operators ", 1)
