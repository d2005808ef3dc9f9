"""Events that arrive one request at a time."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection
from typing_extensions import TypedDict

from causpref_service.storage.database import Lock, take_lock, upsert
from causpref_service.storage.histories import summarise_overdue
from causpref_service.storage.items import known_items
from causpref_service.storage.tables import events
from causpref_service.storage.users import erased_among, touch_users
from causpref_service.storage.watermark import announce_events
from causpref_service.storage.writes import clean_rows, encode_row, merge


class NewEvent(NamedTuple):
    user_id: str
    item_id: str
    timestamp: float | None = None  # None is now
    rating: float | None = None
    event: str | None = None
    event_id: str | None = None
    weight: float | None = None
    basket_id: str | None = None
    context: Mapping[str, object] | None = None
    recommendation_id: str | None = None
    slot: int | None = None
    value: float | None = None


class FeedbackReceipt(TypedDict):
    """Each event is `accepted`, one of the `duplicates`, or dropped because its user was `erased`.

    `future_timestamps` counts the accepted events that were dated after their arrival, and now bear its time.
    """

    accepted: int
    duplicates: int
    erased: int
    unknown_items: int
    future_timestamps: int


def record(connection: Connection, batch: Sequence[NewEvent]) -> tuple[FeedbackReceipt, list[NewEvent]]:
    """The receipt, and the events that were accepted."""
    rows = _rows(connection, batch)  # first: a new column takes a lock that an erasure takes before its own
    take_lock(connection, Lock.ERASURE, shared=True)
    erased = erased_among(connection, {event.user_id for event in batch})
    kept = [row for row in rows if row["user_id"] not in erased]
    user_ids, item_ids = (sorted({row[key] for row in kept}) for key in ("user_id", "item_id"))
    touch_users(connection, user_ids)
    announce_events(connection)
    insert = upsert(connection, events).on_conflict_do_nothing()
    statement = insert.returning(events.c.event_id, events.c.future_timestamp)
    accepted = connection.execute(statement, kept).all() if kept else []
    summarise_overdue(connection, user_ids)
    receipt = FeedbackReceipt(
        accepted=len(accepted),
        duplicates=len(kept) - len(accepted),
        erased=len(batch) - len(kept),
        unknown_items=len(item_ids) - len(known_items(connection, item_ids)),
        future_timestamps=sum(row.future_timestamp is not None for row in accepted),
    )
    present = [event for event in batch if event.user_id not in erased]
    firsts = {event.event_id: event for event in reversed(present)}
    named = [firsts[row.event_id] for row in accepted if row.event_id is not None]
    return receipt, named + [event for event in present if event.event_id is None]


def _rows(connection: Connection, batch: Sequence[NewEvent]) -> list[dict[str, Any]]:
    arrival = time.time()
    rows: list[dict[str, Any]] = [
        event._asdict() | {"context": None, "future_timestamp": None} for event in batch
    ]
    for row in rows:
        if "\0" in (row["recommendation_id"] or ""):  # no list has such an id, and PostgreSQL cannot store it
            row["recommendation_id"] = None
        if row["timestamp"] is None or row["timestamp"] > arrival:
            row["timestamp"], row["future_timestamp"] = arrival, row["timestamp"]
    if any(event.context for event in batch):
        cleaned = clean_rows(connection, "context", [event.context or {} for event in batch])
        for row, context in zip(rows, cleaned.rows, strict=True):
            if values := merge({}, context):
                row["context"] = encode_row("context", row["item_id"], values)
    return rows
