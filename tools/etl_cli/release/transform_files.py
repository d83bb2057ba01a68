"""Which of the user's files ship with a transform: the modules that it imports, and the data files that they name.

Nothing else ships, since a project's folder may also hold raw data and secrets. The code is read and never run, also to
tell whether the transform takes an Arrow table.
"""

import ast
import glob
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path, PurePosixPath

from etl_core.errors import SettingsError
from etl_loader.staging.transforms.errors import FOLDER
from etl_spark.project_files import IMPORTER

_OWN_PACKAGES = ("etl_core", "etl_loader", "etl_spark")
_ON_EXPRESS_LANE = {"pyarrow", "numpy", *sys.stdlib_module_names}
_ARROW_TABLE = ("pyarrow.Table", "pyarrow.lib.Table")
_LARGEST_DATA_FILE = 50 * 2**20
_LONGEST_PATH = 200


def transform_files(transform: str, source: Path, origin: str = "Setting") -> dict[str, bytes]:
    """Entries for the job's zip. The transform's module is looked for in `source`, then among installed ones.

    `origin` says where the transform was named, at the start of an error.
    """
    root, imported = _modules(transform, source, origin)
    tops = {file.relative_to(root).parts[0] for file in imported}
    code = {file for name in tops for file in (root / name, *(root / name).rglob("*.py"))}
    data = {found for file, tree in imported.items() for found in _named_files(root, file, tree)}
    shipped = [file for file in code | data if file.is_file() and not _is_hidden(file.relative_to(root))]
    importers = {f"{name.removesuffix('.py')}.py": IMPORTER.encode() for name in tops}
    # Python prefers the stand-in to a package that lacks this file.
    packages = {f"{FOLDER}{name}/__init__.py": b"" for name in tops if (root / name).is_dir()}
    return importers | packages | {FOLDER + file.relative_to(root).as_posix(): _read(file) for file in shipped}


def arrow_libraries(transform: str, source: Path) -> tuple[str, ...] | None:
    """The libraries that an Arrow transform needs and the express lane lacks. None if the transform is Spark's."""
    root, imported = _modules(transform, source, "Setting")
    module, _, function = transform.partition(":")
    if not _takes_arrow(root, module, function):
        return None
    needed = {name.partition(".")[0] for tree in imported.values() for name in _imports(tree, package="")}
    if any(getattr(node, "attr", "") == "to_pandas" for tree in imported.values() for node in ast.walk(tree)):
        needed.add("pandas")
    own = {file.relative_to(root).parts[0].removesuffix(".py") for file in imported}
    return tuple(sorted(needed - own - _ON_EXPRESS_LANE))


def _takes_arrow(root: Path, module: str, function: str, seen: frozenset[Path] = frozenset()) -> bool:
    """Whether the function's first parameter is annotated pyarrow.Table, under whatever name that is imported."""
    if (file := _module_file(root, module)) is None or file in seen:
        return False
    tree = _parsed(file)
    names = dict(_bindings(tree, package=module if file.stem == "__init__" else module.rpartition(".")[0]))
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name == function:
            hints = [parameter.annotation for parameter in (*node.args.posonlyargs, *node.args.args)]
            first, dot, rest = (ast.unparse(hints[0]) if hints and hints[0] else "").strip("'").partition(".")
            return names.get(first, first) + dot + rest in _ARROW_TABLE
    origin, _, name = names.get(function, "").rpartition(".")
    return bool(origin) and _takes_arrow(root, origin, name, seen | {file})


def _bindings(tree: ast.AST, package: str) -> Iterator[tuple[str, str]]:
    """Each name that an import gives, and the full name of what it stands for."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.asname or alias.name, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                parent = resolve_name("." * node.level + (node.module or ""), package)
                yield from ((alias.asname or alias.name, f"{parent}.{alias.name}") for alias in node.names)


def _modules(transform: str, source: Path, origin: str) -> tuple[Path, dict[Path, ast.AST]]:
    """The folder in which the transform's module is found, and the files there that it imports."""
    module = transform.partition(":")[0]
    if (top := module.partition(".")[0]) in _OWN_PACKAGES:
        raise SettingsError(f"{origin} transform names {top}, which is Lakedrop's own package. Rename your module.")
    root = next((folder for folder in (source, *map(Path, sys.path)) if _module_file(folder, module)), None)
    if root is None:
        wanted = source / module.replace(".", "/")
        raise SettingsError(f"{origin} transform names the module {module}, but there is no {wanted}.py.")
    # What an installed package imports is other people's libraries, which the runtime must have.
    return root, _imported(root, module, within="" if root == source else top)


def _module_file(root: Path, module: str) -> Path | None:
    path = root.joinpath(*module.split("."))
    return next((file for file in (path / "__init__.py", Path(f"{path}.py")) if file.is_file()), None)


def _imported(root: Path, module: str, within: str) -> dict[Path, ast.AST]:
    """The files of the module, of its parents and of all that they import from `root`."""
    found: dict[Path, ast.AST] = {}
    names = [module]
    while names:
        name = names.pop()
        top, parent = name.partition(".")[0], name.rpartition(".")[0]
        is_foreign = top in sys.stdlib_module_names or top in _OWN_PACKAGES or within not in ("", top)
        if not name or (is_foreign and name != module):
            continue
        names.append(parent)
        if (file := _module_file(root, name)) and file not in found:
            found[file] = _parsed(file)
            names += _imports(found[file], package=name if file.stem == "__init__" else parent)
    return found


def _parsed(file: Path) -> ast.AST:
    """A module with wrong syntax still ships, and fails the files that need it with Python's own message."""
    with suppress(SyntaxError, ValueError):
        return ast.parse(_read(file))
    return ast.Module([], [])


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    yield from (name for _, name in _bindings(tree, package))
    for node in ast.walk(tree):
        match node:
            case ast.Call(
                func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                yield name


def _named_files(root: Path, module: Path, tree: ast.AST) -> Iterator[Path]:
    """Files that a string of the module names: beside it, in a folder above it, or in a folder that a string names."""
    paths = {text for text in _strings(tree) if _is_relative_path(text)}
    above = [folder for folder in module.parents if folder.is_relative_to(root)]
    folders = list(above)
    for folder in folders:
        # importlib.resources spells a folder with dots.
        named = {folder / spelling for path in paths for spelling in (path, path.replace(".", "/").lstrip("/"))}
        folders += [found for found in named if found.is_dir() and found.resolve() not in map(Path.resolve, folders)]
    for folder in folders:
        for path in paths:
            # At the top, "*.json" would take raw data and key files along.
            if PurePosixPath(path).suffix and not (folder == root and path.startswith("*")):
                yield from folder.glob("*".join(map(glob.escape, re.split(r"\*+", path))))


def _strings(tree: ast.AST) -> Iterator[str]:
    """An f-string has `*` for each of its fields."""
    for node in ast.walk(tree):
        match node:
            case ast.Constant(value=str(text)):
                yield text
            case ast.JoinedStr(values=parts):
                yield "".join(str(part.value) if isinstance(part, ast.Constant) else "*" for part in parts)


def _is_relative_path(text: str) -> bool:
    path = PurePosixPath(text)
    is_name = text.isprintable() and len(text.encode()) <= _LONGEST_PATH and bool(path.parts)
    return is_name and not path.is_absolute() and not _is_hidden(path)


def _is_hidden(path: PurePosixPath | Path) -> bool:
    return any(part.startswith(".") or part == "__pycache__" for part in path.parts)


def _read(file: Path) -> bytes:
    try:
        if file.stat().st_size > _LARGEST_DATA_FILE:
            remedy = "Keep it in a bucket, and read it from there."
            raise SettingsError(f"The transform names {file}, which is over 50 MB and too large to ship. {remedy}")
        return file.read_bytes()
    except OSError as error:
        raise SettingsError(f"The transform needs {file}, which cannot be read: {error.strerror}.") from error
