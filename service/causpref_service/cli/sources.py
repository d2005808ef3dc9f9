"""The argument and options that name a user's tables."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from causpref_training.tables import Sources

DataFolder = Annotated[
    Path | None,
    typer.Argument(
        metavar="DATA", help="A folder with the users, items and interactions tables.", show_default=False
    ),
]
UsersFile = Annotated[
    Path | None, typer.Option("--users", metavar="FILE", help="The users table, if it has another name.")
]
ItemsFile = Annotated[
    Path | None, typer.Option("--items", metavar="FILE", help="The items table, if it has another name.")
]
InteractionsFile = Annotated[
    Path | None,
    typer.Option("--interactions", metavar="FILE", help="The interactions table, if it has another name."),
]


def sources(
    data: Path | None, users: Path | None, items: Path | None, interactions: Path | None
) -> "Sources":
    from causpref_training.tables import Sources

    return Sources(folder=data, users=users, items=items, interactions=interactions)
