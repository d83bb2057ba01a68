"""`lakedrop lineage`: runs the lineage service, and shows what it has recorded."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Any

import typer

from etl_cli.options import AsJson, Dir, choose_stage
from etl_cli.output.terminal import print_json, say
from etl_cli.targets.chosen_stage import open_target
from etl_cli.targets.local_lineage import is_own_receiver, is_received_here
from etl_cli.targets.target import Target
from etl_core.config.lineage import RECEIVERS, sends_to_url
from etl_core.errors import UnavailableError
from etl_lineage import commands
from etl_lineage.commands import DEFAULT_DATABASE_URL

app = typer.Typer(help="See where data came from, and run the lineage service.", no_args_is_help=True)
_token = typer.Typer(help="Manage the service's tokens.", no_args_is_help=True)

app.add_typer(_token, name="token")

_Database = Annotated[str, typer.Option(envvar="DATABASE_URL", help="postgresql://... or sqlite:///FILE")]
_Workspace = Annotated[str | None, typer.Option(help="Only this workspace.")]


@app.command()
def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8080,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    database_url: _Database = DEFAULT_DATABASE_URL,
) -> None:
    """Start the OpenLineage receiver and its page."""
    commands.serve(database_url, host, port)


@app.command()
def sync(workspace: _Workspace = None, as_json: AsJson = False, database_url: _Database = DEFAULT_DATABASE_URL) -> None:
    """Read every connector's catalog again, import Google's lineage, and delete expired runs.

    Exits with 1 if a catalog could not be read.
    """
    commands.sync(database_url, workspace, as_json)


@_token.command()
def create(
    workspace: Annotated[str, typer.Option(help="The workspace that the token gives access to.")],
    scope: Annotated[
        str,
        typer.Option(
            metavar="read|ingest|write",
            help="`read` shows lineage, `ingest` sends events, and `write` does both and changes settings.",
        ),
    ],
    name: Annotated[str, typer.Option(help="What the token is for.")] = "",
    database_url: _Database = DEFAULT_DATABASE_URL,
) -> None:
    """Print a new token. Only its hash is kept, so it cannot be shown again."""
    commands.create_token(database_url, workspace, scope, name)


@_token.command("list")
def list_(
    workspace: _Workspace = None, as_json: AsJson = False, database_url: _Database = DEFAULT_DATABASE_URL
) -> None:
    """List tokens: id, workspace, scope, state, day of creation and name."""
    commands.list_tokens(database_url, workspace, as_json)


@_token.command()
def revoke(
    token_id: Annotated[str, typer.Argument(metavar="ID", help="As `token list` shows it.")],
    database_url: _Database = DEFAULT_DATABASE_URL,
) -> None:
    """Revoke a token by its id. It stops working at once."""
    commands.revoke_token(database_url, token_id)


if TYPE_CHECKING:
    from etl_local.stage.lineage_service import LocalLineage

_PATHS = {"google": "Google Data Lineage", "openlineage": "OpenLineage"}


def show(folder: Dir = None, as_json: AsJson = False) -> None:
    """Print which files have rows in which tables on a local stage."""
    from etl_local.stage.lineage_service import LocalLineage

    choice = choose_stage(folder)
    with (
        open_target(choice, "read") as target,
        closing(LocalLineage(choice.folder, target.google, target.stage)) as lineage,
    ):
        remarks = [*_deliver(target, lineage), *lineage.sync()]
        if not is_received_here(target.stage.settings):
            lineage.copy_runs()
        edges = list(lineage.edges())
    for remark in remarks:
        say(remark, "yellow", errors=True)
    if as_json:
        print_json({"edges": [{"input": edge["input"], "output": edge["output"]} for edge in edges]})
    else:
        _print_edges(edges)


def _deliver(target: Target, lineage: "LocalLineage") -> list[str]:
    """Sends the lineage events that wait for the next sweep. Returns the problems that it met."""
    from etl_trigger.outbox.delivery import Delivery
    from etl_trigger.outbox.senders import Sender, google_receiver

    stage, settings = replace(target.stage, release="local"), target.stage.settings
    if settings.lineage == "off":
        return ["Lineage is off, so loads made now are not shown. Turn it on with --set lineage=managed."]
    if sends_to_url(settings) and not is_own_receiver(settings):
        return ["This stage sends its lineage to lineage_url, so look there for the latest loads."]

    known = {"google": google_receiver(stage, target.google), "url": lambda: Sender(lineage.receive)}
    try:
        Delivery(stage, target.ledger, {name: known[name] for name in RECEIVERS[settings.lineage]}).run()
    except UnavailableError as error:
        return [str(error)]
    return []


def _print_edges(edges: Sequence[dict[str, Any]]) -> None:
    from etl_local.stage.lineage_service import COPIES

    if not edges:
        say("No file has rows in a table yet.")
    for output, feeding in groupby(sorted(edges, key=lambda edge: edge["output"]), lambda edge: edge["output"]):
        say(output, "bold")
        for edge in feeding:
            sent = (seen for seen in edge["evidence"] if not seen["provider_key"].startswith(COPIES))
            paths = sorted({_PATHS[seen["origin"]] for seen in sent}) or [_PATHS["google"]]
            say(f"  <- {edge['input']}  (through {' and '.join(paths)})")
