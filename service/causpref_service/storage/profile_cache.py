"""The stored users who have been read lately, in this process and in Redis.

An entry counts only while its stamp is the database's, so no failure can make an answer stale. New events
leave the stamp as it is: a request reads only those, and appends them to the entry.
"""

import sqlite3
import threading
from contextlib import suppress
from typing import Any, NamedTuple

import orjson
from cachetools import TTLCache
from sqlalchemy import Connection, Select, Text, bindparam, func, select
from sqlalchemy.dialects import sqlite

from causpref.data.history import StoredEvents
from causpref_service.redis_client import RedisClient
from causpref_service.storage import features
from causpref_service.storage.database import Database
from causpref_service.storage.histories import FIELDS, MOST_UNSUMMARISED, Summary
from causpref_service.storage.profiles import StoredProfile, cache_key, read_profiles
from causpref_service.storage.tables import counters, events, users

CACHE_SECONDS = 300
REDIS_FORMAT = 3
MOST_EVENTS = 500_000  # held in all, about 100 MB
MOST_AT_ONCE = MOST_UNSUMMARISED  # events that the event loop reads by itself, in a millisecond or two
_USER_SIZE = 10  # as a number of events
_CHARACTERS_AN_EVENT = 40  # of features in JSON, which take about as much memory as one event

_USER = bindparam("user_id", type_=Text)
_IMPORTS = select(counters.c.value).where(counters.c.name == "imports").scalar_subquery()
_LAST_EVENT = select(func.coalesce(func.max(events.c.id), 0)).where(events.c.user_id == _USER)
STATE = select(users.c.stamp, _IMPORTS, _LAST_EVENT.scalar_subquery()).where(users.c.user_id == _USER)
FEATURES = select(users.c.features).where(users.c.user_id == _USER)
NEW_EVENTS = (
    select(*FIELDS)
    .where(events.c.user_id == _USER, events.c.id > bindparam("after"))
    .order_by(events.c.id)
    .limit(MOST_UNSUMMARISED + 1)
)

Stamp = tuple[int, int]  # the user's own, and the count of imports


class _Entry(NamedTuple):
    stamp: Stamp
    profile: StoredProfile
    features_size: int

    def size(self) -> int:
        return len(self.profile.history) + self.features_size + _USER_SIZE


class _DirectQuery:
    """A query for SQLite's own driver, without the time that SQLAlchemy adds to each."""

    def __init__(self, connection: sqlite3.Connection, query: Select[Any]) -> None:
        compiled = query.compile(dialect=sqlite.dialect(paramstyle="named"))
        self._connection = connection
        self._text = str(compiled)
        self._constants = compiled.params

    def __call__(self, **values: object) -> list[Any]:
        return self._connection.execute(self._text, self._constants | values).fetchall()


class ProfileCache:
    def __init__(self, database: Database, redis: RedisClient) -> None:
        self._database = database
        self._redis = redis
        self._entries: TTLCache[str, _Entry, float] = TTLCache(
            MOST_EVENTS, CACHE_SECONDS, getsizeof=_Entry.size
        )
        self._lock = threading.Lock()
        self._sqlite = None
        if database.embedded:
            path = str(database.url.database)
            self._sqlite = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
            self._state = _DirectQuery(self._sqlite, STATE)
            self._features = _DirectQuery(self._sqlite, FEATURES)
            self._new_events = _DirectQuery(self._sqlite, NEW_EVENTS)

    def peek(self, user_id: str) -> StoredProfile | None:
        """For the event loop: a current profile, if SQLite can give it without waiting.

        A thread would cost several times as much, since it has to win the interpreter back for every row.
        """
        if self._sqlite is None:
            return None
        try:
            if not (state := self._state(user_id=user_id)):
                return None
            stamp = state[0][:2]
            known = self._kept(user_id, stamp)
            if known is not None and known.last_event == state[0][2]:
                return known
            profile = self._read_directly(user_id, known)
            if profile is None or [row[:2] for row in self._state(user_id=user_id)] != [stamp]:
                return None
        except sqlite3.Error:  # `load` waits, or names the fault
            return None
        self._keep(user_id, stamp, profile)
        return profile

    def load(self, user_id: str) -> StoredProfile | None:
        with self._database.reading() as connection:
            state = connection.execute(STATE, {"user_id": user_id}).one_or_none()
            if state is None:
                return None
            stamp = (state[0], state[1])
            profile = self._kept(user_id, stamp) or self._from_redis(connection, user_id, stamp)
            if profile is not None and profile.last_event < state[2]:
                rows = connection.execute(NEW_EVENTS, {"user_id": user_id, "after": profile.last_event})
                profile = profile.followed_by(rows.all())
            is_read_whole = profile is None
            profile = profile or read_profiles(connection, [user_id])[user_id]
        self._keep(user_id, stamp, profile)
        if is_read_whole and self._redis.configured:
            self._share(user_id, stamp, profile)
        return profile

    def keep_trimming(self, stopping: threading.Event) -> None:
        """So that an erased user leaves the memory of an idle process too."""
        while not stopping.wait(CACHE_SECONDS / 10):
            with self._lock:
                self._entries.expire()

    def close(self) -> None:
        if self._sqlite is not None:
            self._sqlite.close()

    def _read_directly(self, user_id: str, known: StoredProfile | None) -> StoredProfile | None:
        rows = self._new_events(user_id=user_id, after=known.last_event if known else 0)
        if len(rows) > MOST_AT_ONCE:
            return None
        if known is not None:
            return known.followed_by(rows)
        if not (stored := self._features(user_id=user_id)):
            return None
        summary = Summary()
        summary.add(rows)
        return StoredProfile.of(features.decode(stored[0][0]), summary)

    def _kept(self, user_id: str, stamp: Stamp) -> StoredProfile | None:
        with self._lock:
            entry = self._entries.get(user_id)
        return entry.profile if entry is not None and entry.stamp == stamp else None

    def _keep(self, user_id: str, stamp: Stamp, profile: StoredProfile) -> None:
        entry = _Entry(stamp, profile, len(features.encode(profile.features)) // _CHARACTERS_AN_EVENT)
        with self._lock, suppress(ValueError):  # it is larger than the whole cache
            self._entries[user_id] = entry

    def _from_redis(self, connection: Connection, user_id: str, stamp: Stamp) -> StoredProfile | None:
        cached = self._redis.get(cache_key(user_id))
        if cached is None or not cached.startswith(_prefix(stamp)):
            return None
        history, last_event, latest_time = orjson.loads(cached.removeprefix(_prefix(stamp)))
        values = features.decode(connection.execute(FEATURES, {"user_id": user_id}).scalar_one())
        return StoredProfile(values, StoredEvents(history), last_event, latest_time)

    def _share(self, user_id: str, stamp: Stamp, profile: StoredProfile) -> None:
        """An erasure commits and then clears Redis. So either it clears this entry, or the check sees it."""
        entry = [list(map(tuple, profile.history)), profile.last_event, profile.latest_time]
        self._redis.put(cache_key(user_id), _prefix(stamp) + orjson.dumps(entry), CACHE_SECONDS)
        current = None
        try:
            with self._database.reading() as connection:
                current = connection.scalar(STATE, {"user_id": user_id})
        finally:
            if current != stamp[0]:
                self._redis.forget(cache_key(user_id))


def _prefix(stamp: Stamp) -> bytes:
    return b"%d.%d.%d:" % (REDIS_FORMAT, *stamp)
