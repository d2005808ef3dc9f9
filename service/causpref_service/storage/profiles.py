"""What a recommendation needs to know about a stored user."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import orjson
from sqlalchemy import Connection, Row, bindparam, select

from causpref.data.columns import Value
from causpref.data.dataset import PositiveRule
from causpref_service.redis_client import RedisClient
from causpref_service.storage import features
from causpref_service.storage.database import Database, in_batches
from causpref_service.storage.ordering import order_of
from causpref_service.storage.tables import counters, events, users
from causpref_service.storage.users import digest, read_features

CACHE_SECONDS = 300
ProfileEvents = Sequence[tuple[str, float | None, str | None]]  # item id, rating, event; oldest first

IMPORTS = select(counters.c.value).where(counters.c.name == "imports").scalar_subquery()
USER = select(users.c.features, users.c.stamp, IMPORTS).where(users.c.user_id == bindparam("user_id"))
EVENTS = (
    select(*events.c["user_id", "item_id", "rating", "event", "timestamp", "position"])
    .where(events.c.user_id.in_(bindparam("ids", expanding=True)))
    .order_by(events.c.id)
)


@dataclass(frozen=True)
class StoredProfile:
    features: dict[str, Value]
    past: ProfileEvents

    def history(self, rule: PositiveRule) -> list[str]:
        """The items of positive events, oldest first."""
        return [item_id for item_id, rating, event in self.past if rule.accepts(rating, event)]

    def others(self, rule: PositiveRule) -> list[str]:
        """The items of the other events: seen, but no evidence of a liking."""
        return [item_id for item_id, rating, event in self.past if not rule.accepts(rating, event)]


def load_profiles(database: Database, ids: Sequence[str]) -> dict[str, StoredProfile]:
    """Those of `ids` that are stored."""
    with database.reading() as connection:
        values = read_features(connection, [user_id for user_id in ids if "\0" not in user_id])
        pasts = _read_pasts(connection, list(values))
    return {user_id: StoredProfile(values[user_id], pasts.get(user_id, ())) for user_id in values}


def load_profile(database: Database, redis: RedisClient, user_id: str) -> StoredProfile | None:
    """One user, with their events from Redis if it has them.

    An entry counts only if its stamp is the database's, so no failure of Redis can make an answer stale.
    """
    with database.reading() as connection:
        row = connection.execute(USER, {"user_id": user_id}).one_or_none()
        if row is None:
            return None
        stamp, cached = b"%d.%d:" % (row[1], row[2]), redis.get(cache_key(user_id))
        if cached is not None and cached.startswith(stamp):
            return StoredProfile(features.decode(row.features), orjson.loads(cached[len(stamp) :]))
        past = _read_pasts(connection, [user_id]).get(user_id, ())
    if redis.configured:
        redis.put(cache_key(user_id), stamp + orjson.dumps(past), CACHE_SECONDS)
    return StoredProfile(features.decode(row.features), past)


def cache_key(user_id: str) -> str:
    return f"user:{digest(user_id)}"


def _read_pasts(connection: Connection, ids: Sequence[str]) -> dict[str, ProfileEvents]:
    rows: dict[str, list[Row[Any]]] = defaultdict(list)
    for some in in_batches(ids):
        for row in connection.execute(EVENTS, {"ids": some}).all():
            rows[row[0]].append(row)
    return {user_id: _past(theirs) for user_id, theirs in rows.items()}


def _past(rows: Sequence[Any]) -> ProfileEvents:
    return [rows[index][1:4] for index in order_of([row[4:] for row in rows])]
