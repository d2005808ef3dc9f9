"""The table of commands."""

from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from causpref_service.cli import experiments, models, placements
from causpref_service.cli.audience import audience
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

COMMANDS = (
    demo,
    inspect,
    import_,
    export,
    train,
    evaluate,
    graph,
    serve,
    recommend,
    audience,
    worker,
    migrate,
)
GROUPS: dict[str, tuple[Sequence[Callable[..., None]], str]] = {
    "models": (models.COMMANDS, "List, add, export, upload, promote and roll back versions."),
    "placements": (placements.COMMANDS, "Store the defaults and campaigns of the places that show lists."),
    "experiments": (experiments.COMMANDS, "Try a version, a placement's settings or no lists on some users."),
}


def create_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(causpref)
    for command in COMMANDS:
        app.command(command.__name__.rstrip("_"))(command)
    for name, (subcommands, summary) in GROUPS.items():
        group = typer.Typer(no_args_is_help=True, help=summary)
        for subcommand in subcommands:
            group.command(subcommand.__name__.rstrip("_"))(subcommand)
        app.add_typer(group, name=name)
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
