"""Connections and transactions, and the few things that SQLite and PostgreSQL do differently."""

import logging
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import (
    URL,
    Column,
    Connection,
    Engine,
    Row,
    Select,
    Table,
    create_engine,
    event,
    exc,
    func,
    make_url,
    select,
    text,
)
from sqlalchemy.dialects import postgresql, sqlite

from causpref.errors import DataError
from causpref_service.errors import UnavailableError

T = TypeVar("T")
WAIT_SECONDS = 5  # for a lock, a connection or a pool slot, when a client is waiting
PATIENT_SECONDS = 3600  # for a lock, when giving up would waste an import or a training run
IDS_PER_STATEMENT = 5_000
TIMEOUTS = text(  # the second frees the locks of a writer whose machine has vanished
    "SELECT set_config('lock_timeout', :lock, true), "
    "set_config('idle_in_transaction_session_timeout', :idle, true)"
)
URL_REMEDY = "Write it as postgresql://USER:PASSWORD@HOST/NAME or sqlite:///PATH."
NOT_PERMITTED = ("42501", "3F000")  # no privilege; no schema that this user may create tables in
GRANT_REMEDY = "Make this user the database's owner, or grant it a schema and the tables"
DISK_FULL = "53100"
SQLITE_DISK_FAULTS = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY")
SQLITE_PRAGMAS = (
    "synchronous = FULL",
    "secure_delete = ON",
    f"journal_size_limit = {64 << 20}",
    "wal_autocheckpoint = 8000",  # pages. One group of feedback can change the default's 1,000
    "cache_size = -16000",  # KiB, likewise
)
SCRUB_SECONDS = 1  # for readers to leave the write-ahead log; writers wait meanwhile

log = logging.getLogger(__name__)


class Lock(IntEnum):
    """PostgreSQL advisory locks. SQLite has one writer at a time and needs none."""

    MIGRATION = 0x63_70_00_01
    ERASURE = 0x63_70_00_02
    IMPORT = 0x63_70_00_03
    DRIFT = 0x63_70_00_10
    RESULTS = 0x63_70_00_11


class Database:
    def __init__(self, where: str | Path) -> None:
        self.url = URL.create("sqlite", database=str(where)) if isinstance(where, Path) else _parse(where)
        self.embedded = self.url.get_backend_name() == "sqlite"
        self._engine = _sqlite_engine(self.url) if self.embedded else _postgresql_engine(self.url)
        self._turn = threading.Lock()  # SQLite's own waiting is by sleeps, which starves some writers
        self.writable = True  # False from a write that the disk refused until one changes a row
        self._scrub_due = self.embedded  # the last process may have ended before it could scrub

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A transaction that sees one moment of the database."""
        with self._connection() as connection:
            if self.embedded:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def writing(self, *, patient: bool = False) -> Iterator[Connection]:
        """A transaction that is on disk when the block ends."""
        seconds = PATIENT_SECONDS if patient else WAIT_SECONDS
        with self._one_writer(seconds), self._watching_disk(), self._connection() as connection:
            if self.embedded:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {seconds * 1000}")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(TIMEOUTS, {"lock": f"{seconds}s", "idle": f"{max(seconds, 60)}s"})
            is_failing = not self.writable
            before = _changes(connection) if is_failing else None
            yield connection
            has_recovered = is_failing and _changes(connection) != before  # changing nothing needs no space
            connection.commit()
            if has_recovered:
                log.info("The database takes writes again")
                self.writable = True

    def scrub(self) -> None:
        """Empty SQLite's write-ahead log, in which deleted rows stay readable."""
        self._scrub_due = self.embedded
        self.finish_scrub(SCRUB_SECONDS)

    def finish_scrub(self, seconds: int = 0) -> None:
        """Try again, if a reader that began before the deletion kept the last scrub from finishing."""
        if self._scrub_due and self._turn.acquire(timeout=seconds):
            try:
                with self._connection() as connection:
                    connection.exec_driver_sql(f"PRAGMA busy_timeout = {seconds * 1000}")
                    busy = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
                    connection.exec_driver_sql(f"PRAGMA busy_timeout = {WAIT_SECONDS * 1000}")
                self._scrub_due = bool(busy)
            finally:
                self._turn.release()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _one_writer(self, seconds: int) -> Iterator[None]:
        if not self.embedded:
            yield
            return
        if not self._turn.acquire(timeout=seconds):
            raise UnavailableError("The database is busy with another write. Try again shortly.")
        try:
            yield
        finally:
            self._turn.release()

    @contextmanager
    def _watching_disk(self) -> Iterator[None]:
        try:
            yield
        except DiskError as error:
            if self.writable:
                log.error("The database cannot write to its disk", extra={"reason": error.details})
            self.writable = False
            raise

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        driver: Any = self._engine.dialect.loaded_dbapi
        try:
            with self._engine.connect() as connection:
                yield connection
        except (exc.DBAPIError, exc.TimeoutError, driver.Error) as error:
            cause = getattr(error, "orig", error)
            outages = (driver.OperationalError, driver.InterfaceError, exc.TimeoutError)
            state = getattr(cause, "sqlstate", None)
            if state in NOT_PERMITTED:
                raise DatabaseDownError(f"{_first_line(cause)}. {GRANT_REMEDY}", self.url) from error
            if state == DISK_FULL or getattr(cause, "sqlite_errorname", "").startswith(SQLITE_DISK_FAULTS):
                raise DiskError(_first_line(cause), self.url) from error
            read_only = state == "25006"  # a standby, during a failover
            if not (isinstance(cause, outages) or type(cause) is sqlite3.DatabaseError or read_only):
                raise
            raise DatabaseDownError(_first_line(cause), self.url) from error


class DatabaseDownError(UnavailableError):
    """`details` names the server and its complaint: for the operator, not for HTTP clients."""

    message = "The database is unreachable or busy. Try again shortly."
    remedy = "Check that it is running and not locked, and check CAUSPREF_DATABASE_URL."

    def __init__(self, reason: str, url: URL) -> None:
        super().__init__(self.message)
        where = url.set(query={}).render_as_string(hide_password=True)
        self.details = f"Cannot use the database at {where}: {reason}."


class DiskError(DatabaseDownError):
    message = "The database's disk is full or cannot be written. Writes fail until its operator frees space."
    remedy = "Free some space on its disk, and check that its files can be written."


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0]


def _parse(address: str) -> URL:
    try:
        url = make_url(address)
    except (exc.ArgumentError, ValueError):
        raise DataError(f"CAUSPREF_DATABASE_URL is not a URL. {URL_REMEDY}") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        _check_postgresql(url)
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(drivername="sqlite")
    raise DataError(f"CAUSPREF_DATABASE_URL must name PostgreSQL or a SQLite file. {URL_REMEDY}")


def _check_postgresql(url: URL) -> None:
    from psycopg import pq

    if "@" in (url.host or ""):  # the rest of the password, which a failure to connect would print
        raise DataError("The password in CAUSPREF_DATABASE_URL has an @. Write that as %40.")
    known = {option.keyword.decode() for option in pq.Conninfo.get_defaults()}
    for name in sorted(url.query.keys() - known):
        raise DataError(f"CAUSPREF_DATABASE_URL sets {name!r}, which is not a libpq parameter. Remove it.")


def _sqlite_engine(url: URL) -> Engine:
    arguments = {"isolation_level": None, "timeout": WAIT_SECONDS}  # transactions are begun by hand
    # Last in, first out: a connection keeps its cache of pages only while no other one writes.
    engine = create_engine(
        url, connect_args=arguments, hide_parameters=True, max_overflow=-1, pool_use_lifo=True
    )
    event.listen(engine, "connect", _prepare_sqlite)
    return engine


def _prepare_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    while True:  # changing the journal mode does not wait for a lock by itself
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    for pragma in SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _postgresql_engine(url: URL) -> Engine:
    defaults = {"connect_timeout": 3, "keepalives_idle": 10, "tcp_user_timeout": 30_000}
    arguments = {name: value for name, value in defaults.items() if name not in url.query}
    return create_engine(
        url,
        # No prepared statements: behind a pooler, the next transaction may have another session.
        connect_args=arguments | {"client_encoding": "utf8", "prepare_threshold": None},
        hide_parameters=True,
        pool_pre_ping=True,
        pool_size=8,
        max_overflow=8,
        pool_timeout=WAIT_SECONDS,
    )


def _changes(connection: Connection) -> object:
    """A value that differs once the transaction has changed a row."""
    function = func.txid_current_if_assigned if is_postgresql(connection) else func.total_changes
    return connection.scalar(select(function()))


def is_postgresql(connection: Connection) -> bool:
    return connection.dialect.name == "postgresql"


def upsert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that takes an ON CONFLICT clause."""
    return postgresql.insert(table) if is_postgresql(connection) else sqlite.insert(table)


def put_rows(
    connection: Connection, table: Table, rows: Sequence[Mapping[str, object]], *replace: str
) -> None:
    """Insert rows. One whose primary key is stored already replaces the columns named."""
    if rows:
        statement = upsert(connection, table)
        replaced = {name: statement.excluded[name] for name in replace}
        connection.execute(
            statement.on_conflict_do_update(index_elements=table.primary_key, set_=replaced), rows
        )


def take_lock(connection: Connection, lock: Lock, *, shared: bool = False) -> None:
    """Held until the transaction ends."""
    if is_postgresql(connection):
        take = func.pg_advisory_xact_lock_shared if shared else func.pg_advisory_xact_lock
        connection.execute(select(take(int(lock))))


def try_sharing(connection: Connection, lock: Lock) -> bool:
    """As a shared `take_lock`, but False at once if another transaction has the lock to itself."""
    attempt = select(func.pg_try_advisory_xact_lock_shared(int(lock)))
    return not is_postgresql(connection) or bool(connection.scalar(attempt))


def now(connection: Connection) -> float:
    """Seconds since the epoch by the database's clock, the one that all machines agree on."""
    if is_postgresql(connection):
        return float(connection.execute(text("SELECT extract(epoch FROM clock_timestamp())")).scalar_one())
    return time.time()


def in_batches(values: Sequence[T]) -> Iterator[Sequence[T]]:
    """Slices short enough for an IN clause."""
    for start in range(0, len(values), IDS_PER_STATEMENT):
        yield values[start : start + IDS_PER_STATEMENT]


def rows_among(
    connection: Connection, query: Select[Any], key: Column[str], values: Sequence[str]
) -> Iterator[Row[Any]]:
    """The rows whose `key` is one of `values`, however many those are."""
    for some in in_batches(values):
        yield from connection.execute(query.where(key.in_(some))).all()


def serial_number(name: str) -> int:
    """The row number that `name` spells, or else 0, which no row has."""
    return int(name) if name.isascii() and name.isdigit() and len(name) < 10 and name[0] != "0" else 0
