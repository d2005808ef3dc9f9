"""`causpref export`"""

import json
from typing import Annotated, Literal

import typer

from causpref_service.cli.options import AsJson, Home
from causpref_service.cli.output import print_result
from causpref_service.cli.sources import PLACEMENTS_FILE


def export(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A new or empty folder, or its URL.")],
    format: Annotated[Literal["csv", "parquet", "jsonl"], typer.Option(help="The tables' format.")] = "csv",
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Write the database's users, items, events and placements as files that `import` reads back."""
    from causpref.locations import as_location
    from causpref_service.home import open_home
    from causpref_service.storage.placements import export_placements
    from causpref_service.storage.snapshot import take_snapshot
    from causpref_service.storage.tombstones import stored_tombstones, write_tombstones
    from causpref_training.tables import write_dataset
    from causpref_training.tables.report import counted
    from causpref_training.tables.writing import output_folder

    target = as_location(folder)
    with open_home(home, create=False) as opened, output_folder(target) as partial:
        with opened.database.reading() as connection:
            dataset = take_snapshot(connection, exporting=True).dataset
            tombstones = stored_tombstones(connection)
            placements = export_placements(connection)
        partial.mkdir()
        write_dataset(dataset, partial, format=format)
        write_tombstones(tombstones, partial)
        if placements:
            (partial / PLACEMENTS_FILE).write_text(json.dumps(placements, indent=1), encoding="utf-8")
    users = dataset.users.height
    items = dataset.items.height
    events = dataset.events.height
    counts = f"{counted(users, 'user')}, {counted(items, 'item')} and {counted(events, 'event')}"
    result = {"folder": str(target), "users": users, "items": items, "events": events}
    print_result(as_json, result, f"Wrote {counts} to {target}.")
