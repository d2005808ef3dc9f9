"""`causpref import`"""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from causpref.errors import DataError
from causpref_service.cli.options import AsJson, Home
from causpref_service.cli.output import messages, print_result, tell
from causpref_service.cli.sources import (
    PLACEMENTS_FILE,
    DataFolder,
    InteractionsFile,
    ItemsFile,
    UsersFile,
    sources,
)

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from causpref_service.home import Home as OpenHome
    from causpref_service.storage.importing import Imported
    from causpref_training.tables import Reading, Sources

Replace = Annotated[
    Literal["items"] | None,
    typer.Option("--replace", help="Hide the items that are absent from the items file."),
]


def import_(
    data: DataFolder = None,
    users: UsersFile = None,
    items: ItemsFile = None,
    interactions: InteractionsFile = None,
    replace: Replace = None,
    home: Home = None,
    as_json: AsJson = False,
) -> None:
    """Add files to the database, all or nothing. Importing the same files twice changes nothing."""
    from causpref_service.home import open_home

    with open_home(home) as opened:
        reading, imported = import_files(
            opened, sources(data, users, items, interactions), replace_items=bool(replace)
        )
    print_result(as_json, asdict(imported) | {"reading": reading.report.to_dict()}, describe(imported))


def import_files(
    home: "OpenHome", tables: "Sources", *, replace_items: bool = False, environment: str | None = None
) -> tuple["Reading", "Imported"]:
    from causpref_service.ingestion import read_for_import, store_reading
    from causpref_service.storage.placements import import_placements

    reading = read_for_import(home, tables, environment)
    messages().print(reading.report.summary())
    placements = _exported_placements(reading)
    kept: list[str] = []

    def add_placements(connection: "Connection") -> None:
        if placements:
            kept.extend(import_placements(connection, placements))

    imported = store_reading(home, reading, replace_items=replace_items, also=add_placements)
    if kept:
        tell(
            f"These placements are stored with other settings, which stay: {', '.join(kept)}. "
            "`causpref placements put` replaces one."
        )
    return reading, imported


def _exported_placements(reading: "Reading") -> dict[str, Any]:
    if not reading.is_export or reading.folder is None or not (reading.folder / PLACEMENTS_FILE).is_file():
        return {}
    from causpref_service.api.placement_bodies import checked_placements

    path = reading.folder / PLACEMENTS_FILE
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        raise DataError(f"{path} is not valid JSON. Export again, or remove the file.") from None
    return checked_placements(document)


def describe(imported: "Imported") -> str:
    return imported.describe()
