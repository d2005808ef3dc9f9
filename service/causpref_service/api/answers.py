"""From a checked query to the Recommender's reply."""

from functools import partial
from typing import Any

import orjson
from pydantic import ValidationError

from causpref import Recommender
from causpref.data.cleaning import readable_features
from causpref.responses import Explanation, Notice, Recommendations, SimilarItems
from causpref_service.api.bodies import ExplainQuery, QueryBody, RecommendQuery, SimilarQuery
from causpref_service.api.limits import check_k
from causpref_service.api.problems import invalid
from causpref_service.api.service import Service
from causpref_service.storage.profiles import StoredProfile, load_profile

CURSOR_BYTES_PER_ID = 6
UNKNOWN_USER = Notice(
    code="unknown_user",
    field="user_id",
    message="This user is not stored, so they were treated as a new one.",
)


async def recommend_json(service: Service, body: bytes, trial: bool = False) -> bytes:
    """The whole of `POST /recommend`, bytes to bytes. A trial comes from no real user."""
    try:
        query = RecommendQuery.model_validate_json(body or b"{}")
    except ValidationError as error:
        raise invalid(error.errors(include_input=False), RecommendQuery.model_fields) from None
    return orjson.dumps(await recommend(service, query, trial), option=orjson.OPT_SERIALIZE_NUMPY)


async def recommend(service: Service, query: RecommendQuery, trial: bool = False) -> Recommendations:
    check_k(query.k, service.settings)
    profile = None if query.user_id is None else await _stored_user(service, query.user_id)
    recommender = service.model.current()
    asked = _arguments(service, recommender, query, profile)
    if _is_quick(recommender, asked, query.k, query.exhaustive, query.cursor):
        reply = recommender.recommend(k=query.k, cursor=query.cursor, **asked)
    else:
        reply = await service.scoring.run(
            partial(recommender.recommend, k=query.k, cursor=query.cursor, **asked)
        )
    if query.user_id is not None:
        reply["warnings"] = _for_stored_user(reply["warnings"], query, profile)
    if query.cursor is None and not trial:
        service.drift.observe(asked["features"], query.user_id)
    observe(service, reply)
    return reply


def observe(service: Service, reply: Recommendations) -> None:
    """Sees every answered recommendation, on the event loop: whatever monitors requests belongs here."""
    for warning in reply["warnings"]:
        service.metrics.warnings.labels(warning["code"]).inc()


async def explain(service: Service, query: ExplainQuery) -> Explanation:
    profile = None if query.user_id is None else await _stored_user(service, query.user_id)
    recommender = service.model.current()
    asked = _arguments(service, recommender, query, profile)
    work = partial(recommender.explain, query.item_id, what_if=query.what_if, **asked)
    quick = _is_quick(recommender, asked, 1, exhaustive=True)  # a rank takes every item's score
    reply = work() if quick else await service.scoring.run(work)
    if query.user_id is not None:
        reply["warnings"] = _for_stored_user(reply["warnings"], query, profile)
    return reply


async def similar(service: Service, query: SimilarQuery) -> SimilarItems:
    check_k(query.k, service.settings)
    work = partial(service.model.current().similar, query.item_id, k=query.k, filter=query.filter)
    return await service.scoring.run(work)


def _for_stored_user(warnings: list[Notice], query: QueryBody, profile: StoredProfile | None) -> list[Notice]:
    """A stored history may name items since withdrawn, which is no mistake of the caller's."""
    if profile is None:
        return [UNKNOWN_USER, *warnings]
    return [w for w in warnings if query.history or (w["code"], w["field"]) != ("unknown_item", "history")]


async def _stored_user(service: Service, user_id: str) -> StoredProfile | None:
    if service.store is None:
        return None
    home = service.store.home
    return await service.store.reads.run(partial(load_profile, home.database, home.redis, user_id))


def _arguments(
    service: Service, recommender: Recommender, query: QueryBody, profile: StoredProfile | None
) -> dict[str, Any]:
    features, history, exclude = query.features, query.history or [], query.exclude or []
    exclude_seen = service.settings.exclude_seen if query.exclude_seen is None else query.exclude_seen
    if profile is not None:
        features = readable_features(recommender.user_columns, profile.features) | (features or {})
        history = profile.history(recommender.rule) + history
        exclude = exclude + profile.others(recommender.rule) if exclude_seen else exclude
    return {
        "features": features,
        "history": history,
        "filter": query.filter,
        "candidates": query.candidates,
        "exclude": exclude,
        "exclude_seen": exclude_seen,
        "popularity": query.popularity,
        "exhaustive": query.exhaustive,
    }


def _is_quick(
    recommender: Recommender, asked: dict[str, Any], k: int, exhaustive: bool, cursor: str | None = None
) -> bool:
    return recommender.is_quick(
        k=k,
        history_length=len(asked["history"]),
        filtered=bool(asked["filter"]),
        listed_ids=len(asked["exclude"])
        + len(asked["candidates"] or ())
        + len(cursor or "") // CURSOR_BYTES_PER_ID,
        exhaustive=exhaustive,
    )
