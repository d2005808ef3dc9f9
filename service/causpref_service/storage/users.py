"""Users, and which ids have been erased."""

import hashlib
import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, select
from typing_extensions import TypedDict

from causpref.data.columns import Value
from causpref_service.errors import NotFoundError
from causpref_service.storage import features
from causpref_service.storage.bulk import insert_columns
from causpref_service.storage.database import in_batches, put_rows, rows_among
from causpref_service.storage.state import advance, remember
from causpref_service.storage.tables import (
    erasures,
    events,
    facts,
    users,
)
from causpref_service.storage.writes import as_shown, clean_rows, encode_row, merge

RETURNED = "returned:"  # with a digest, names the fact that this user's erasure was ended here
ANY_ERASURE = select(erasures.c.digest).limit(1)


class UserWrite(NamedTuple):
    user_id: str
    features: Mapping[str, object]


class User(TypedDict):
    """`events` is how many are stored."""

    user_id: str
    features: dict[str, Value]
    events: int


def digest(user_id: str) -> str:
    """All that is kept of an erased user: enough to recognise the id when it comes again."""
    return hashlib.sha256(user_id.encode()).hexdigest()


def new_stamp() -> int:
    return secrets.randbits(62)


def write_users(connection: Connection, writes: Sequence[UserWrite]) -> list[str]:
    """Upsert, which also ends an erasure, and name the columns that were new."""
    advance(connection, "data")
    cleaned = clean_rows(connection, "user", [write.features for write in writes])
    ids = sorted({write.user_id for write in writes})  # one order for all writers, so none deadlock
    values = read_features(connection, ids)
    for write, changes in zip(writes, cleaned.rows, strict=True):
        values[write.user_id] = merge(values.get(write.user_id, {}), changes)
    encoded = {user_id: encode_row("user", user_id, values[user_id]) for user_id in ids}
    _upsert(connection, encoded, "features", "stamp")
    for some in in_batches([digest(user_id) for user_id in ids]):
        ended = delete(erasures).where(erasures.c.digest.in_(some)).returning(erasures.c.digest)
        for returned in connection.scalars(ended).all():
            remember(connection, RETURNED + returned, True)
    return cleaned.new_columns


def touch_users(connection: Connection, ids: Iterable[str]) -> None:
    """Make sure that these users exist, and outdate whatever is cached about them."""
    _upsert(connection, dict.fromkeys(sorted(ids), features.EMPTY), "stamp")


def lock_users(connection: Connection, ids: Iterable[str]) -> None:
    """Make sure that these users exist, and lock their rows, so that each one's events commit in id order."""
    ids = sorted(ids)  # one order for all writers, so none deadlock
    columns: dict[str, Sequence[object]] = {
        "user_id": ids,
        "features": [features.EMPTY] * len(ids),
        "stamp": [new_stamp()] * len(ids),
    }
    insert_columns(connection, users, columns, "ON CONFLICT (user_id) DO UPDATE SET stamp = 0 WHERE false")


def read_features(connection: Connection, ids: Sequence[str]) -> dict[str, dict[str, Value]]:
    rows = rows_among(connection, select(users), users.c.user_id, ids)
    return {row.user_id: features.decode(row.features) for row in rows}


def read_user(connection: Connection, user_id: str) -> User:
    values = read_features(connection, [user_id]).get(user_id)
    if values is None:
        raise unknown_user(user_id)
    count = connection.execute(select(func.count()).where(events.c.user_id == user_id)).scalar_one()
    return User(user_id=user_id, features=as_shown(connection, "user", values), events=count)


def unknown_user(user_id: str) -> NotFoundError:
    return NotFoundError(f"There is no user {user_id!r}. Check the id, or add them with POST /users.")


def erased_among(connection: Connection, ids: Iterable[str]) -> set[str]:
    if connection.scalar(ANY_ERASURE) is None:
        return set()
    by_digest = {digest(user_id): user_id for user_id in ids}
    rows = rows_among(connection, select(erasures), erasures.c.digest, list(by_digest))
    return {by_digest[row.digest] for row in rows}


def returned_digests(connection: Connection) -> set[str]:
    """Of the users who were erased, and then posted again."""
    names = connection.scalars(select(facts.c.name).where(facts.c.name.startswith(RETURNED)))
    return {name.removeprefix(RETURNED) for name in names}


def _upsert(connection: Connection, encoded: Mapping[str, str], *replace: str) -> None:
    stamp = new_stamp()
    rows = [{"user_id": user_id, "features": stored, "stamp": stamp} for user_id, stored in encoded.items()]
    put_rows(connection, users, rows, *replace)
