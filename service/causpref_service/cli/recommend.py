"""`causpref recommend`"""

import json
import re
from pathlib import Path
from typing import Annotated, Any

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
    timestamp: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="When the lists are for, in ISO 8601 or seconds. Default: now."),
    ] = None,
    only_seen: Annotated[
        bool, typer.Option("--only-seen", help="Rank only what each stored user has chosen before.")
    ] = False,
    near: Annotated[
        float | None, typer.Option(metavar="KM", help="Only items within this distance of each user.")
    ] = None,
    filter: Annotated[
        str | None, typer.Option(metavar="JSON", help="Only the items that pass, as in the API.")
    ] = None,
    boost: Annotated[
        str | None, typer.Option(metavar="JSON", help="A list of filters and amounts, as in the API.")
    ] = None,
    max_per: Annotated[
        str | None, typer.Option(metavar="JSON", help='The most of one value in a list: {"cuisine": 2}.')
    ] = None,
    explore: Annotated[
        float, typer.Option(metavar="SHARE", help="Of places, given to promising items with little evidence.")
    ] = 0.0,
    fields: Annotated[
        list[str] | None, typer.Option(metavar="COLUMNS", help="Item columns to add, separated by commas.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Use this checkpoint, and touch no database.")
    ] = None,
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Recommend for every user of a file, with parents. Stored users bring their features and history."""
    from causpref.errors import DataError
    from causpref.query import checked_time
    from causpref.recipes import layered
    from causpref_service.cli.batch import recommend_to_file
    from causpref_training.tables.report import counted

    if output.resolve() == users.resolve():
        raise DataError(f"The output would replace {users}. Name another file with -o.")
    if only_seen and model is not None:
        raise DataError("--only-seen needs the stored histories, which --model does not read. Leave one out.")
    moment = float(timestamp) if timestamp and re.fullmatch(r"\d{9,}(\.\d*)?", timestamp) else timestamp
    query = layered(
        {
            "k": k,
            "popularity": popularity,
            "timestamp": checked_time("--timestamp", moment),
            "only_seen": only_seen,
            "near": None if near is None else {"km": near},
            "filter": _parsed("--filter", filter, '{"price": {"lte": 80}}'),
            "boost": _parsed("--boost", boost, '[{"filter": {"cuisine": {"eq": "hotpot"}}, "by": 0.5}]'),
            "max_per": _parsed("--max-per", max_per, '{"cuisine": 2}'),
            "explore": explore,
            "fields": [name.strip() for names in fields or () for name in names.split(",")],
        }
    )
    written = recommend_to_file(users, output, query, model, home)
    if as_json:
        print_json(written)
    else:
        rows = counted(written["rows"], "recommendation")
        people = counted(written["users"], "user")
        say(f"Wrote {rows} for {people} to {output}.")


def _parsed(flag: str, text: str | None, example: str) -> Any:
    from causpref.errors import QueryError

    try:
        return None if text is None else json.loads(text)
    except ValueError as error:
        raise QueryError(flag, f"This is not JSON ({error}). Quote it whole: '{example}'.") from None
