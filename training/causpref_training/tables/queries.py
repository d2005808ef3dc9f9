"""The rows of an SQL query, through SQLAlchemy, a batch at a time.

A message names the table and not the URL, and has any password taken out of the driver's text.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import polars as pl

from causpref.errors import DataError
from causpref.locations import with_variables
from causpref_training.tables.frames import value_text
from causpref_training.tables.headers import named_columns
from causpref_training.tables.limits import MAX_TABLE_CELLS, check_cells
from causpref_training.tables.raw import Origin, RawTable, SqlQuery, numbered

if TYPE_CHECKING:
    from sqlalchemy import URL

BATCH_ROWS = 20_000
_CONNECT_SECONDS = 15


def read_query(origin: Origin) -> Iterator[RawTable]:
    """The transaction is rolled back. PostgreSQL is also told that it is read-only."""
    from sqlalchemy import NullPool, create_engine

    query: SqlQuery = origin.source
    url = _parsed_url(origin, query)
    origin.report.form = f"SQL, {url.get_backend_name()}"
    options: dict[str, object] = {"stream_results": True, "no_parameters": True}
    if url.get_backend_name() == "postgresql":
        options["postgresql_readonly"] = True
    try:
        with create_engine(url, poolclass=NullPool, execution_options=options).connect() as connection:
            result = connection.exec_driver_sql(query.text)
            names = list(result.keys())
            done = 0
            while (rows := result.fetchmany(BATCH_ROWS)) or not done:
                check_cells(origin.name, done + len(rows), len(names), MAX_TABLE_CELLS)
                columns = zip(*rows, strict=True) if rows else [()] * len(names)
                cells = [pl.Series(list(map(value_text, values)), dtype=pl.String) for values in columns]
                yield RawTable(origin, named_columns(origin, names, cells), numbered(done + 1, len(rows)))
                if not rows:
                    return
                done += len(rows)
    except DataError:
        raise
    except ImportError as error:
        raise DataError(
            f"Cannot run {origin.name}: its driver, {error.name}, is missing. Install it."
        ) from None
    except Exception as error:  # not every driver's exceptions are wrapped by SQLAlchemy
        reason = _without_passwords(str(getattr(error, "orig", None) or error), url).partition("\n")[0]
        raise DataError(
            f"Cannot run {origin.name}: {reason.rstrip('.')}. Check url and query under [{origin.section}]."
        ) from None


def _parsed_url(origin: Origin, query: SqlQuery) -> "URL":
    from sqlalchemy import make_url
    from sqlalchemy.exc import ArgumentError

    where = f"The url under [{origin.section}]"
    address = with_variables(query.url)
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        raise DataError(f"{where} is no database URL. Write it as postgresql://user@host/name.") from None
    if "@" in f"{url.host}{url.database}" and url.password:  # the password's end, which a driver would print
        raise DataError(f"{where} has an @ in its password. Write that as %40.")
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
        return url.set(query={"connect_timeout": str(_CONNECT_SECONDS), **url.query})
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:") and not url.query:
        file = Path(str(url.database))
        if not file.is_file() and isinstance(query.base, Path):
            file = query.base / file
        if not file.is_file():  # SQLite would create it
            raise DataError(f"{where} names {url.database}, which does not exist. Check the path.")
        return url.set(database=str(file))
    return url


def _without_passwords(text: str, url: "URL") -> str:
    secrets = [str(url.password or "")]
    for name, values in url.normalized_query.items():
        if re.search(r"(?i)pass|pwd|secret|token|key|connect$|credential", name):
            secrets += values
    for secret in filter(None, secrets):
        text = text.replace(secret, "***").replace(quote(secret, safe=""), "***")
    return text
