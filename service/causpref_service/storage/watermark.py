"""Following the events by id, although PostgreSQL commits ids out of order.

Before it adds events, a transaction takes a shared advisory lock whose key holds the highest id so far. It
blocks nobody, and tells a follower through `pg_locks` that events above that id may yet appear.
"""

from typing import NamedTuple

from sqlalchemy import BigInteger, Connection, cast, func, select, text

from causpref_service.storage.database import is_postgresql
from causpref_service.storage.tables import counters, events

TAG, ID_BITS = 0x6370, 48  # the two parts of a key
LAST_ID = select(func.coalesce(func.max(events.c.id), 0))
ANNOUNCE = select(
    func.pg_advisory_xact_lock_shared(cast(TAG << ID_BITS, BigInteger) + LAST_ID.scalar_subquery())
)
LOWEST_ANNOUNCED = text(
    f"SELECT min((classid::bigint << 32 | objid::bigint) & {2**ID_BITS - 1}) FROM pg_locks "
    f"WHERE locktype = 'advisory' AND objsubid = 1 AND classid::bigint >> {ID_BITS - 32} = {TAG} "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)


LAST_ID_AND_REWRITES = select(LAST_ID.scalar_subquery(), counters.c.value).where(
    counters.c.name == "rewrites"
)


class Progress(NamedTuple):
    last_event: int
    watermark: int  # up to this id, a transaction that begins later sees every event that there will ever be
    rewrites: int


def last_event_id(connection: Connection) -> int:
    return int(connection.execute(LAST_ID).scalar_one())


def announce_events(connection: Connection) -> None:
    if is_postgresql(connection):
        connection.execute(ANNOUNCE)


def read_progress(connection: Connection) -> Progress:
    last_event, rewrites = connection.execute(LAST_ID_AND_REWRITES).one()
    announced = connection.scalar(LOWEST_ANNOUNCED) if is_postgresql(connection) else None
    return Progress(last_event, last_event if announced is None else min(last_event, announced), rewrites)
