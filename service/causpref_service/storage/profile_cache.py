"""The stored users that a process has read lately. One counts only while its stamp is the database's."""

import sqlite3
import threading
import time
from typing import NamedTuple

from sqlalchemy import bindparam, literal_column, select
from sqlalchemy.dialects import sqlite

from causpref_service.redis_client import RedisClient
from causpref_service.storage.database import Database
from causpref_service.storage.profiles import CACHE_SECONDS, IMPORTS, StoredProfile, load_profile
from causpref_service.storage.tables import users

MOST_EVENTS = 500_000  # held in all, about 100 MB; a user counts as ten more
STAMP = select(users.c.stamp, IMPORTS).where(users.c.user_id == bindparam("user_id"))
_STAMP_IN_SQLITE = str(
    select(users.c.stamp, IMPORTS)
    .where(users.c.user_id == literal_column(":user_id"))
    .compile(dialect=sqlite.dialect(), compile_kwargs={"literal_binds": True})
)


class _Entry(NamedTuple):
    stamp: tuple[int, ...]
    profile: StoredProfile
    size: int
    expires: float


class ProfileCache:
    def __init__(self, database: Database, redis: RedisClient) -> None:
        self._database, self._redis = database, redis
        self._entries: dict[str, _Entry] = {}  # oldest first
        self._size, self._lock = 0, threading.Lock()
        self._sqlite = None
        if database.embedded:
            path = str(database.url.database)
            self._sqlite = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)

    def peek(self, user_id: str) -> StoredProfile | None:
        """For the event loop: a profile known to be current without waiting, as only SQLite can tell."""
        if self._sqlite is None or (entry := self._entries.get(user_id)) is None:
            return None
        try:
            stamps = self._sqlite.execute(_STAMP_IN_SQLITE, {"user_id": user_id})
            return entry.profile if stamps.fetchall() == [entry.stamp] else None
        except sqlite3.Error:  # `load` waits, or names the fault
            return None

    def load(self, user_id: str) -> StoredProfile | None:
        """The stamp is read first, so a write that comes between outdates the entry."""
        with self._database.reading() as connection:
            stamp = tuple(connection.execute(STAMP, {"user_id": user_id}).one_or_none() or ())
        if (entry := self._entries.get(user_id)) is not None and entry.stamp == stamp:
            return entry.profile
        profile = load_profile(self._database, self._redis, user_id) if stamp else None
        with self._lock:
            self._drop(user_id)
            if profile is not None:
                size = len(profile.history) + 10
                self._entries[user_id] = _Entry(stamp, profile, size, time.monotonic() + CACHE_SECONDS)
                self._size += size
        self.trim()
        return profile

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
