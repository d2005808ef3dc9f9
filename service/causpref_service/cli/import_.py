"""`causpref import`"""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from causpref_service.cli.options import AsJson, Home
from causpref_service.cli.output import messages, print_result
from causpref_service.cli.sources import DataFolder, InteractionsFile, ItemsFile, UsersFile, sources

if TYPE_CHECKING:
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

    reading = read_for_import(home, tables, environment)
    messages().print(reading.report.summary())
    return reading, store_reading(home, reading, replace_items=replace_items)


def describe(imported: "Imported") -> str:
    return imported.describe()
