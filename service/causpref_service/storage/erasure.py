"""Erasing a user, and telling the replicas whose events have gone."""

from collections.abc import Sequence

from sqlalchemy import Connection, delete, select, update

from causpref.data.live_events import user_keys
from causpref_service.storage.database import Lock, in_batches, rows_among, take_lock, upsert
from causpref_service.storage.state import advance, recall, remember
from causpref_service.storage.tables import erasures, events, experiment_users, history_summaries, users
from causpref_service.storage.users import digest

ERASED_SENDER = ""  # in `merged_from`: the visitor was erased, so the event counts toward no trend
RECENT = "recent_erasures"  # a fact: for some values of the counter `rewrites`, the `user_keys` erased
MOST_RECENT = 200  # erasures. A replica that has missed more counts its trend afresh
MOST_KEYS = 100  # in one erasure, likewise


def erase_user(connection: Connection, user_id: str) -> list[str]:
    """The ids erased, or none if the user was not stored. They are remembered even so, for later imports."""
    advance(connection, "data")
    take_lock(connection, Lock.ERASURE)  # waits for feedback in flight, which could add an event
    was_stored = connection.scalar(select(users.c.stamp).where(users.c.user_id == user_id)) is not None
    erased = purge(connection, [user_id])
    return erased if was_stored else []


def purge(connection: Connection, ids: Sequence[str]) -> list[str]:
    """Erase these users and the visitors who were merged into them, and give all those ids."""
    ids = _with_visitors(connection, ids)
    tombstones = [{"digest": digest(user_id)} for user_id in ids]
    connection.execute(upsert(connection, erasures).on_conflict_do_nothing(), tombstones)
    changed = 0
    for some in in_batches(ids):
        changed += connection.execute(delete(events).where(events.c.user_id.in_(some))).rowcount
        unlink = update(events).where(events.c.merged_from.in_(some)).values(merged_from=ERASED_SENDER)
        changed += connection.execute(unlink).rowcount
        for table in (experiment_users, history_summaries, users):
            connection.execute(delete(table).where(table.c.user_id.in_(some)))
    if changed:
        rewrite = advance(connection, "rewrites")
        if len(ids) <= MOST_KEYS:
            recent = [*(recall(connection, RECENT) or ()), [rewrite, user_keys(ids).tolist()]]
            remember(connection, RECENT, recent[-MOST_RECENT:])
    return ids


def erased_between(connection: Connection, earlier: int, later: int) -> tuple[list[int], bool]:
    """The `user_keys` erased between two values of `rewrites`, and whether nothing else was rewritten."""
    found = [keys for rewrite, keys in recall(connection, RECENT) or () if earlier < rewrite <= later]
    return [key for keys in found for key in keys], len(found) == later - earlier


def _with_visitors(connection: Connection, ids: Sequence[str]) -> list[str]:
    """A retry or an import could bring a visitor's events again, under the id that they were sent with."""
    visitors = select(events.c.merged_from).distinct().where(events.c.merged_from != ERASED_SENDER)
    found = set[str]()
    new = set(ids)
    while new:
        found |= new
        new = {row[0] for row in rows_among(connection, visitors, events.c.user_id, list(new))} - found
    return sorted(found)
