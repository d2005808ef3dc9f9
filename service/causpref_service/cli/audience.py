"""`causpref audience`"""

from typing import Annotated

import typer

from causpref_service.cli.options import AsJson, Home
from causpref_service.cli.output import print_result
from causpref_service.cli.recommend import Moment, Output, parsed_time

MOST_USERS = 10_000_000


def audience(
    item_ids: Annotated[list[str], typer.Argument(metavar="ITEM_ID...", help="Up to 100 items.")],
    output: Output,
    k: Annotated[
        int, typer.Option("--k", "-k", min=1, max=MOST_USERS, help="The most users to list.")
    ] = 1000,
    exclude_seen: Annotated[
        bool | None,
        typer.Option(
            "--exclude-seen/--include-seen",
            help="Whether to leave out those who have seen the item. Default: the setting exclude_seen.",
            show_default=False,
        ),
    ] = None,
    timestamp: Moment = None,
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """List the stored users whom some items suit most beyond the usual, with parents."""
    from causpref_service.cli.batch import audience_to_file
    from causpref_training.tables.report import counted

    # What was only shown to a user is no reason not to tell them of it.
    request = {"exclude_seen": exclude_seen, "timestamp": parsed_time(timestamp), "fatigue": True}
    written = audience_to_file(item_ids, output, k, request, home)
    stored = counted(written["stored_users"], "stored user")
    text = f"Wrote {written['users']:,} of {stored} to {written['output']}."
    if written["users"] < min(k, written["stored_users"]):
        text += " The others have seen the items, or are no likelier than usual to choose them."
    print_result(as_json, written, text)
