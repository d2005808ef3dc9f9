"""Read a user's tables and store them. `causpref import`, `train` and a job's refresh all run this."""

from collections.abc import Callable

from sqlalchemy import Connection

from causpref_service.home import Home
from causpref_service.storage.histories import summarise_long_histories
from causpref_service.storage.importing import Imported, import_data
from causpref_service.storage.incoming import Incoming, check_ids
from causpref_service.storage.state import read_columns, read_counters
from causpref_service.storage.tombstones import read_tombstones
from causpref_training.tables import Reading, Sources, read_dataset


def read_for_import(home: Home, tables: Sources, environment: str | None = None) -> Reading:
    """Every source is read to its end here, so one that fails halfway has changed nothing."""
    with home.database.reading() as connection:
        user_columns = read_columns(connection, "user")
        item_columns = read_columns(connection, "item")
        context_columns = read_columns(connection, "context")
        has_data = read_counters(connection)["data"] > 0
    if any(column.name == environment for column in user_columns):
        environment = None  # it keeps its stored type; training reads it as a category
    return read_dataset(
        tables,
        user_columns=user_columns,
        item_columns=item_columns,
        context_columns=context_columns,
        environment=environment,
        partial=has_data,
    )


def store_reading(
    home: Home,
    reading: Reading,
    *,
    replace_items: bool = False,
    keep_posted: bool = False,
    also: Callable[[Connection], None] | None = None,
) -> Imported:
    """In one transaction, which `also` joins."""
    check_ids(reading.dataset, home.settings.max_value_bytes)
    tombstones = read_tombstones(reading.folder)
    tombstones.items |= {item_id: "hidden" for item_id, is_hidden in reading.hidden.items() if is_hidden}
    shown = [item_id for item_id, is_hidden in reading.hidden.items() if not is_hidden]
    incoming = Incoming(reading.dataset, reading.listed_users, reading.listed_items, tombstones, shown)
    with home.database.writing(patient=True) as connection:
        imported = import_data(connection, incoming, replace_items=replace_items, keep_posted=keep_posted)
        if also is not None:
            also(connection)
    home.redis.announce_change()
    if tombstones.erasures:
        home.database.scrub()
    summarise_long_histories(home.database, reading.dataset.events["user_id"].unique().to_list())
    return imported
