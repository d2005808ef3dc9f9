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
    from causpref_service.storage.histories import summarise_long_histories
    from causpref_service.storage.importing import import_data
    from causpref_service.storage.incoming import Incoming, check_ids
    from causpref_service.storage.state import read_columns, read_counters
    from causpref_service.storage.tombstones import read_tombstones
    from causpref_training.tables import read_dataset

    with home.database.reading() as connection:
        user_columns = read_columns(connection, "user")
        item_columns = read_columns(connection, "item")
        context_columns = read_columns(connection, "context")
        used = read_counters(connection)["data"] > 0
    if any(column.name == environment for column in user_columns):
        environment = None  # it keeps its stored type; training reads it as a category
    reading = read_dataset(
        tables,
        user_columns=user_columns,
        item_columns=item_columns,
        context_columns=context_columns,
        environment=environment,
        partial=used,
    )
    messages().print(reading.report.summary())
    check_ids(reading.dataset, home.settings.max_value_bytes)
    tombstones = read_tombstones(tables.folder)
    tombstones.items |= {item_id: "hidden" for item_id, is_hidden in reading.hidden.items() if is_hidden}
    shown = [item_id for item_id, is_hidden in reading.hidden.items() if not is_hidden]
    incoming = Incoming(reading.dataset, reading.listed_users, reading.listed_items, tombstones, shown)
    with home.database.writing(patient=True) as connection:
        imported = import_data(connection, incoming, replace_items=replace_items)
    home.redis.announce_change()
    if incoming.tombstones.erasures:
        home.database.scrub()
    summarise_long_histories(home.database, reading.dataset.events["user_id"].unique().to_list())
    return reading, imported


def describe(imported: "Imported") -> str:
    lines = [
        f"Users: {imported.users_added:,} added, {imported.users_changed:,} changed.",
        f"Items: {imported.items_added:,} added, {imported.items_changed:,} changed, "
        f"{imported.items_hidden:,} hidden.",
        f"Events: {imported.events_added:,} added, {imported.events_known:,} stored already.",
    ]
    if imported.future_timestamps:
        lines.append(
            f"Events dated in the future, which now bear the time of this import: "
            f"{imported.future_timestamps:,}. Check the file's time zone and dates."
        )
    if imported.users_erased:
        lines.append(
            f"Left out {imported.users_erased:,} erased users and their events. POST /users brings one back."
        )
    if imported.items_deleted:
        lines.append(f"Left out {imported.items_deleted:,} deleted items. POST /items brings one back.")
    return "\n".join(lines)
