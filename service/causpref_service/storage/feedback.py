"""Events that arrive one request at a time."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection
from typing_extensions import TypedDict

from causpref_service.storage.database import Lock, take_lock, upsert
from causpref_service.storage.items import known_items
from causpref_service.storage.tables import events
from causpref_service.storage.users import erased_among, touch_users


class Event(NamedTuple):
    user_id: str
    item_id: str
    timestamp: float | None = None  # None is now
    rating: float | None = None
    event: str | None = None
    event_id: str | None = None


class FeedbackReceipt(TypedDict):
    """Each event is `accepted`, one of the `duplicates`, or dropped because its user was `erased`."""

    accepted: int
    duplicates: int
    erased: int
    unknown_items: int


def record(connection: Connection, batch: Sequence[Event]) -> FeedbackReceipt:
    take_lock(connection, Lock.ERASURE, shared=True)
    erased = erased_among(connection, {event.user_id for event in batch})
    kept = [event for event in batch if event.user_id not in erased]
    touch_users(connection, {event.user_id for event in kept})
    accepted = _insert(connection, kept) if kept else 0
    item_ids = sorted({event.item_id for event in kept})
    unknown = len(item_ids) - len(known_items(connection, item_ids))
    return FeedbackReceipt(
        accepted=accepted,
        duplicates=len(kept) - accepted,
        erased=len(batch) - len(kept),
        unknown_items=unknown,
    )


def _insert(connection: Connection, batch: Sequence[Event]) -> int:
    arrival = {"timestamp": time.time()}
    rows = [event._asdict() | (arrival if event.timestamp is None else {}) for event in batch]
    statement = upsert(connection, events).on_conflict_do_nothing().returning(events.c.id)
    return len(connection.execute(statement, rows).all())
