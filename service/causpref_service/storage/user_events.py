"""One user's events, as they are stored."""

from sqlalchemy import Connection, select
from typing_extensions import TypedDict

from causpref.data.columns import Value
from causpref_service.storage import features
from causpref_service.storage.tables import events
from causpref_service.storage.users import read_features, unknown_user


class StoredEvent(TypedDict):
    """`timestamp` is in seconds since 1970. What the event did not give is null."""

    item_id: str
    timestamp: float | None
    event: str | None
    rating: float | None
    weight: float | None
    basket_id: str | None
    event_id: str | None
    slot: int | None
    value: float | None
    recommendation_id: str | None
    context: dict[str, Value]


class EventPage(TypedDict):
    user_id: str
    events: list[StoredEvent]
    next_cursor: str | None


def read_events(connection: Connection, user_id: str, limit: int, before: int | None) -> EventPage:
    """The last to arrive come first, so events that arrive meanwhile shift no page."""
    if not read_features(connection, [user_id]):
        raise unknown_user(user_id)
    query = select(events).where(events.c.user_id == user_id).order_by(events.c.id.desc()).limit(limit + 1)
    rows = connection.execute(query if before is None else query.where(events.c.id < before)).all()
    page = [
        StoredEvent(
            item_id=row.item_id,
            timestamp=row.timestamp,
            event=row.event,
            rating=row.rating,
            weight=row.weight,
            basket_id=row.basket_id,
            event_id=row.event_id,
            slot=row.slot,
            value=row.value,
            recommendation_id=row.recommendation_id,
            context=features.decode(row.context or features.EMPTY),
        )
        for row in rows[:limit]
    ]
    cursor = str(rows[limit - 1].id) if len(rows) > limit else None
    return EventPage(user_id=user_id, events=page, next_cursor=cursor)
