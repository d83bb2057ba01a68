"""`lakedrop inspect`."""

import secrets
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Annotated, Any

import typer
from rich.text import Text

from etl_cli.options import AsJson, Dir, SetsOnce, Source, StageName, UsageError, choose_stage, find_feed
from etl_cli.output.terminal import console, plain, print_json, say, table
from etl_cli.release.bundle import zipped
from etl_cli.release.outdated_tables import changed_rules
from etl_cli.release.transform_files import arrow_libraries, transform_files
from etl_cli.targets.chosen_stage import open_target
from etl_cli.targets.saved_settings import chosen_settings, stage_exists
from etl_core.config.feed import DEFAULT_FEED, Feed
from etl_core.config.stage import PACKAGE, Stage
from etl_core.model.loads import Failed, Load, SourceFile, StagedObject
from etl_core.model.routing import route
from etl_core.state.bucket import Bucket
from etl_loader.errors import BadFileError
from etl_loader.reading.source import Source as FileSource
from etl_loader.schema.columns import Columns, Schema, descendants, dotted_name
from etl_loader.schema.declarations import feed_declarations
from etl_loader.schema.paths import spell
from etl_loader.schema.store import SchemaStore
from etl_loader.staging.driver import Reading
from etl_loader.staging.engine import InProcessEngine, Transform
from etl_loader.staging.file_reading import Outdated, failed
from etl_loader.staging.tasks import Outcome, ReadOptions, Task
from etl_loader.staging.transforms.kept_parts import KeptParts

_READING_SETTINGS = ("records_path", "encoding")
_SHOWN = 10


def inspect(
    files: Annotated[
        list[Path],
        typer.Argument(exists=True, dir_okay=False, metavar="FILE...", help="One file, or several with --suggest."),
    ],
    suggest: Annotated[
        bool, typer.Option("--suggest", help="Suggest a feed for lakedrop.toml, from one file or several.")
    ] = False,
    feed_name: Annotated[
        str | None,
        typer.Option(
            "--feed",
            help="Read it by this feed's rules.",
            metavar="NAME",
            show_default="the feed that matches its path",
        ),
    ] = None,
    sets: SetsOnce = None,
    source: Source = None,
    folder: Dir = None,
    stage: StageName = None,
    as_json: AsJson = False,
) -> None:
    """Show how a file would load into the current table. Writes nothing and starts no Spark."""
    from etl_local.stage.deployment import local_stage

    file, choice = files[0], choose_stage(folder, stage, sets, source)
    if len(files) > 1 and not suggest:
        raise UsageError("inspect reads one file at a time. Only --suggest takes several.")
    saved = chosen_settings(choice, loading=False)
    if suggest:
        # Of a stage's settings, only those on this command line are meant for the samples.
        settings = {name: getattr(saved.settings, name) for name in _READING_SETTINGS if name in choice.changes}
        known = next((feed for feed in saved.feed_file.feeds if feed.name == feed_name), Feed())
        _print_suggestion(files, feed_name, replace(known, **settings), as_json=as_json)
        return
    with ExitStack() as stack:
        if choice.deployed or stage_exists(choice.folder):
            target = stack.enter_context(open_target(choice, "read"))
            declared, state = target.stage, target.ledger.state
        else:
            declared, state = local_stage("unused", saved.settings, saved.feed_file), None
        if feed_name:
            feed = find_feed(declared.feeds, feed_name)
        else:
            feed = _likely_feed(declared, file) if choice.project else declared.default_feed
        if feed.schema_file and not feed.is_default:
            feed = replace(feed, schema_file=str(saved.project.folder / feed.schema_file))
        code = Path(saved.source) if feed.is_default else saved.project.folder
        would_load = inspect_file(file, feed, state, _arrow_package(feed, code, stack), as_json=as_json)
    if not would_load:
        raise typer.Exit(1)


def _print_suggestion(files: list[Path], feed_name: str | None, given: Feed, *, as_json: bool) -> None:
    from etl_cli.scaffold.feed_suggestions import feed_table, likely_names, suggest_feed

    if pipe := next((file for file in files if not file.is_file()), None):
        raise UsageError(f"{pipe} is a pipe or a device. Save its text to a file first.")
    likely_name, samples = likely_names(files)
    suggestion = suggest_feed(feed_name or likely_name, samples, given)
    if as_json:
        print_json(asdict(suggestion) | {"toml": feed_table(suggestion)})
    else:
        print(feed_table(suggestion), end="")
    if suggestion.errors:
        raise typer.Exit(1)


def _likely_feed(stage: Stage, file: Path) -> Feed:
    """The feed that would take the file, if one of the folders above it stood for the bucket."""
    parts = file.absolute().parts[1:]
    takers = (route(stage, "/".join(parts[start:])) for start in range(len(parts)))
    return next((taker for taker in takers if isinstance(taker, Feed)), stage.default_feed)


@dataclass(frozen=True)
class _DryRun:
    """Storage and a schema store that only read."""

    path: Path
    schema: Schema

    def read(self, file: SourceFile, start: int, end: int) -> bytes:
        return FileSource.of_file(self.path).read(start, end)

    def write(self, name: str, content: IO[bytes], size: int) -> StagedObject:
        return StagedObject(name, 0)

    def latest(self) -> Schema:
        return self.schema

    def save_successor(self, grown: Schema) -> bool:
        return True


@dataclass(frozen=True)
class _ArrowEngine(InProcessEngine):
    """The engine of a dry run that has an Arrow transform to run."""

    storage: KeptParts
    package: str

    def run(self, tasks: list[Task]) -> list[Outcome]:
        # With no run id, a task would not write the rows that the transform is to be given.
        return super().run([replace(task, options=replace(task.options, run_id="inspect")) for task in tasks])

    def load_transform(self, name: str, options: ReadOptions, *, takes_arrow: bool = True) -> Transform:
        from etl_loader.staging.transforms.arrow import ArrowFunction, ArrowTransformer  # It imports Arrow.

        return ArrowTransformer(ArrowFunction(name, options, self.storage, self.storage.fetch, self.package))


def _arrow_package(feed: Feed, source: Path, stack: ExitStack) -> str:
    """The path of a zip with what would ship of the feed's transform. Empty unless that takes an Arrow table."""
    if not feed.transform or arrow_libraries(feed.transform, source) is None:
        return ""
    package = Path(stack.enter_context(TemporaryDirectory()), PACKAGE)
    package.write_bytes(zipped(transform_files(feed.transform, source)))
    return str(package)


def inspect_file(path: Path, feed: Feed, state: Bucket | None, package: str = "", *, as_json: bool) -> bool:
    """Prints what loading the file would do to the table as it is now. False when the file would fail.

    `package` is the path of a zip with the feed's transform, if that is to be run.
    """
    changes = changed_rules(state, feed, lambda _: _schema_text(feed.schema_file)) if state else []
    schema = SchemaStore.of_live_table(state, feed).latest() if state and not changes else Schema()
    report = _report(path, feed, schema, package)
    if changes:
        report["notes"] = [f"The table would be rebuilt first, because {'; '.join(changes)}.", *report["notes"]]
    if as_json:
        print_json(report)
    else:
        _show(report)
    return report["error"] is None


def _report(path: Path, feed: Feed, schema: Schema, package: str) -> dict[str, Any]:
    load = Load(SourceFile("", str(path), 0, path.stat().st_size, datetime.now(UTC)), "parquet")
    report: dict[str, Any] = {"name": str(path), "feed": feed.name, "layout": None, "encoding": None, "gzip": False}
    report |= {"compression": None, "records": 0, "rows": 0, "rejected": 0, "rescued": 0}
    report |= {"columns": [], "rejects": [], "rescued_paths": {}, "notes": [], "error": None}
    if not path.is_file():
        # A pipe has no size, so it would pass for an empty file.
        return report | {"error": failed(load, "This is a pipe or a device. Save its text to a file first.").error}
    try:
        # No hash is shown or stored, so any key will do, and the user needs no access to the stage's.
        options = ReadOptions(
            feed, feed_declarations(feed, _schema_text(feed.schema_file)), hash_key=secrets.token_bytes()
        )
    except BadFileError as error:
        return report | {"error": failed(load, error.reason).error}
    dry_run = _DryRun(path, schema)
    engine = _ArrowEngine(KeptParts(dry_run), package) if package else InProcessEngine(dry_run)
    transform = engine.load_transform(feed.transform, options) if package and feed.transform else None
    reading = Reading([load], options, dry_run, engine, transform)
    reading.read()
    reading.conform()
    reading.transform()
    file, result = reading.files[0], reading.results()[load.id]
    if isinstance(result, Outdated) and schema.output:
        anew = _report(path, feed, Schema(), package)
        return anew | {"notes": [f"The table would be rebuilt first. {file.error}", *anew["notes"]]}
    first = file.outcomes[0]
    report |= {
        "layout": first.findings.layout,
        "encoding": first.findings.encoding,
        "gzip": first.findings.compression == "gzip",
        "compression": first.findings.compression,
    }
    report |= asdict(result.counts) | {"rejects": file.first_rejects[:_SHOWN]}
    if isinstance(result, Failed):
        return report | {"error": result.error}
    notes = [*result.notes]
    if package:
        notes.append(f"These are the rows and the columns that the transform {feed.transform} returns.")
    elif feed.transform:
        notes.append(f"The transform {feed.transform} was not run. These are the columns that it is given.")
    columns = _columns(reading, options, attrgetter("output") if package else options.written)
    return report | {"columns": columns, "rescued_paths": dict(file.rescued_paths), "notes": notes}


def _schema_text(schema_file: str | None) -> str | None:
    if not schema_file:
        return None
    try:
        return Path(schema_file).read_text(encoding="utf-8")
    except (OSError, UnicodeDecodeError) as error:
        raise BadFileError(f"The schema_file {schema_file} cannot be read: {error}") from None


def _columns(reading: Reading, options: ReadOptions, shown: Callable[[Schema], Columns]) -> list[dict[str, Any]]:
    existing = {dotted_name(chain) for chain in descendants(shown(reading.before))}
    return [
        {
            "name": dotted_name(chain),
            "type": chain[-1].type + "[]" * chain[-1].repeated,
            "key": spell(tuple(column.key for column in chain)),
            "renamed": chain[-1].key != chain[-1].name,
            "new": dotted_name(chain) not in existing,
        }
        for chain in descendants(shown(reading.schema))
        # A transform is given the abandoned columns too.
        if options.feed.transform or not any(column.retired for column in chain)
    ]


def _show(report: dict[str, Any]) -> None:
    say(report["name"] + f" (feed {report['feed']})" * (report["feed"] != DEFAULT_FEED), "bold")
    if report["layout"]:
        encoding = ", ".join(filter(None, (report["encoding"], report["compression"])))
        say(f"Layout: {report['layout']}. Encoding: {encoding}.")
    say("Records: {records:,}. Rows: {rows:,}. Rejected: {rejected:,}. Rescued values: {rescued:,}.".format(**report))
    if report["columns"]:
        console().print(table(("Column", "Type", "Renamed from", "New"), map(_row, report["columns"])))
    for reason in report["rejects"]:
        say(f"Reject: {reason}", "yellow")
    for note in report["notes"]:
        say(note)
    if report["error"]:
        say(f"Would fail. {report['error']}", "red")
    else:
        say("Would load.", "green")


def _row(column: dict[str, Any]) -> list[Text]:
    cells = column["name"], column["type"], column["key"] if column["renamed"] else "", "yes" if column["new"] else ""
    return [plain(cell) for cell in cells]
