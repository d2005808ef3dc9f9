"""One moment of the database, as the tables that training and export take."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
from sqlalchemy import Connection, func, select

from causpref.data.cleaning import category_key
from causpref.data.columns import Column
from causpref.data.dataset import EVENT_DTYPES, Dataset, PositiveRule
from causpref.data.event_names import default_weight
from causpref_service.storage import features
from causpref_service.storage.bulk import read_frame, write_frame
from causpref_service.storage.items import DELETED
from causpref_service.storage.ordering import in_order
from causpref_service.storage.state import advance, read_columns, read_counters, read_rule
from causpref_service.storage.tables import events, items, users
from causpref_service.storage.watermark import last_event_id


@dataclass(frozen=True)
class DataSnapshot:
    dataset: Dataset
    arrivals: pl.Series  # each event's row id: it grows as events arrive
    revision: int
    last_event: int
    withdrawn: pl.DataFrame  # item_id, withdrawn
    unlisted: pl.Series  # items that only feedback has named


def take_snapshot(
    connection: Connection, *, up_to: int | None = None, exporting: bool = False
) -> DataSnapshot:
    """`up_to` leaves out later events, and the users known only by them, to repeat an earlier snapshot.

    For training, a withdrawn item stays only if it has events to learn from, and `_non_items` are left out
    with their events. An export has every user and event, and every item that is not deleted.
    """
    last_event = last_event_id(connection) if up_to is None else up_to
    happened = _read_events(connection, last_event)
    things = read_frame(connection, select(items.c.item_id, items.c.features, items.c.withdrawn))
    withdrawn = things.filter(pl.col("withdrawn").is_not_null()).drop("features")
    rule = read_rule(connection)
    if not exporting and len(non_items := _non_items(happened, things, rule)):
        is_item = ~pl.col("item_id").is_in(non_items.implode())
        happened = happened.filter(is_item)
        things = things.filter(is_item)
    people = read_frame(connection, select(users.c.user_id, users.c.features))
    if not exporting:
        people = people.filter(_among("user_id", happened) | pl.col("features").ne(features.EMPTY))
    unlisted = happened.select("item_id").unique().join(things, on="item_id", how="anti")
    if not exporting:
        things = things.filter(pl.col("withdrawn").is_null() | _among("item_id", happened))
        things = pl.concat([things, unlisted], how="diagonal")
    else:
        things = things.filter(pl.col("withdrawn").ne_missing(DELETED))
    user_columns = read_columns(connection, "user")
    item_columns = read_columns(connection, "item")
    context_columns = read_columns(connection, "context")
    context = happened.get_column("context", default=pl.Series(dtype=pl.String).clear(happened.height))
    fields = happened.drop("id", "context", *(column.name for column in context_columns), strict=False)
    dataset = Dataset(
        _typed(people, "user_id", user_columns),
        _typed(things, "item_id", item_columns),
        fields.hstack(features.decode_all(context, context_columns)),
        user_columns,
        item_columns,
        rule,
        context_columns,
    )
    revision = read_counters(connection)["data"]
    return DataSnapshot(dataset, happened["id"], revision, last_event, withdrawn, unlisted["item_id"])


def list_items(connection: Connection, ids: pl.Series) -> None:
    """Add the items that only feedback has named to the catalogue."""
    if not ids.is_empty():
        revision = advance(connection, "data")
        rows = ids.to_frame().with_columns(features=pl.lit(features.EMPTY), revision=pl.lit(revision))
        write_frame(connection, items, rows)


def _read_events(connection: Connection, last_event: int) -> pl.DataFrame:
    """Only the optional columns that hold anything: each costs as much to fetch as a full one."""
    optional = [name for name in (*EVENT_DTYPES, "context") if name not in ("user_id", "item_id")]
    seen = events.c.id <= last_event
    counts = connection.execute(select(*(func.count(events.c[name]) for name in optional)).where(seen)).one()
    present = [name for name, count in zip(optional, counts, strict=True) if count]
    query = select(*events.c["id", "user_id", "item_id", *present]).where(seen).order_by(events.c.id)
    return in_order(read_frame(connection, query))


def _non_items(happened: pl.DataFrame, things: pl.DataFrame, rule: PositiveRule) -> pl.Series:
    """The ids whose events all weigh 0, and that the catalogue does not list.

    An import may have listed an id such as a sort order before `[events]` set its event's name to 0. So a
    listed id counts too if it has only such events and no values, while other items have values.
    """
    described = things.filter(pl.col("features").str.contains(r'":[^n]'))  # some value is not null
    undescribed = happened.filter(~_among("item_id", described))
    if undescribed.is_empty():
        return undescribed["item_id"]
    weightless = rule.resolved(happened).weightless_items(undescribed)
    stored = things["item_id"]
    if described.height and rule.event_weights and "event" in happened.columns:
        zeroed = {category_key(name) for name, weight in rule.event_weights.items() if weight == 0}
        names = undescribed["event"].drop_nulls().unique()
        about_others = [name for name in names if category_key(name) in zeroed and default_weight(name) > 0]
        is_about_an_item = ~pl.col("event").is_in(about_others).fill_null(False)
        stored = undescribed.filter(is_about_an_item, _among("item_id", things))["item_id"]
    return weightless.filter(~weightless.is_in(stored.implode()))


def _among(key: str, happened: pl.DataFrame) -> pl.Expr:
    return pl.col(key).is_in(happened[key].unique().implode())


def _typed(rows: pl.DataFrame, key: str, columns: Sequence[Column]) -> pl.DataFrame:
    rows = rows.sort(key)
    return pl.DataFrame([rows[key], *features.decode_all(rows["features"], columns)])
