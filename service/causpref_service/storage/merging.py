"""A visitor who logs in."""

from collections.abc import Sequence

from sqlalchemy import Connection, delete, func, select, update
from typing_extensions import TypedDict

from causpref_service.errors import ConflictError
from causpref_service.storage.database import rows_among
from causpref_service.storage.histories import summarise_overdue
from causpref_service.storage.state import advance
from causpref_service.storage.tables import events, experiment_users, history_summaries, users
from causpref_service.storage.users import erased_among, read_features, touch_users
from causpref_service.storage.writes import encode_row


class Merged(TypedDict):
    """What passed to the account: the number of `events`, and the names of the `features`."""

    user_id: str
    events: int
    features: list[str]


def known_among(connection: Connection, ids: Sequence[str]) -> set[str]:
    """Those who have anything to pass on: a stored user, or one who has a place in an experiment."""
    columns = (users.c.user_id, experiment_users.c.user_id)
    return {row[0] for column in columns for row in rows_among(connection, select(column), column, ids)}


def merge_users(connection: Connection, visitor: str, account: str) -> Merged:
    """Each event remembers the id that it was sent under, so that a login costs no recount of the trend."""
    advance(connection, "data")  # imports, erasures and other merges take turns with this
    if erased_among(connection, [account]):
        raise ConflictError(
            f"The user {account!r} was erased, so nothing has changed. POST /users lets them return."
        )
    values = read_features(connection, [visitor, account])
    if visitor in values:
        touch_users(connection, [visitor, account])  # waits for their feedback in flight
    connection.execute(
        update(experiment_users).where(experiment_users.c.user_id == visitor).values(user_id=account)
    )
    if visitor not in values:
        return Merged(user_id=account, events=0, features=[])
    kept = values.get(account, {})
    merged = encode_row("user", account, values[visitor] | kept)
    connection.execute(update(users).where(users.c.user_id == account).values(features=merged))
    moved = connection.execute(
        update(events)
        .where(events.c.user_id == visitor)
        .values(user_id=account, merged_from=func.coalesce(events.c.merged_from, visitor))
    ).rowcount
    connection.execute(delete(history_summaries).where(history_summaries.c.user_id.in_([visitor, account])))
    connection.execute(delete(users).where(users.c.user_id == visitor))
    summarise_overdue(connection, [account])
    return Merged(user_id=account, events=moved, features=sorted(values[visitor].keys() - kept.keys()))
