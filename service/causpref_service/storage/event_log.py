"""An import's events: which of them are new, and writing those."""

import time
from itertools import combinations
from typing import NamedTuple

import polars as pl
from sqlalchemy import Connection, delete, select

from causpref.data.dataset import Dataset
from causpref_service.storage import features
from causpref_service.storage.bulk import append_frame, read_matching, write_frame
from causpref_service.storage.database import in_batches, is_postgresql
from causpref_service.storage.state import advance
from causpref_service.storage.tables import events, history_summaries
from causpref_service.storage.watermark import announce_events, last_event_id

CONTENT = ["user_id", "item_id", "timestamp", "position", "rating", "event"]
# An event may have been stored without these.
DETAILS = ["basket_id", "weight", "slot", "value", "recommendation_id", "context"]
OVERLOOKED = ["timestamp", "rating", "event"]  # an earlier import may have left their columns unread
SAME_LOG_SHARE = 0.9
SAME_LOG_EVENTS = 20
REINDEX_FROM = 50_000  # rows


class Compared(NamedTuple):
    fresh: pl.DataFrame
    completed: pl.DataFrame  # stored events, by `id`, with fields that they lacked


def compare_events(connection: Connection, dataset: Dataset, known_users: pl.Series) -> Compared:
    """An event is stored already if its `event_id` is, or else by its content and occurrence number."""
    incoming = _as_stored(dataset)
    if incoming.is_empty() or known_users.is_empty():
        return Compared(incoming, pl.DataFrame())
    content, details = ([name for name in names if name in incoming.columns] for names in (CONTENT, DETAILS))
    query = select(*events.c["id", *content, *details, "event_id", "future_timestamp"])
    query = query.where(*(events.c[name].is_(None) for name in CONTENT if name not in content))
    stored = read_matching(connection, query, events.c.user_id, known_users)
    rows = incoming.with_row_index("row")
    pairs = _pairs(rows, stored, content, [name for name in details if name != "context"])
    pairs = _with_overlooked(pairs, rows, stored, content)
    fresh = incoming.filter(~rows["row"].is_in(pairs["row"].implode()))
    given = redated(rows.select("row", *details, *(name for name in OVERLOOKED if name in content)))[0]
    if not (names := given.columns[1:]):
        return Compared(fresh, pl.DataFrame())
    both = pairs.unique("id").join(stored, on="id").join(given, on="row")
    both = both.filter(
        pl.any_horizontal(pl.col(n).is_null() & pl.col(f"{n}_right").is_not_null() for n in names)
    )
    completed = both.select("id", "user_id", "item_id", *(pl.coalesce(n, f"{n}_right") for n in names))
    return Compared(fresh, completed)


def redated(fresh: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """With the present time for those dated in the future, and how many those are."""
    now = time.time()
    given = pl.col("timestamp")
    count = int((fresh["timestamp"] > now).sum()) if "timestamp" in fresh.columns else 0
    if count:
        fresh = fresh.with_columns(
            given.clip(upper_bound=now), future_timestamp=pl.when(given > now).then(given)
        )
    return fresh, count


def write_events(connection: Connection, fresh: pl.DataFrame) -> int:
    """Building an index afterwards is several times faster than keeping it up row by row.

    On PostgreSQL that would shut out readers, so it is done only while there is nothing to read.
    """
    stored = last_event_id(connection)
    reindex = fresh.height > max(REINDEX_FROM, stored) and not (stored and is_postgresql(connection))
    rebuilt = [index for index in events.indexes if reindex and not index.unique]
    announce_events(connection)
    for index in rebuilt:
        index.drop(connection)
    written = (write_frame if "event_id" in fresh.columns else append_frame)(connection, events, fresh)
    for index in rebuilt:
        index.create(connection)
    return written


def complete_events(connection: Connection, completed: pl.DataFrame) -> None:
    if write_frame(connection, events, completed, replace=completed.columns[3:]):
        advance(connection, "rewrites")
        for some in in_batches(completed["user_id"].unique().to_list()):
            connection.execute(delete(history_summaries).where(history_summaries.c.user_id.in_(some)))


def _as_stored(dataset: Dataset) -> pl.DataFrame:
    rows = dataset.events.select(dataset.event_fields)
    if not dataset.context_columns or rows.is_empty():
        return rows
    values = [dataset.events.get_column(column.name) for column in dataset.context_columns]
    has_any = pl.any_horizontal(pl.lit(series.is_not_null()) for series in values)
    return rows.with_columns(context=pl.when(has_any).then(features.encode_all(values, rows.height)))


def _pairs(rows: pl.DataFrame, stored: pl.DataFrame, content: list[str], details: list[str]) -> pl.DataFrame:
    """The `row` and the `id` of each event that both have. Details count where the stored event has them."""
    if "event_id" not in rows.columns:
        rows = rows.with_columns(event_id=pl.lit(None, pl.String))
    pairs = [
        rows.select("row", "event_id").join(stored.select("id", "event_id"), on="event_id").drop("event_id")
    ]
    rows = rows.filter(pl.col("event_id").is_null())
    stored = stored.filter(pl.col("event_id").is_null())
    if "timestamp" in content:  # a file has the time as given, and an export the time as stored
        as_given = stored.drop_nulls("future_timestamp").with_columns(timestamp="future_timestamp")
        stored = pl.concat([stored, as_given])
    for given in (names for size in range(len(details), -1, -1) for names in combinations(details, size)):
        alike = stored.filter(True, *(pl.col(name).is_not_null() == (name in given) for name in details))
        if alike.height:
            key = [*content, *given]
            left = rows.filter(~pl.col("row").is_in(pl.concat(pairs)["row"].implode()))
            found = _numbered(left, key).join(
                _numbered(alike, key), on=[*key, "occurrence"], nulls_equal=True
            )
            pairs.append(found.select("row", "id"))
    return pl.concat(pairs)


def _with_overlooked(
    pairs: pl.DataFrame, rows: pl.DataFrame, stored: pl.DataFrame, content: list[str]
) -> pl.DataFrame:
    """With the events that were stored without the time, rating or name that the file now gives them.

    Without a time to go by, a repeat looks the same, so nearly all such events must be in the file.
    """
    fields = [name for name in OVERLOOKED if name in content]
    if "event_id" in rows.columns:
        rows = rows.filter(pl.col("event_id").is_null())
    stored = stored.filter(pl.col("event_id").is_null(), ~pl.col("id").is_in(pairs["id"].implode()))
    for unread in (names for size in range(len(fields)) for names in combinations(fields, size + 1)):
        bare = stored.filter(pl.col(name).is_null() == (name in unread) for name in fields)
        if bare.height:
            key = [name for name in content if name not in unread]
            left = rows.filter(~pl.col("row").is_in(pairs["row"].implode()))
            found = _numbered(left, key).join(_numbered(bare, key), on=[*key, "occurrence"], nulls_equal=True)
            if "timestamp" in key or found.height >= max(SAME_LOG_SHARE * bare.height, SAME_LOG_EVENTS):
                pairs = pl.concat([pairs, found.select("row", "id")])
    return pairs


def _numbered(rows: pl.DataFrame, content: list[str]) -> pl.DataFrame:
    """Each row with its occurrence number among those of the same content."""
    repeated = rows.select(content).is_duplicated()
    occurrence = pl.int_range(pl.len(), dtype=pl.Int64).over(content)
    once = rows.filter(~repeated).with_columns(occurrence=pl.lit(0, pl.Int64))
    return pl.concat([once, rows.filter(repeated).with_columns(occurrence=occurrence)])
