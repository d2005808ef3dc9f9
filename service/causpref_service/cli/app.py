"""The table of commands."""

from typing import Annotated

import typer

from causpref_service.cli import models
from causpref_service.cli.demo import demo
from causpref_service.cli.evaluate import evaluate
from causpref_service.cli.export import export
from causpref_service.cli.graph import graph
from causpref_service.cli.import_ import import_
from causpref_service.cli.inspect import inspect
from causpref_service.cli.migrate import migrate
from causpref_service.cli.recommend import recommend
from causpref_service.cli.serve import serve
from causpref_service.cli.train import train
from causpref_service.cli.worker import worker

COMMANDS = (demo, inspect, import_, export, train, evaluate, graph, serve, recommend, worker, migrate)


def create_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(causpref)
    for command in COMMANDS:
        app.command(command.__name__.rstrip("_"))(command)
    registry = typer.Typer(no_args_is_help=True, help="List, add, export, promote and roll back versions.")
    for subcommand in models.COMMANDS:
        registry.command(subcommand.__name__.rstrip("_"))(subcommand)
    app.add_typer(registry, name="models")
    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("causpref"))
        raise typer.Exit


def causpref(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Recommendations for users never seen before, each with its causal parents."""
