"""From a checked query to the Recommender's reply."""

import asyncio
from functools import partial
from typing import cast

import orjson
from pydantic import ValidationError

from causpref import Recommender
from causpref.data.cleaning import readable_features
from causpref.query import Query
from causpref.responses import Explanation, Notice, Recommendations, SimilarItems
from causpref_service.api.bodies import ExplainQuery, QueryBody, RecommendQuery, SimilarQuery
from causpref_service.api.limits import check_features, check_k
from causpref_service.api.problems import invalid
from causpref_service.api.service import Service
from causpref_service.serving.loading import with_changes
from causpref_service.storage import items
from causpref_service.storage.profiles import StoredProfile
from causpref_service.storage.state import read_columns

UNKNOWN_USER = Notice(
    code="unknown_user",
    field="user_id",
    message="This user is not stored, so they were treated as a new one.",
)
TRIAL_ID = "trial"  # it is unsigned, so it credits nothing


class ServedRecommendations(Recommendations):
    """Send `recommendation_id` with the feedback that this list leads to."""

    recommendation_id: str


async def recommend_json(service: Service, body: bytes, trial: bool = False) -> bytes:
    """The whole of `POST /recommend`, bytes to bytes. A trial comes from no real user."""
    try:
        query = RecommendQuery.model_validate_json(body or b"{}")
    except ValidationError as error:
        raise invalid(error.errors(include_input=False), RecommendQuery) from None
    return orjson.dumps(await recommend(service, query, trial), option=orjson.OPT_SERIALIZE_NUMPY)


async def recommend(service: Service, body: RecommendQuery, trial: bool = False) -> ServedRecommendations:
    check_k(body.k, service.settings)
    profile = None if body.user_id is None else await _stored_user(service, body.user_id)
    recommender, assignment = service.model.for_user(body.user_id)
    query = _query(service, recommender, body, profile)
    # Requests that arrive together take each step in turn, so its code stays in the processor's cache.
    await asyncio.sleep(0)
    reply = recommender.quick_answer(query) or await service.scoring.run(partial(recommender.answer, query))
    await asyncio.sleep(0)
    if body.user_id is not None:
        reply["warnings"] = _for_stored_user(reply["warnings"], body, profile)
    if body.cursor is None and not trial:
        service.drift.observe(query.features, body.user_id)
    observe(service, reply)
    served = cast(ServedRecommendations, reply)
    served["recommendation_id"] = (
        TRIAL_ID
        if trial
        else service.lists.count(recommender.version, body.placement or "", body.user_id, assignment)
    )
    return served


def observe(service: Service, reply: Recommendations) -> None:
    """Sees every answered recommendation, on the event loop: whatever monitors requests belongs here."""
    for warning in reply["warnings"]:
        service.metrics.warnings.labels(warning["code"]).inc()


async def explain(service: Service, body: ExplainQuery) -> Explanation:
    profile = None if body.user_id is None else await _stored_user(service, body.user_id)
    recommender, hidden = await _knowing(service, body.item_id, body.user_id)
    query = _query(service, recommender, body, profile)
    check_features(body.what_if or {}, recommender.request_columns, ("what_if",), service.settings)
    query.exhaustive = True  # a rank takes every item's score
    if hidden:
        query.exclude = [*query.exclude, body.item_id]
    work = partial(recommender.explanation, body.item_id, query, body.what_if)
    reply = work() if recommender.is_quick(query) else await service.scoring.run(work)
    if body.user_id is not None:
        reply["warnings"] = _for_stored_user(reply["warnings"], body, profile)
    return reply


async def similar(service: Service, body: SimilarQuery) -> SimilarItems:
    check_k(body.k, service.settings)
    profile = None if body.user_id is None else await _stored_user(service, body.user_id)
    recommender, _ = await _knowing(service, body.item_id)
    query = recommender.query(body.layer() | {"history": None if profile is None else profile.history})
    return await service.scoring.run(partial(recommender.similar_to, body.item_id, query))


async def _knowing(service: Service, item_id: str, user_id: str | None = None) -> tuple[Recommender, bool]:
    """This user's model, with this item shown for one request if it is hidden; and whether it is."""
    recommender, _ = service.model.for_user(user_id)
    if service.store is None or recommender.pipeline.catalogue.row(item_id) is not None:
        return recommender, False
    hidden, columns = await service.store.read(
        lambda connection: (items.hidden_item(connection, item_id), read_columns(connection, "item"))
    )
    if not hidden:
        return recommender, False
    return await service.scoring.run(partial(with_changes, recommender, hidden, columns)), True


def _for_stored_user(warnings: list[Notice], body: QueryBody, profile: StoredProfile | None) -> list[Notice]:
    """A stored history may name items since withdrawn, which is no mistake of the caller's."""
    if profile is None:
        return [UNKNOWN_USER, *warnings]
    return [w for w in warnings if body.history or (w["code"], w["field"]) != ("unknown_item", "history")]


async def _stored_user(service: Service, user_id: str) -> StoredProfile | None:
    if service.store is None:
        return None
    profiles = service.store.profiles
    return profiles.peek(user_id) or await service.store.reads.run(partial(profiles.load, user_id))


def _query(
    service: Service, recommender: Recommender, body: QueryBody, profile: StoredProfile | None
) -> Query:
    check_features(body.features or {}, recommender.request_columns, ("features",), service.settings)
    query = recommender.query(body.layer(), exclude_seen=service.settings.exclude_seen)
    if profile is not None:
        query.features = {**readable_features(recommender.user_columns, profile.features), **query.features}
        query.history = [*profile.history, *query.history] if query.history else profile.history
    return query
