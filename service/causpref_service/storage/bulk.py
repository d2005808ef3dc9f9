"""Whole frames into and out of the database, with no statement or object for each row."""

import io
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import Any

import polars as pl
from sqlalchemy import Connection, Double, Integer, Select, Table

from causpref_service.storage.database import in_batches, is_postgresql

CHUNK_ROWS = 20_000
VALUES_PER_STATEMENT = 30_000  # SQLite takes 32,766
SQLITE_CACHE_KIB = 512 * 1024  # an upper bound; keeps the indexes of a large import in memory
LOOKUP_LIMIT = 50_000  # for more keys than this, the whole table is read
# A plain INSERT of many rows copies each page that it changes to a temporary file, so that it could be undone
# by itself. That doubles what is written, and is never needed, since a failure undoes the whole transaction.
SQLITE_INSERT = "INSERT OR FAIL"


def read_frame(connection: Connection, query: Select[Any]) -> pl.DataFrame:
    """Every row of a query, in the query's order."""
    return pl.concat([pl.DataFrame(schema=_schema(query)), *read_chunks(connection, query)], rechunk=True)


def read_chunks(
    connection: Connection, query: Select[Any], size: int = CHUNK_ROWS
) -> Generator[pl.DataFrame, None, None]:
    with closing(read_rows(connection, query, size)) as chunks:
        for rows in chunks:
            yield pl.DataFrame(rows, schema=_schema(query), orient="row")


def read_rows(connection: Connection, query: Select[Any], size: int) -> Generator[list[Any], None, None]:
    """Lists of plain tuples, straight from the driver."""
    compiled = query.compile(connection, compile_kwargs={"render_postcompile": True})
    values = compiled.params
    driver: Any = connection.connection.driver_connection
    if is_postgresql(connection):
        cursor = driver.cursor(name="frame", binary=True)  # on the server, so that it streams
        cursor.execute(str(compiled), values)
    else:
        cursor = driver.execute(str(compiled), [values[name] for name in compiled.positiontup or ()])
    try:
        while rows := cursor.fetchmany(size):
            yield rows
    finally:
        cursor.close()


def read_matching(connection: Connection, query: Select[Any], key: Any, ids: pl.Series) -> pl.DataFrame:
    """The rows of `query` whose `key` column is among `ids`."""
    if ids.is_empty():
        return read_frame(connection, query.limit(0))
    if len(ids) > LOOKUP_LIMIT:
        return read_frame(connection, query).filter(pl.col(key.name).is_in(ids.implode()))
    return pl.concat(read_frame(connection, query.where(key.in_(some))) for some in in_batches(ids.to_list()))


def write_frame(
    connection: Connection, table: Table, frame: pl.DataFrame, *, replace: Sequence[str] = ()
) -> int:
    """Insert rows in order, and count those written.

    A row whose key exists has its `replace` columns overwritten, or is skipped if there are none.
    """
    if frame.is_empty():
        return 0
    conflict = "ON CONFLICT DO NOTHING"
    if replace:
        key = ", ".join(column.name for column in table.primary_key)
        conflict = f"ON CONFLICT ({key}) DO UPDATE SET " + ", ".join(f"{c} = excluded.{c}" for c in replace)
    write = _insert_postgresql if is_postgresql(connection) else _insert_sqlite
    return write(connection.connection.driver_connection, table.name, conflict, frame)


def append_frame(connection: Connection, table: Table, frame: pl.DataFrame) -> int:
    """Insert rows that cannot conflict with any other."""
    if frame.is_empty() or not is_postgresql(connection):
        return write_frame(connection, table, frame)
    driver: Any = connection.connection.driver_connection
    with driver.cursor() as cursor:
        _copy(cursor, f"{table.name} ({_names(frame)})", frame)
    return frame.height


def insert_columns(
    connection: Connection, table: Table, columns: Mapping[str, Sequence[object]], clause: str
) -> list[Any]:
    """Insert a request's rows, in order, and give any rows that the `clause` after VALUES returns.

    SQLAlchemy's own `insert` takes longer over each row than the database does.
    """
    names = ", ".join(f'"{name}"' for name in columns)
    insert, mark = ("INSERT", "%s") if is_postgresql(connection) else (SQLITE_INSERT, "?")
    marks = f"({', '.join([mark] * len(columns))})"
    rows = zip(*columns.values(), strict=True)
    returned: list[Any] = []
    while some := list(islice(rows, VALUES_PER_STATEMENT // len(columns))):
        statement = f"{insert} INTO {table.name} ({names}) VALUES {', '.join([marks] * len(some))} {clause}"
        result = connection.exec_driver_sql(statement, tuple(chain.from_iterable(some)))
        if result.returns_rows:
            returned += result.all()
    return returned


def _names(frame: pl.DataFrame) -> str:
    return ", ".join(f'"{name}"' for name in frame.columns)


def _insert_sqlite(driver: Any, table: str, conflict: str, frame: pl.DataFrame) -> int:
    """Many rows to a statement: starting and ending one costs more than its row does."""
    usual = driver.execute("PRAGMA cache_size").fetchone()[0]
    driver.execute(f"PRAGMA cache_size = -{SQLITE_CACHE_KIB}")
    written = 0
    row = f"({', '.join('?' * frame.width)})"
    try:
        for chunk in frame.iter_slices(VALUES_PER_STATEMENT // frame.width):
            values: list[object] = [None] * (chunk.height * chunk.width)
            for offset, series in enumerate(chunk):
                values[offset :: chunk.width] = series.to_list()
            rows = ", ".join([row] * chunk.height)
            statement = f"{SQLITE_INSERT} INTO {table} ({_names(frame)}) VALUES {rows} {conflict}"
            written += driver.execute(statement, values).rowcount
    finally:
        driver.execute(f"PRAGMA cache_size = {usual}")
    return written


def _insert_postgresql(driver: Any, table: str, conflict: str, frame: pl.DataFrame) -> int:
    """COPY has no ON CONFLICT, so the rows pass through a temporary table."""
    names = _names(frame)
    with driver.cursor() as cursor:
        cursor.execute(f"CREATE TEMP TABLE incoming AS SELECT 0::bigint AS n, {names} FROM {table} LIMIT 0")
        _copy(cursor, "incoming", frame.with_row_index("n"))
        cursor.execute(f"INSERT INTO {table} ({names}) SELECT {names} FROM incoming ORDER BY n {conflict}")
        written = int(cursor.rowcount)
        cursor.execute("DROP TABLE incoming")
    return written


def _copy(cursor: Any, target: str, frame: pl.DataFrame) -> None:
    with cursor.copy(f"COPY {target} FROM STDIN (FORMAT csv)") as copy:
        for chunk in frame.iter_slices(CHUNK_ROWS):
            buffer = io.BytesIO()
            chunk.write_csv(buffer, include_header=False, quote_style="necessary")
            copy.write(buffer.getvalue())


def _schema(query: Select[Any]) -> dict[str, pl.DataType]:
    return {column.name: _dtype(column.type) for column in query.selected_columns}


def _dtype(kind: object) -> pl.DataType:
    if isinstance(kind, Integer):
        return pl.Int64()
    return pl.Float64() if isinstance(kind, Double) else pl.String()
