"""Where processes put their counts for each other to read.

Each writes its own running total for a period, under its own name. So writers never contend for
a row, and a write that is repeated after a lost answer counts nothing twice.
"""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Protocol

import orjson
from sqlalchemy import delete, select

from causpref_service.home import Home
from causpref_service.redis_client import RedisClient
from causpref_service.settings import MULTIPROCESS_FOLDER
from causpref_service.storage.database import Database, put_rows
from causpref_service.storage.tables import drift_counts

COUNTS_FORMAT = 1  # changes with `HistogramLayout`, so that two releases never add up each other's counts


class CountStore(Protocol):
    """A period is named by its first second, and `window` holds those that still count."""

    def write(self, version: str, period: int, writer: str, counts: list[int], window: range) -> None: ...

    def others(self, version: str, writer: str, window: range) -> list[list[int]]: ...


class DatabaseCountStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def write(self, version: str, period: int, writer: str, counts: list[int], window: range) -> None:
        row = {"model": _model(version), "period": period, "writer": writer, "counts": counts}
        with self._database.writing() as connection:
            put_rows(connection, drift_counts, [row], "counts")
            connection.execute(delete(drift_counts).where(drift_counts.c.period < window.start))

    def others(self, version: str, writer: str, window: range) -> list[list[int]]:
        row = drift_counts.c
        wanted = (row.model == _model(version), row.period >= window.start, row.writer != writer)
        with self._database.reading() as connection:
            return list(connection.scalars(select(row.counts).where(*wanted)))


class RedisCountStore:
    """Without Redis, or while it is down, there are no others."""

    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis

    def write(self, version: str, period: int, writer: str, counts: list[int], window: range) -> None:
        seconds = len(window) * window.step
        self._redis.pool(f"drift:{_model(version)}:{period}", writer, orjson.dumps(counts), seconds)

    def others(self, version: str, writer: str, window: range) -> list[list[int]]:
        keys = [f"drift:{_model(version)}:{period}" for period in window]
        return [orjson.loads(counts) for counts in self._redis.pooled_by_others(keys, writer)]


@contextmanager
def open_count_store(home: Home | None, redis: RedisClient) -> Iterator[CountStore]:
    """The database. `serve --model` has none: it uses Redis, or else a file that its workers share."""
    folder = os.environ.get(MULTIPROCESS_FOLDER)
    if home is not None:
        yield DatabaseCountStore(home.database)
    elif redis.configured or not folder:
        yield RedisCountStore(redis)
    else:
        with closing(Database(Path(folder, "drift.sqlite"))) as scratch:
            with scratch.writing() as connection:
                drift_counts.create(connection, checkfirst=True)
            yield DatabaseCountStore(scratch)


def _model(version: str) -> str:
    return f"{COUNTS_FORMAT}:{version}"
