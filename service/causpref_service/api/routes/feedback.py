"""Feedback, the conversions that it credits, and the names of its context."""

from collections.abc import Sequence
from operator import attrgetter

import orjson
from pydantic import ValidationError
from typing_extensions import TypedDict

from causpref_service.api.problems import invalid
from causpref_service.api.routing import PathId, TheService, TheStore, check_id, router
from causpref_service.api.service import Service
from causpref_service.api.write_bodies import Feedback, PostedEvent
from causpref_service.api.writer import FeedbackRequest
from causpref_service.storage.context import delete_context
from causpref_service.storage.feedback import FeedbackReceipt, NewEvent
from causpref_service.storage.state import read_columns

routes = router("Data")
MOST_UNKNOWN_EVENTS = 20  # names in one reply
EVENT_FIELDS = attrgetter(*NewEvent._fields)


class Receipt(FeedbackReceipt):
    """Each event is `accepted`, one of the `duplicates`, or dropped because its user was `erased`.

    `converted` counts the lists that these events converted, and `unknown_recommendations` the ids among
    them that are unknown, altered or expired. `unknown_events` lists up to 20 names that the live model has
    no rule for and never met.
    """

    converted: int
    unknown_recommendations: int
    unknown_events: list[str]


class ContextName(TypedDict):
    name: str
    type: str


class ContextNames(TypedDict):
    context: list[ContextName]


@routes.post("/feedback")
async def post_feedback(body: Feedback, service: TheService) -> Receipt:
    """Store events. They shape their users' next recommendations, everyone's trend, and the next training."""
    return await store_feedback(service, body.events)  # the gateway answers first, with `feedback_json`


async def feedback_json(service: Service, body: bytes) -> bytes:
    """The whole of `POST /feedback`, bytes to bytes."""
    service.writable()
    try:
        feedback = Feedback.model_validate_json(body or b"{}")
    except ValidationError as error:
        raise invalid(error.errors(include_input=False), Feedback) from None
    return orjson.dumps(await store_feedback(service, feedback.events))


async def store_feedback(service: Service, posted: Sequence[PostedEvent]) -> Receipt:
    store = service.writable()
    events = [NewEvent._make(EVENT_FIELDS(event)) for event in posted]
    ids = {event.recommendation_id for event in events if event.recommendation_id is not None}
    lists = {name: served for name in ids if (served := service.lists.served_list(name)) is not None}
    outcome = await store.writer.feedback.write(FeedbackRequest(events, lists), len(events))
    service.metrics.events.inc(outcome.receipt["accepted"])
    for group in outcome.converted:
        service.metrics.conversions.labels(group.version, group.placement).inc()
    names = {event.event for event in events if event.event is not None}
    return {
        **outcome.receipt,
        "converted": len(outcome.converted),
        "unknown_recommendations": len(ids) - len(lists),
        "unknown_events": store.replica.unknown_events(names)[:MOST_UNKNOWN_EVENTS],
    }


@routes.get("/context")
async def list_context(store: TheStore) -> ContextNames:
    """The names that events' context has had, each with the type that its first values gave it."""
    columns = await store.read(lambda connection: read_columns(connection, "context"))
    return ContextNames(context=[ContextName(name=column.name, type=column.type) for column in columns])


@routes.delete("/context/{name:text}", status_code=204)
async def free_context(name: PathId, service: TheService, store: TheStore) -> None:
    """Free a name and its type, and delete its values from the stored events. It reads every event."""
    check_id(name, "name", service)
    await store.write(lambda connection: delete_context(connection, name), served=True)
