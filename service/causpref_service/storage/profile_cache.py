"""The stored users that a process has read lately. One counts only while its stamp is the database's."""

import sqlite3
import threading
import time
from typing import Any, NamedTuple

from sqlalchemy import Column, Select, bindparam, literal_column, select
from sqlalchemy.dialects import sqlite

from causpref.data.history import StoredEvents
from causpref_service.redis_client import RedisClient
from causpref_service.storage import features
from causpref_service.storage.database import Database
from causpref_service.storage.histories import FIELDS, MOST_UNSUMMARISED, Summary
from causpref_service.storage.profiles import CACHE_SECONDS, IMPORTS, StoredProfile, load_profile
from causpref_service.storage.tables import events, users

MOST_EVENTS = 500_000  # held in all, about 100 MB; a user counts as ten more
_FEATURES_AN_EVENT = 40  # characters of JSON that take about as much memory
STAMP = select(users.c.stamp, IMPORTS).where(users.c.user_id == bindparam("user_id"))
_MOST_AT_ONCE = MOST_UNSUMMARISED  # events that the event loop reads by itself, in a millisecond or two


def _in_sqlite(query: Select[Any], user_id: Column[str]) -> str:
    own = query.where(user_id == literal_column("?"))
    return str(own.compile(dialect=sqlite.dialect(), compile_kwargs={"literal_binds": True}))


_STAMP = _in_sqlite(select(users.c.stamp, IMPORTS), users.c.user_id)
_FEATURES = _in_sqlite(select(users.c.features), users.c.user_id)
_EVENTS = _in_sqlite(select(*FIELDS).order_by(events.c.id).limit(_MOST_AT_ONCE + 1), events.c.user_id)


class _Entry(NamedTuple):
    stamp: tuple[int, ...]
    profile: StoredProfile
    size: int
    expires: float


class ProfileCache:
    def __init__(self, database: Database, redis: RedisClient) -> None:
        self._database = database
        self._redis = redis
        self._entries: dict[str, _Entry] = {}  # oldest first
        self._size = 0
        self._lock = threading.Lock()
        self._sqlite = None
        if database.embedded:
            path = str(database.url.database)
            self._sqlite = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)

    def peek(self, user_id: str) -> StoredProfile | None:
        """For the event loop: a current profile, if SQLite can give it without waiting.

        A thread would cost several times as much, since it has to win the interpreter back for every row.
        """
        if self._sqlite is None:
            return None
        try:
            stamp = next(iter(self._sqlite.execute(_STAMP, [user_id]).fetchall()), None)
            if (entry := self._entries.get(user_id)) is not None and entry.stamp == stamp:
                return entry.profile
            if stamp is None or self._redis.configured:
                return None
            rows = self._sqlite.execute(_EVENTS, [user_id]).fetchall()
            stored = self._sqlite.execute(_FEATURES, [user_id]).fetchall()
            if len(rows) > _MOST_AT_ONCE or self._sqlite.execute(_STAMP, [user_id]).fetchall() != [stamp]:
                return None
        except sqlite3.Error:  # `load` waits, or names the fault
            return None
        (summary := Summary()).add(rows)
        profile = StoredProfile(features.decode(stored[0][0]), StoredEvents(summary.entries))
        self._keep(user_id, stamp, profile)
        return profile

    def load(self, user_id: str) -> StoredProfile | None:
        """The stamp is read first, so a write that comes between outdates the entry."""
        with self._database.reading() as connection:
            stamp = tuple(connection.execute(STAMP, {"user_id": user_id}).one_or_none() or ())
        if (entry := self._entries.get(user_id)) is not None and entry.stamp == stamp:
            return entry.profile
        profile = load_profile(self._database, self._redis, user_id) if stamp else None
        self._keep(user_id, stamp, profile)
        return profile

    def _keep(self, user_id: str, stamp: tuple[int, ...], profile: StoredProfile | None) -> None:
        with self._lock:
            self._drop(user_id)
            if profile is not None:
                described = len(features.encode(profile.features)) // _FEATURES_AN_EVENT
                size = len(profile.history) + described + 10
                self._entries[user_id] = _Entry(stamp, profile, size, time.monotonic() + CACHE_SECONDS)
                self._size += size
        self.trim()

    def trim(self) -> None:
        """Drop the oldest entries while too many or too old. So an erased user leaves memory too."""
        with self._lock:
            while self._entries:
                user_id, entry = next(iter(self._entries.items()))
                if self._size <= MOST_EVENTS and entry.expires > time.monotonic():
                    break
                self._drop(user_id)

    def keep_trimming(self, stopping: threading.Event) -> None:
        while not stopping.wait(CACHE_SECONDS / 10):
            self.trim()

    def close(self) -> None:
        if self._sqlite is not None:
            self._sqlite.close()

    def _drop(self, user_id: str) -> None:
        if (entry := self._entries.pop(user_id, None)) is not None:
            self._size -= entry.size
