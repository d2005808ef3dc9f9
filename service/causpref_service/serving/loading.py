"""A version's checkpoint, with the database's catalogue laid over it."""

from dataclasses import dataclass, replace

from sqlalchemy import Connection

from causpref import Recommender
from causpref.catalogue import ItemChange
from causpref.errors import DataError
from causpref_service.home import Home
from causpref_service.storage import items, versions
from causpref_service.storage.state import Counter, read_columns, read_counters
from causpref_service.storage.versions import Version

NO_MODEL = "No model is live. Run `causpref train DATA`, or `causpref models promote VERSION`."


@dataclass(frozen=True)
class Served:
    recommender: Recommender
    version: Version
    counters: dict[Counter, int]  # the state of the database that it reflects


def load_live(home: Home) -> Served:
    with home.database.reading() as connection:
        version = versions.live_version(connection)
    if version is None:
        raise DataError(NO_MODEL)
    return load_version(home, version)


def load_version(home: Home, version: Version) -> Served:
    """Reads only the items that have changed since the version was made, never the whole catalogue."""
    recommender = Recommender.load(home.models / version.folder, version=version.name)
    with home.database.reading() as connection:
        changes = items.corrections(connection, version.id, version.revision)
        return Served(_applied(connection, recommender, changes), version, read_counters(connection))


def caught_up(connection: Connection, served: Served) -> Served:
    counters = read_counters(connection)
    if counters == served.counters:
        return served
    changes = items.changes_since(connection, served.counters["data"])
    return replace(served, recommender=_applied(connection, served.recommender, changes), counters=counters)


def _applied(connection: Connection, recommender: Recommender, changes: items.Changes) -> Recommender:
    names = {column.name for column in read_columns(connection, "user")}
    return recommender.with_items(
        [ItemChange(item_id, values) for item_id, values in changes.items()],
        columns=read_columns(connection, "item"),
    ).accepting(names | versions.known_user_features(connection))
