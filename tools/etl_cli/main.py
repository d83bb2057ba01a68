"""The `lakedrop` command. Each subcommand imports its heavy libraries only when it runs."""

import os
import signal
import sys
from collections.abc import Callable
from importlib.metadata import version
from io import TextIOWrapper
from typing import Annotated

import typer

from etl_cli.commands import lineage
from etl_cli.commands.console import console
from etl_cli.commands.deploy import deploy, doctor
from etl_cli.commands.dev import dev
from etl_cli.commands.feeds import feeds
from etl_cli.commands.init import init, upgrade
from etl_cli.commands.inspect import inspect
from etl_cli.commands.query import query
from etl_cli.commands.repair.cancel import cancel
from etl_cli.commands.repair.compact import compact
from etl_cli.commands.repair.drop import drop
from etl_cli.commands.repair.erase import erase
from etl_cli.commands.repair.rebuild import rebuild
from etl_cli.commands.repair.refresh import refresh
from etl_cli.commands.repair.unload import unload
from etl_cli.commands.requeue import backfill, replay
from etl_cli.commands.run import run
from etl_cli.commands.schema import schema
from etl_cli.commands.spark_config import spark_config
from etl_cli.commands.status import status
from etl_cli.commands.verify import verify
from etl_cli.options import UsageError
from etl_cli.output.terminal import say
from etl_core.errors import LakedropError, SettingsError

# Tracebacks with local variables would print users' data.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
_COMMANDS: dict[str, list[Callable[..., None]]] = {
    "Load files": [run, dev, inspect],
    "See what happened": [status, feeds, schema, query, console],
    "Change a table": [backfill, replay, rebuild, unload, erase, refresh, compact, cancel, drop],
    "Set up and deploy": [init, upgrade, deploy, doctor, verify],
}
for heading, commands in _COMMANDS.items():
    for command in commands:
        app.command(rich_help_panel=heading)(command)
lineage.app.command()(lineage.show)
lineage.app.command()(spark_config)
app.add_typer(lineage.app, name="lineage", rich_help_panel="See what happened")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("lakedrop"))
        raise typer.Exit


_VERSION = typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)


@app.callback()
def _lakedrop(_: Annotated[bool, _VERSION] = False) -> None:
    """Drop a data file in a bucket, and its rows appear in Parquet, BigQuery or Iceberg.

    Exit status: 0 when all went well, 1 when a file or a check failed, 2 for wrong usage.
    """


def main() -> None:
    # A polite kill unwinds as Ctrl-C does, which stops the local stage in order.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Rows and names hold any character, and a terminal's encoding may not.
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # The local stage must not be called through a company's proxy.
    os.environ["no_proxy"] = f"127.0.0.1,{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')}"
    try:
        app(prog_name="lakedrop")
    except LakedropError as error:
        say(f"Error: {error}", "red", errors=True)
        sys.exit(2 if isinstance(error, UsageError | SettingsError) else 1)
