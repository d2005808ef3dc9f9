"""Events that arrive by request. Several requests' events are stored with one set of statements."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from sqlalchemy import Connection
from typing_extensions import TypedDict

from causpref.retrieval.catalogue import Catalogue
from causpref_service.storage.bulk import insert_columns
from causpref_service.storage.database import Lock, take_lock
from causpref_service.storage.histories import summarise_now_and_then
from causpref_service.storage.items import known_items
from causpref_service.storage.tables import events
from causpref_service.storage.users import erased_among, lock_users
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


class Recorded(NamedTuple):
    receipt: FeedbackReceipt
    accepted: list[NewEvent]


def record(connection: Connection, batch: Sequence[NewEvent]) -> Recorded:
    return record_batches(connection, [batch])[0][0]


def record_batches(
    connection: Connection, batches: Sequence[Sequence[NewEvent]], catalogue: Catalogue | None = None
) -> tuple[list[Recorded], list[str]]:
    """What became of each batch, and the context names that were new.

    A model's `catalogue` spares looking up the items that it lists.
    """
    arrival = time.time()
    given = list(chain.from_iterable(batches))
    # First, since a new name takes a lock that an erasure takes before its own.
    contexts, new_names = _encoded_contexts(connection, given)
    take_lock(connection, Lock.ERASURE, shared=True)
    erased = erased_among(connection, {event.user_id for event in given})
    kept = [event for event in given if event.user_id not in erased]
    contexts = [text for event, text in zip(given, contexts, strict=True) if event.user_id not in erased]
    new_ids = _insert(connection, kept, contexts, arrival) if kept else set()
    item_ids = list({event.item_id for event in kept})
    doubtful = item_ids if catalogue is None else catalogue.absent(item_ids)
    unknown = set(doubtful) - known_items(connection, doubtful)

    recorded = []
    for batch in batches:
        present = [event for event in batch if event.user_id not in erased]
        accepted = []
        for event in present:
            if event.event_id is None or event.event_id in new_ids:
                new_ids.discard(event.event_id)  # any later one with this id is a duplicate
                accepted.append(event)
        receipt = FeedbackReceipt(
            accepted=len(accepted),
            duplicates=len(present) - len(accepted),
            erased=len(batch) - len(present),
            unknown_items=len(unknown.intersection(event.item_id for event in present)) if unknown else 0,
            future_timestamps=sum((event.timestamp or 0) > arrival for event in accepted),
        )
        recorded.append(Recorded(receipt, accepted))
    return recorded, new_names


def _insert(
    connection: Connection, batch: Sequence[NewEvent], contexts: Sequence[str | None], arrival: float
) -> set[str | None]:
    """Store the events, and give those of their `event_id`s that were not stored before."""
    columns: dict[str, Sequence[Any]] = dict(zip(NewEvent._fields, zip(*batch, strict=True), strict=True))
    times = columns["timestamp"]
    columns["timestamp"] = [arrival if given is None or given > arrival else given for given in times]
    columns["future_timestamp"] = [given if given and given > arrival else None for given in times]
    columns["context"] = contexts
    # No list has an id with a NUL in it, and PostgreSQL could not store one.
    lists = columns["recommendation_id"]
    columns["recommendation_id"] = [None if name and "\0" in name else name for name in lists]
    used = {name: values for name, values in columns.items() if values.count(None) < len(batch)}

    added = Counter(columns["user_id"])
    lock_users(connection, added)
    announce_events(connection)
    returning = " RETURNING event_id" if "event_id" in used else ""
    inserted = insert_columns(connection, events, used, f"ON CONFLICT DO NOTHING{returning}")
    summarise_now_and_then(connection, added)
    return {row[0] for row in inserted}


def _encoded_contexts(
    connection: Connection, batch: Sequence[NewEvent]
) -> tuple[list[str | None], list[str]]:
    """Each event's context as it is stored, and the names that are new."""
    if not any(event.context for event in batch):
        return [None] * len(batch), []
    cleaned = clean_rows(connection, "context", [event.context or {} for event in batch])
    contexts = [
        encode_row("context", event.item_id, values) if (values := merge({}, context)) else None
        for event, context in zip(batch, cleaned.rows, strict=True)
    ]
    return contexts, cleaned.new_columns
