"""The registry's rows: versions, and the stack of promotions that says which is live."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, delete, insert, select, update

from causpref_service.errors import NotFoundError
from causpref_service.storage.database import now, serial_number
from causpref_service.storage.state import recall, remember
from causpref_service.storage.tables import differences, promotions, versions


@dataclass(frozen=True)
class Version:
    id: int
    folder: str
    created_at: float
    source: str
    revision: int
    last_event: int
    user_features: list[str]
    settings: dict[str, Any]
    metrics: dict[str, Any]
    gate_passed: bool | None
    gate_reason: str | None

    @property
    def name(self) -> str:
        return str(self.id)


def add_version(connection: Connection, suffix: str, **fields: object) -> Version:
    """Its folder is its number and `suffix`, so that a new database never overwrites an old one's models."""
    row = insert(versions).values(folder="", created_at=now(connection), **fields)
    number = connection.execute(row.returning(versions.c.id)).scalar_one()
    connection.execute(update(versions).where(versions.c.id == number).values(folder=f"{number}-{suffix}"))
    return find_version(connection, str(number))


def all_versions(connection: Connection) -> list[Version]:
    """Newest first."""
    return [Version(*row) for row in connection.execute(select(versions).order_by(versions.c.id.desc()))]


def find_version(connection: Connection, name: str) -> Version:
    row = connection.execute(select(versions).where(versions.c.id == serial_number(name))).one_or_none()
    if row is None:
        raise NotFoundError(
            f"There is no version {name!r}. `causpref models list` or GET /models lists them."
        )
    return Version(*row)


def lineage(connection: Connection) -> list[int]:
    """The live version, then those that successive rollbacks would return to."""
    return list(connection.scalars(select(promotions.c.version).order_by(promotions.c.id.desc())))


def live_version(connection: Connection) -> Version | None:
    return next((find_version(connection, str(number)) for number in lineage(connection)), None)


def make_live(connection: Connection, version: Version) -> None:
    withdraw(connection, version.id)
    connection.execute(insert(promotions).values(version=version.id))


def withdraw(connection: Connection, number: int) -> None:
    connection.execute(delete(promotions).where(promotions.c.version == number))


def remove_versions(connection: Connection, numbers: Sequence[int]) -> None:
    connection.execute(delete(promotions).where(promotions.c.version.in_(numbers)))
    connection.execute(delete(differences).where(differences.c.version.in_(numbers)))
    connection.execute(delete(versions).where(versions.c.id.in_(numbers)))


def known_user_features(connection: Connection) -> set[str]:
    return {name for names in connection.scalars(select(versions.c.user_features)) for name in names}


def promotion_held(connection: Connection) -> bool:
    return bool(recall(connection, "promotion_held"))


def hold_promotion(connection: Connection, held: bool) -> None:
    remember(connection, "promotion_held", held)
