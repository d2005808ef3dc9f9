"""`causpref recommend`"""

import json
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from causpref_service.cli.options import AsJson, Home
from causpref_service.cli.output import print_json, say

Output = Annotated[
    str,
    typer.Option("--output", "-o", metavar="FILE", help="A .csv, .parquet or .jsonl file or URL to write."),
]
Moment = Annotated[
    str | None, typer.Option(metavar="TIME", help="When it is for, in ISO 8601 or seconds. Default: now.")
]


def recommend(
    users: Annotated[
        str,
        typer.Argument(help="A table with user_id and any of the users' features: a file, folder or URL."),
    ],
    output: Output,
    k: Annotated[
        int | None, typer.Option("--k", "-k", min=1, help="Items for each user. Default: 10.")
    ] = None,
    recipe: Annotated[
        str | None, typer.Option(metavar="NAME", help="A set of defaults, such as discover or buy-again.")
    ] = None,
    placement: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Use a stored placement's settings, and count the lists under it."),
    ] = None,
    popularity: Annotated[
        float | None, typer.Option(help="From 0 for niche items to 1, the default, for the likeliest.")
    ] = None,
    timestamp: Moment = None,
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
    pin: Annotated[
        str | None, typer.Option(metavar="JSON", help="A list of items and their ranks, as in the API.")
    ] = None,
    max_per: Annotated[
        str | None, typer.Option(metavar="JSON", help='The most of one value in a list: {"cuisine": 2}.')
    ] = None,
    explore: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Of slots, given to promising items with little evidence."),
    ] = None,
    fatigue: Annotated[
        bool,
        typer.Option("--fatigue", help="Lower the items that a user was shown, instead of leaving them out."),
    ] = False,
    reasons: Annotated[
        bool, typer.Option("--reasons", help="Add a reason that a shopper could be shown.")
    ] = False,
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
    from causpref.locations import without_secrets
    from causpref_service.cli.batch import recommend_to_file
    from causpref_training.tables.report import counted

    if Path(output).resolve() == Path(users).resolve():
        raise DataError(f"The output would replace {without_secrets(users)}. Name another file with -o.")
    if model is not None and (only_seen or recipe == "buy-again"):
        option = "--only-seen" if only_seen else "--recipe buy-again"
        raise DataError(f"{option} needs the stored histories, which --model does not read. Leave one out.")
    if model is not None and placement is not None:
        raise DataError("--placement needs the database, which --model does not read. Leave one out.")
    request = {  # None leaves a field to the placement and the recipe
        "k": k,
        "recipe": recipe,
        "popularity": popularity,
        "timestamp": parsed_time(timestamp),
        "only_seen": only_seen or None,
        "near": None if near is None else {"km": near},
        "filter": _parsed("--filter", filter, '{"price": {"lte": 80}}'),
        "boost": _parsed("--boost", boost, '[{"filter": {"cuisine": {"eq": "hotpot"}}, "by": 0.5}]'),
        "pin": _parsed("--pin", pin, '[{"item_id": "r7", "rank": 1}]'),
        "max_per": _parsed("--max-per", max_per, '{"cuisine": 2}'),
        "explore": explore,
        "fatigue": fatigue or None,
        "reasons": reasons or None,
        "fields": [name.strip() for names in fields or () for name in names.split(",")] or None,
    }
    written = recommend_to_file(users, output, request, placement, model, home)
    if as_json:
        print_json(written)
    else:
        rows = counted(written["rows"], "recommendation")
        people = counted(written["users"], "user")
        say(f"Wrote {rows} for {people} to {written['output']}.")


def parsed_time(text: str | None) -> float | None:
    """The value of --timestamp, in seconds."""
    from causpref.query import checked_time

    is_number = text is not None and re.fullmatch(r"\d{9,}(\.\d*)?", text)
    return checked_time("--timestamp", float(text) if text and is_number else text)


def _parsed(flag: str, text: str | None, example: str) -> Any:
    from causpref.errors import QueryError

    try:
        return None if text is None else json.loads(text)
    except ValueError as error:
        raise QueryError(flag, f"This is not JSON ({error}). Quote it whole: '{example}'.") from None
