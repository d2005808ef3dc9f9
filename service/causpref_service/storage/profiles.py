"""What a recommendation needs to know about a stored user."""

from collections.abc import Sequence
from dataclasses import dataclass

import orjson
from sqlalchemy import bindparam, select

from causpref.data.columns import Value
from causpref.data.history import StoredEvents
from causpref.query import Event
from causpref_service.redis_client import RedisClient
from causpref_service.storage import features
from causpref_service.storage.database import Database
from causpref_service.storage.histories import read_histories
from causpref_service.storage.tables import counters, users
from causpref_service.storage.users import digest, read_features

CACHE_SECONDS = 300
CACHE_FORMAT = 2

IMPORTS = select(counters.c.value).where(counters.c.name == "imports").scalar_subquery()
USER = select(users.c.features, users.c.stamp, IMPORTS).where(users.c.user_id == bindparam("user_id"))


@dataclass(frozen=True)
class StoredProfile:
    features: dict[str, Value]
    history: Sequence[Event]  # all of it, oldest first: the model's rule says what each event is worth


def load_profiles(database: Database, ids: Sequence[str]) -> dict[str, StoredProfile]:
    """Those of `ids` that are stored."""
    with database.reading() as connection:
        values = read_features(connection, [user_id for user_id in ids if "\0" not in user_id])
        histories = read_histories(connection, list(values))
    return {user_id: StoredProfile(values[user_id], histories.get(user_id, ())) for user_id in values}


def load_profile(database: Database, redis: RedisClient, user_id: str) -> StoredProfile | None:
    """One user, with their events from Redis if it has them.

    An entry counts only if its stamp is the database's, so no failure of Redis can make an answer stale.
    """
    with database.reading() as connection:
        row = connection.execute(USER, {"user_id": user_id}).one_or_none()
        if row is None:
            return None
        stamp = b"%d.%d.%d:" % (CACHE_FORMAT, row[1], row[2])
        cached = redis.get(cache_key(user_id))
        if cached is not None and cached.startswith(stamp):
            history = StoredEvents(orjson.loads(cached[len(stamp) :]))
            return StoredProfile(features.decode(row.features), history)
        history = StoredEvents(read_histories(connection, [user_id]).get(user_id, ()))
    if redis.configured:
        _cache(database, redis, user_id, row.stamp, stamp + orjson.dumps(list(map(tuple, history))))
    return StoredProfile(features.decode(row.features), history)


def cache_key(user_id: str) -> str:
    return f"user:{digest(user_id)}"


def _cache(database: Database, redis: RedisClient, user_id: str, stamp: int, entry: bytes) -> None:
    """An erasure commits and then clears Redis. So either it clears this entry, or the check here sees it."""
    redis.put(cache_key(user_id), entry, CACHE_SECONDS)
    current = None
    try:
        with database.reading() as connection:
            current = connection.scalar(select(users.c.stamp).where(users.c.user_id == user_id))
    finally:
        if current != stamp:
            redis.forget(cache_key(user_id))
