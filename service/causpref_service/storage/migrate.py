"""Bring a database's schema up to date, once, however many processes start together."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from causpref.errors import DataError
from causpref_service.storage.database import Database, Lock, take_lock
from causpref_service.storage.histories import summarise_long_histories
from causpref_service.storage.tables import metadata

HEAD = "0006"  # known here so that an ordinary start need not import Alembic


def migrate(database: Database) -> None:
    with database.reading() as connection:
        if _revision(connection) == HEAD:
            return
    with database.writing(patient=True) as connection:
        take_lock(connection, Lock.MIGRATION)
        _upgrade(connection)
    summarise_long_histories(database)


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def _upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config
    from alembic.script import ScriptDirectory

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    found = _revision(connection)
    if found is not None and found not in known:
        raise DataError(
            f"The database has schema {found}, from a newer CausPref or from another program; this one "
            f"knows up to {HEAD}. Upgrade CausPref, or name another database."
        )
    if found is None and (taken := metadata.tables.keys() & inspect(connection).get_table_names()):
        raise DataError(
            f"The database already has a table {min(taken)!r} that CausPref did not make. "
            "Give CausPref a database of its own in CAUSPREF_DATABASE_URL."
        )
    command.upgrade(config, "head")
