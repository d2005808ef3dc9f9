"""From a checked query to the Recommender's reply."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import NotRequired, cast

import orjson
from pydantic import ValidationError
from typing_extensions import TypedDict

from causpref import Recommender
from causpref.data.cleaning import readable_features
from causpref.errors import QueryError
from causpref.query import Query
from causpref.recommender import QUICK_WORK
from causpref.responses import Explanation, Notice, Recommendations, SimilarItems
from causpref.retrieval.ranker import LongSearchError
from causpref_service.api.bodies import ExplainQuery, LayerBody, QueryBody, RecommendQuery, SimilarQuery
from causpref_service.api.limits import check_features, check_k
from causpref_service.api.problems import invalid
from causpref_service.api.service import Service
from causpref_service.serving.loading import with_changes
from causpref_service.serving.placements import UserPlacement
from causpref_service.storage import items
from causpref_service.storage.experiments import Assignment
from causpref_service.storage.hidden import hidden_among
from causpref_service.storage.placements import Placement
from causpref_service.storage.profiles import StoredProfile
from causpref_service.storage.state import read_columns

UNKNOWN_USER = Notice(
    code="unknown_user",
    field="user_id",
    message="This user is not stored, so they were treated as a new one.",
)
TRIAL_ID = "trial"  # it is unsigned, so it credits nothing


class Served(TypedDict):
    recommendation_id: str
    holdout: NotRequired[bool]


class ServedRecommendations(Recommendations, Served):
    """Send `recommendation_id` with the feedback that this list leads to.

    A user who is held out gets no items and `holdout: true`. Show them what you showed before, or nothing.
    """


class ServedSimilarItems(SimilarItems, Served):
    """`recommendation_id` and `holdout` are as in the reply of `/recommend`."""


async def recommend_json(service: Service, body: bytes, trial: bool = False) -> bytes:
    """The whole of `POST /recommend`, bytes to bytes. A trial comes from no real user."""
    try:
        query = RecommendQuery.model_validate_json(body or b"{}")
    except ValidationError as error:
        raise invalid(error.errors(include_input=False), RecommendQuery) from None
    return orjson.dumps(await recommend(service, query, trial), option=orjson.OPT_SERIALIZE_NUMPY)


async def recommend(service: Service, body: RecommendQuery, trial: bool = False) -> ServedRecommendations:
    profile = None if body.user_id is None else await _stored_user(service, body.user_id)
    recommender, assignment = service.model.for_user(body.user_id)
    user_placement = service.placements.for_user(body.placement, body.user_id)
    query, reply = await _ranked(service, recommender, body, profile, user_placement.placement)
    if body.cursor is None and not trial:
        service.drift.observe(query.features, body.user_id)
    for warning in reply["warnings"]:
        service.metrics.warnings.labels(warning["code"]).inc()
    served = cast(ServedRecommendations, reply)
    _serve(service, served, body, user_placement, assignment, trial)
    if user_placement.is_held_out:
        served["next_cursor"] = None
    return served


async def preview(service: Service, body: RecommendQuery, placement: Placement) -> Recommendations:
    profile = None if body.user_id is None else await _stored_user(service, body.user_id)
    _, reply = await _ranked(service, service.model.current(), body, profile, placement)
    return reply


async def explain(service: Service, body: ExplainQuery) -> Explanation:
    profile = None if body.user_id is None else await _stored_user(service, body.user_id)
    recommender, _ = service.model.for_user(body.user_id)
    recommender, hidden = await _knowing(service, recommender, body.item_id)
    placement = service.placements.for_user(body.placement, body.user_id).placement
    check_features(body.what_if or {}, recommender.request_columns, ("what_if",), service.settings)
    try:
        query = _query(service, recommender, body, profile, placement)
        await _exclude_hidden(service, recommender, query)
        query.exhaustive = True  # a rank takes every item's score
        if hidden:
            query.exclude = [*query.exclude, body.item_id]
        work = partial(recommender.explanation, body.item_id, query, body.what_if)
        reply = work() if recommender.is_quick(query) else await service.scoring.run(work)
    except QueryError as error:
        raise _attributed(error, body, placement) from None
    if body.user_id is not None:
        reply["warnings"] = _for_stored_user(reply["warnings"], body, profile)
    return reply


async def similar(service: Service, body: SimilarQuery, trial: bool = False) -> ServedSimilarItems:
    check_k(body.k, service.settings)
    profile = None if body.user_id is None else await _stored_user(service, body.user_id)
    recommender, assignment = service.model.for_user(body.user_id)
    recommender, _ = await _knowing(service, recommender, body.item_id)
    user_placement = service.placements.for_user(body.placement, body.user_id)
    placement = user_placement.placement
    request = body.layer() | {"history": None if profile is None else profile.history}
    layers = () if placement is None else placement.layers(None)
    try:
        query = recommender.query(request, layers)
        reply = await service.scoring.run(partial(recommender.similar_to, body.item_id, query))
    except QueryError as error:
        raise _attributed(error, body, placement) from None
    served = cast(ServedSimilarItems, reply)
    _serve(service, served, body, user_placement, assignment, trial)
    return served


async def _ranked(
    service: Service,
    recommender: Recommender,
    body: RecommendQuery,
    profile: StoredProfile | None,
    placement: Placement | None,
) -> tuple[Query, Recommendations]:
    check_k(body.k, service.settings)
    try:
        query = _query(service, recommender, body, profile, placement)
        await _exclude_hidden(service, recommender, query)
        reply = await _answer(service, recommender, query)
    except QueryError as error:
        raise _attributed(error, body, placement) from None
    if body.user_id is not None:
        reply["warnings"] = _for_stored_user(reply["warnings"], body, profile)
    return query, reply


async def _answer(service: Service, recommender: Recommender, query: Query) -> Recommendations:
    """A quick one is made on the event loop, and any other in a thread.

    Requests that arrive together take each step in turn, so that its code stays in the processor's cache.
    While a thread is scoring, each such pause would hand it the interpreter, so there are none.
    """
    if service.scoring.is_busy:
        if (quick := recommender.quick_answer(query)) is not None:
            return quick
    elif recommender.is_quick(query):
        with suppress(LongSearchError):
            await asyncio.sleep(0)
            answer = recommender.begin_answer(query)
            await asyncio.sleep(0)
            page = answer.page(QUICK_WORK)
            await asyncio.sleep(0)
            reply = answer.reply(page)
            await asyncio.sleep(0)
            return reply
    return await service.scoring.run(partial(recommender.answer, query))


def _serve(
    service: Service,
    reply: ServedRecommendations | ServedSimilarItems,
    body: RecommendQuery | SimilarQuery,
    user_placement: UserPlacement,
    version_assignment: Assignment | None,
    trial: bool,
) -> None:
    """Count the list and its user, and give the reply its id.

    A held-out user's list is made and then withheld, so that a request fails alike in both arms.
    """
    if user_placement.is_held_out:
        reply["items"] = []
        reply["holdout"] = True
    if trial:
        reply["recommendation_id"] = TRIAL_ID
        return
    lists = service.lists
    assignment = user_placement.assignment or version_assignment
    if assignment is not None and body.user_id is not None:
        lists.count_user(assignment, body.user_id, body.timestamp if isinstance(body, QueryBody) else None)
    if user_placement.is_held_out:
        reply["recommendation_id"] = lists.held_out_id()
    else:
        item_ids = [item["item_id"] for item in reply["items"]]
        reply["recommendation_id"] = lists.count(
            reply["model_version"], body.placement or "", item_ids, assignment
        )


def _attributed(error: QueryError, body: LayerBody, placement: Placement | None) -> QueryError:
    """An error in a field that the placement gave, and the request did not, names the placement."""
    if placement is None:
        return error
    field = error.field.partition(".")[0]
    is_stored = field not in body.model_fields_set and any(field in layer for layer in placement.all_layers)
    if field != "placement" and not is_stored:
        return error
    return QueryError("placement", f"The stored settings of {placement.name!r} cannot be applied. {error}")


async def _knowing(service: Service, recommender: Recommender, item_id: str) -> tuple[Recommender, bool]:
    """The model, with this item shown for one request if it is hidden; and whether it is."""
    if service.store is None or recommender.pipeline.catalogue.row(item_id) is not None:
        return recommender, False
    hidden, columns = await service.store.read(
        lambda connection: (items.hidden_item(connection, item_id), read_columns(connection, "item"))
    )
    if not hidden:
        return recommender, False
    return await service.scoring.run(partial(with_changes, recommender, hidden, columns)), True


async def _exclude_hidden(service: Service, recommender: Recommender, query: Query) -> None:
    """`rerank` lists candidates that the catalogue lacks, and only the database knows which are hidden."""
    if not query.every_candidate or service.store is None:
        return
    if absent := recommender.pipeline.catalogue.absent(query.candidates or ()):
        query.exclude = [*query.exclude, *await service.store.read(partial(hidden_among, item_ids=absent))]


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
    service: Service,
    recommender: Recommender,
    body: QueryBody,
    profile: StoredProfile | None,
    placement: Placement | None,
) -> Query:
    check_features(body.features or {}, recommender.request_columns, ("features",), service.settings)
    layers = () if placement is None else placement.layers(body.timestamp)
    query = recommender.query(body.layer(), layers, exclude_seen=service.settings.exclude_seen)
    if profile is not None:
        query.features = {**readable_features(recommender.user_columns, profile.features), **query.features}
        query.history = [*profile.history, *query.history] if query.history else profile.history
    return query
