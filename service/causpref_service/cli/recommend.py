"""`causpref recommend`"""

from pathlib import Path
from typing import Annotated

import typer

from causpref_service.cli.options import AsJson, Home
from causpref_service.cli.output import print_json, say


def recommend(
    users: Annotated[Path, typer.Argument(help="A table with user_id and any of the users' features.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="A .csv, .parquet or .jsonl file to write.")
    ],
    k: Annotated[int, typer.Option("--k", "-k", min=1, help="Items for each user.")] = 10,
    popularity: Annotated[float, typer.Option(help="The weight of items' general appeal.")] = 1.0,
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Use this checkpoint, and touch no database.")
    ] = None,
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Recommend for every user of a file, with parents. Stored users bring their features and history."""
    from causpref.errors import DataError
    from causpref_service.cli.batch import recommend_to_file
    from causpref_training.tables.report import counted

    if output.resolve() == users.resolve():
        raise DataError(f"The output would replace {users}. Name another file with -o.")
    written = recommend_to_file(users, output, k, popularity, model, home)
    if as_json:
        print_json(written)
    else:
        rows, people = counted(written["rows"], "recommendation"), counted(written["users"], "user")
        say(f"Wrote {rows} for {people} to {output}.")
