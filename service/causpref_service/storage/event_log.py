"""An import's events: which of them are new, and writing those."""

import polars as pl
from sqlalchemy import Connection, select

from causpref.data.dataset import EVENT_DTYPES
from causpref_service.storage.bulk import append_frame, read_matching, write_frame
from causpref_service.storage.database import is_postgresql
from causpref_service.storage.snapshot import last_event_id
from causpref_service.storage.tables import events

CONTENT = [name for name in EVENT_DTYPES if name != "event_id" and name in events.c]
REINDEX_FROM = 50_000  # rows


def new_events(connection: Connection, incoming: pl.DataFrame, known_users: pl.Series) -> pl.DataFrame:
    """Without those stored already: by `event_id`, or else by content and occurrence number."""
    if incoming.is_empty() or known_users.is_empty():
        return incoming
    content = [name for name in CONTENT if name in incoming.columns]
    query = select(*events.c[*content, "event_id"])
    query = query.where(*(events.c[name].is_(None) for name in CONTENT if name not in content))
    stored = read_matching(connection, query, events.c.user_id, known_users)
    rows = incoming.with_row_index("row")
    if "event_id" not in rows.columns:
        rows = rows.with_columns(event_id=pl.lit(None, pl.String))
    nameless = pl.col("event_id").is_null()
    named = rows.filter(~nameless).join(stored.select("event_id"), on="event_id", how="anti")
    later = _numbered(rows.filter(nameless), content).join(
        _numbered(stored.filter(nameless), content), on=[*content, "occurrence"], how="anti", nulls_equal=True
    )
    return incoming[pl.concat([named["row"], later["row"]]).sort()]


def write_events(connection: Connection, fresh: pl.DataFrame) -> int:
    """Building an index afterwards is several times faster than keeping it up row by row.

    On PostgreSQL that would shut out readers, so it is done only while there is nothing to read.
    """
    stored = last_event_id(connection)
    reindex = fresh.height > max(REINDEX_FROM, stored) and not (stored and is_postgresql(connection))
    (by_user,) = (index for index in events.indexes if not index.unique)
    if reindex:
        by_user.drop(connection)
    written = (write_frame if "event_id" in fresh.columns else append_frame)(connection, events, fresh)
    if reindex:
        by_user.create(connection)
    return written


def _numbered(rows: pl.DataFrame, content: list[str]) -> pl.DataFrame:
    """Each row with its occurrence number among those of the same content."""
    repeated = rows.select(content).is_duplicated()
    occurrence = pl.int_range(pl.len(), dtype=pl.Int64).over(content)
    once = rows.filter(~repeated).with_columns(occurrence=pl.lit(0, pl.Int64))
    return pl.concat([once, rows.filter(repeated).with_columns(occurrence=occurrence)])
