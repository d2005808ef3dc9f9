"""Feedback, and the conversions that it credits."""

from collections.abc import Sequence

from sqlalchemy import Connection

from causpref_service.api.limits import limited
from causpref_service.api.routing import TheService, TheStore, briefly, router
from causpref_service.api.write_bodies import Feedback
from causpref_service.results.conversions import credit
from causpref_service.storage import feedback
from causpref_service.storage.conversions import ListGroup
from causpref_service.storage.state import read_rule

routes = router("Data")


class Receipt(feedback.FeedbackReceipt):
    """Each event is `accepted`, one of the `duplicates`, or dropped because its user was `erased`.

    `converted` counts the lists that these events converted, and `unknown_recommendations` the ids among
    them that are unknown, altered or expired.
    """

    converted: int
    unknown_recommendations: int


@routes.post("/feedback")
async def post_feedback(body: Feedback, service: TheService, store: TheStore) -> Receipt:
    """Store events. They shape their users' next recommendations, everyone's trend, and the next training."""
    batch = [feedback.NewEvent(**event.__dict__) for event in body.events]
    model = service.model.recommender
    ids = {event.recommendation_id for event in batch}
    lists = {name: service.lists.served_list(name) for name in ids if name is not None}

    def write(
        connection: Connection, events: Sequence[feedback.NewEvent]
    ) -> tuple[feedback.FeedbackReceipt, list[ListGroup]]:
        receipt, accepted = feedback.record(connection, events)
        rule = read_rule(connection) if model is None else model.rule  # the same for both arms
        named = [
            (served, event.user_id)
            for event in accepted
            if (served := lists.get(event.recommendation_id or ""))
            and rule.accepts(event.rating, event.event, event.weight)
        ]
        return receipt, credit(connection, named)

    values = [event.context or {} for event in batch]
    receipt, converted = await store.write(limited(service.settings, "context", values, write, batch))
    service.metrics.events.inc(receipt["accepted"])
    for group in converted:
        service.metrics.conversions.labels(group.version, group.placement).inc()
    if any(values):  # a request may use a new context name at once
        await briefly(store.writes.run(store.replica.follow_data))
    elif store.replica.has_trend:
        await briefly(store.writes.run(store.replica.follow_events))
    unknown = sum(served is None for served in lists.values())
    return {**receipt, "converted": len(converted), "unknown_recommendations": unknown}
