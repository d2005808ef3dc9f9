"""The argument and options that name a user's tables."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from causpref_training.tables import Sources

PLACEMENTS_FILE = "placements.json"  # beside an export's tables

DataFolder = Annotated[
    str | None,
    typer.Argument(
        metavar="DATA",
        help="A folder or URL with the tables, or a .toml file that names them.",
        show_default=False,
    ),
]
UsersFile = Annotated[
    str | None,
    typer.Option("--users", metavar="FILE", help="The users table: a file, a folder of parts or a URL."),
]
ItemsFile = Annotated[
    str | None,
    typer.Option("--items", metavar="FILE", help="The items table: a file, a folder of parts or a URL."),
]
InteractionsFile = Annotated[
    str | None,
    typer.Option(
        "--interactions", metavar="FILE", help="The interactions table: a file, a folder of parts or a URL."
    ),
]


def sources(data: str | None, users: str | None, items: str | None, interactions: str | None) -> "Sources":
    from causpref_training.tables import Sources

    return Sources(folder=data, users=users, items=items, interactions=interactions)
