"""A recommender's live terms, such as its trend, kept in step with the stored events.

They depend only on the set of events that they have seen. So reading one twice is safe, and all processes
that have read them all agree.
"""

from contextlib import closing
from typing import NamedTuple

import numpy as np
from sqlalchemy import bindparam, func, select

from causpref import Recommender
from causpref.data.live_events import FIELDS, LiveEvents
from causpref_service.storage.bulk import read_rows
from causpref_service.storage.database import Database
from causpref_service.storage.erasure import ERASED_SENDER, erased_between
from causpref_service.storage.state import read_counters
from causpref_service.storage.tables import events
from causpref_service.storage.watermark import read_progress

SENT_BY = func.coalesce(events.c.merged_from, events.c.user_id)  # so that a merge changes nothing
EVENTS = select(SENT_BY, *events.c[FIELDS[1:]]).where(SENT_BY != ERASED_SENDER)
ARRIVED = EVENTS.where(  # the sum rules out the index by time
    events.c.id > bindparam("watermark"), events.c.timestamp + 0.0 > bindparam("since")
)
ROWS_AT_ONCE = 250_000


class TrendMark(NamedTuple):
    """The state of the database that the live terms reflect."""

    watermark: int = 0
    rewrites: int = 0
    needs_recount: bool = False  # they lack some events, or have some that have changed


def recounted(
    database: Database, recommender: Recommender, most_events: int | None = None
) -> tuple[Recommender, TrendMark]:
    """From the events since the model's training, newest first, until its terms hold all that they can."""
    if recommender.trend_since is None:
        return recommender, TrendMark()
    query = EVENTS.where(events.c.timestamp > recommender.trend_since).order_by(events.c.timestamp.desc())
    with database.reading() as connection:
        watermark = read_progress(connection).watermark
    recommender = recommender.without_events()
    count = 0
    with (
        database.reading() as connection,
        closing(read_rows(connection, query.limit(most_events), ROWS_AT_ONCE)) as chunks,
    ):
        rewrites = read_counters(connection)["rewrites"]
        while not recommender.trend_is_full and (rows := next(chunks, None)):
            recommender = recommender.with_live_events(LiveEvents.of(rows, recommender.rule))
            count += len(rows)
    return recommender, TrendMark(watermark, rewrites, count == most_events)


def continued(
    database: Database, recommender: Recommender, mark: TrendMark, most_events: int
) -> tuple[Recommender, TrendMark]:
    """Without the users erased since `mark`, and with the events stored since, unless those are too many."""
    if recommender.trend_since is None:
        return recommender, mark
    with database.reading() as connection:
        progress = read_progress(connection)
    if progress.last_event <= mark.watermark and progress.rewrites == mark.rewrites:
        return recommender, mark
    watermark = max(progress.watermark, mark.watermark)
    is_large = watermark - mark.watermark > most_events  # as after an import
    needs_recount = mark.needs_recount or is_large
    # In one transaction, so that no event is added from a user whose erasure has been applied.
    with database.reading() as connection:
        rewrites = read_counters(connection)["rewrites"]
        if rewrites != mark.rewrites:
            erased, is_all = erased_between(connection, mark.rewrites, rewrites)
            full_before = recommender.full_terms
            recommender = recommender.without_users(np.array(erased, np.int64))
            needs_recount |= not is_all or recommender.full_terms < full_before
        after = watermark if is_large else mark.watermark
        rows = connection.execute(ARRIVED, {"watermark": after, "since": recommender.trend_since}).all()
    recommender = recommender.with_live_events(LiveEvents.of(rows, recommender.rule))
    return recommender, TrendMark(watermark, rewrites, needs_recount)
