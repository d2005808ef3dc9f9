"""Keys in the model store that belong to no version, each with the time from which it may be deleted.

Only what is noted here is ever deleted. A key that the database does not know may be another
deployment's, or newer than the backup that the database was restored from.
"""

from collections.abc import Collection

from sqlalchemy import Connection

from causpref_service.storage.database import now
from causpref_service.storage.state import advance, recall, remember

FACT = "orphaned_checkpoints"


def note_orphans(connection: Connection, keys: Collection[str], grace_seconds: float = 0) -> None:
    advance(connection, "registry")
    remember(connection, FACT, _noted(connection) | dict.fromkeys(keys, now(connection) + grace_seconds))


def forget_orphans(connection: Connection, keys: Collection[str]) -> None:
    advance(connection, "registry")
    remember(connection, FACT, {key: due for key, due in _noted(connection).items() if key not in keys})


def due_orphans(connection: Connection) -> list[str]:
    moment = now(connection)
    return [key for key, due in _noted(connection).items() if due <= moment]


def _noted(connection: Connection) -> dict[str, float]:
    return recall(connection, FACT) or {}
