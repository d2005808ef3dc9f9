"""A version's checkpoint, with the database's catalogue and latest events laid over it."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from sqlalchemy import Connection, select

from causpref import Recommender
from causpref.checkpoint import Checkpoint
from causpref.data.cleaning import category_key
from causpref.data.columns import Column
from causpref.errors import DataError
from causpref.retrieval.catalogue import ItemChange
from causpref_service.checkpoints import read_checkpoint
from causpref_service.home import Home
from causpref_service.serving.trend import TrendMark, continued, recounted
from causpref_service.storage import items, versions
from causpref_service.storage.features import stored_alike
from causpref_service.storage.state import Counter, read_columns, read_counters
from causpref_service.storage.tables import events
from causpref_service.storage.versions import Version

NAMES_AMONG = 100_000  # events
NO_MODEL = "No model is live. Run `causpref train DATA`, or `causpref models promote VERSION`."


@dataclass(frozen=True)
class Served:
    recommender: Recommender
    version: Version
    counters: dict[Counter, int] = field(default_factory=dict)  # the state of the database that it reflects
    item_columns: tuple[Column, ...] = ()
    trend: TrendMark = field(default_factory=TrendMark)
    met_events: frozenset[str] = frozenset()  # for an older checkpoint, whose rule does not list them


def load_live(home: Home) -> Served:
    with home.database.reading() as connection:
        version = versions.live_version(connection)
    if version is None:
        raise DataError(NO_MODEL)
    return with_posted_indexed(with_trend(home, load_version(home, version)))


def load_version(home: Home, version: Version, *, indexed: bool = True) -> Served:
    """Reads only the items that have changed since the version was made, never the whole catalogue."""

    def load(folder: Path) -> Recommender:
        checkpoint = Checkpoint.load(folder)
        return Recommender(checkpoint if indexed else checkpoint.without_index(), version.name)

    recommender = read_checkpoint(home, version, load)
    with home.database.reading() as connection:
        changes = items.corrections(connection, version.id, version.revision)
        met = _names_before(connection, version) if recommender.rule.met_events is None else frozenset[str]()
        return _applied(connection, Served(recommender, version, met_events=met), changes)


def _names_before(connection: Connection, version: Version) -> frozenset[str]:
    """The `category_key`s of the names among the last events that this version was trained on."""
    among = events.c.id.between(version.last_event - NAMES_AMONG, version.last_event)
    names = connection.scalars(select(events.c.event).where(among, events.c.event.is_not(None)).distinct())
    return frozenset(map(category_key, names))


def with_posted_indexed(served: Served) -> Served:
    """If enough items have been posted for that to pay."""
    recommender = served.recommender
    return (
        replace(served, recommender=recommender.with_posted_indexed())
        if recommender.needs_indexing
        else served
    )


def with_trend(home: Home, served: Served, most_events: int | None = None) -> Served:
    """With the live terms counted afresh, from all the events or from the newest `most_events`."""
    recommender, mark = recounted(home.database, served.recommender, most_events)
    return replace(served, recommender=recommender, trend=mark)


def with_new_events(home: Home, served: Served, most_events: int) -> Served:
    recommender, mark = continued(home.database, served.recommender, served.trend, most_events)
    return replace(served, recommender=recommender, trend=mark)


def caught_up(connection: Connection, served: Served) -> Served:
    if read_counters(connection) == served.counters:
        return served
    return _applied(connection, served, items.changes_since(connection, served.counters["data"]))


def _applied(connection: Connection, served: Served, changes: items.Changes) -> Served:
    recommender = served.recommender
    columns = read_columns(connection, "item")
    if changes or columns != served.item_columns:
        recommender = with_changes(recommender, changes, columns)
    stored = (*read_columns(connection, "user"), *read_columns(connection, "context"))
    recommender = recommender.accepting({c.name for c in stored} | versions.known_user_features(connection))
    return replace(served, recommender=recommender, counters=read_counters(connection), item_columns=columns)


def with_changes(
    recommender: Recommender, changes: items.Changes, columns: tuple[Column, ...]
) -> Recommender:
    """A column that the database holds as another type than this version's is missing to this version."""
    trained = {column.name: column for column in recommender.item_columns if column.role != "ignore"}
    unfit = {column.name for column in columns if not stored_alike(trained.get(column.name, column), column)}
    if unfit:
        changes = {
            item_id: values and {name: value for name, value in values.items() if name not in unfit}
            for item_id, values in changes.items()
        }
    fitting = [column for column in columns if column.name not in unfit]
    return recommender.with_items([ItemChange(*change) for change in changes.items()], columns=fitting)
