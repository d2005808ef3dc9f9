"""A recommender's trend, kept in step with the stored events.

A trend depends only on the set of events that it has seen. So reading one twice is safe, and every process
that has read them all has the same trend.
"""

from contextlib import closing
from typing import NamedTuple

from sqlalchemy import bindparam, func, select

from causpref import Recommender
from causpref_service.storage.bulk import read_chunks
from causpref_service.storage.database import Database
from causpref_service.storage.state import read_counters
from causpref_service.storage.tables import events
from causpref_service.storage.watermark import last_event_id, watermark_after

SENT_BY = func.coalesce(events.c.merged_from, events.c.user_id).label("user_id")  # so a merge changes nothing
EVENTS = select(SENT_BY, *events.c["item_id", "timestamp", "event", "rating", "weight"])
ARRIVED = EVENTS.where(  # the sum rules out the index by time
    events.c.id > bindparam("watermark"), events.c.timestamp + 0.0 > bindparam("since")
)
ROWS_AT_ONCE = 250_000


class TrendMark(NamedTuple):
    """The state of the database that a trend reflects."""

    watermark: int = 0
    rewrites: int = 0


def recounted(database: Database, recommender: Recommender) -> tuple[Recommender, TrendMark]:
    """From the events since the model's training, newest first, until the trend holds all that it can."""
    if recommender.trend_since is None:
        return recommender, TrendMark()
    query = EVENTS.where(events.c.timestamp > recommender.trend_since).order_by(events.c.timestamp.desc())
    watermark = watermark_after(database, 0) or 0
    recommender = recommender.without_events()
    with database.reading() as connection, closing(read_chunks(connection, query, ROWS_AT_ONCE)) as chunks:
        mark = TrendMark(watermark, read_counters(connection)["rewrites"])
        while not recommender.trend_is_full and (chunk := next(chunks, None)) is not None:
            recommender = recommender.with_events(chunk)
    return recommender, mark


def continued(database: Database, recommender: Recommender, mark: TrendMark) -> tuple[Recommender, TrendMark]:
    """With the events that have been stored since `mark`."""
    if recommender.trend_since is None or (watermark := watermark_after(database, mark.watermark)) is None:
        return recommender, mark
    if watermark - mark.watermark > ROWS_AT_ONCE:  # a large import, left to a recount
        return recommender, mark
    with database.reading() as connection:
        rows = connection.execute(ARRIVED, {"watermark": mark.watermark, "since": recommender.trend_since})
        arrived = [row._asdict() for row in rows]
    return recommender.with_events(arrived), mark._replace(watermark=watermark)


def needs_recount(database: Database, recommender: Recommender, mark: TrendMark) -> bool:
    """Whether events have been erased or changed since `mark`, or very many have been added."""
    if recommender.trend_since is None:
        return False
    with database.reading() as connection:
        backlog = last_event_id(connection) - mark.watermark
        return backlog > ROWS_AT_ONCE or read_counters(connection)["rewrites"] != mark.rewrites
