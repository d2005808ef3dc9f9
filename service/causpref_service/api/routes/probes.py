"""Health and metrics."""

import asyncio
from contextlib import suppress

from fastapi import Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST
from prometheus_client.core import Metric
from typing_extensions import TypedDict

from causpref_service.api import metrics
from causpref_service.api.problems import Problem
from causpref_service.api.routes.drift import drift_metrics
from causpref_service.api.routing import TheService, router
from causpref_service.api.service import Store
from causpref_service.errors import UnavailableError
from causpref_service.storage.jobs import count_jobs

routes = router("Operations")
SCRAPE_WAIT_SECONDS = 1


class Health(TypedDict):
    status: str


@routes.get("/health/live")
async def live() -> Health:
    """The process answers."""
    return Health(status="live")


@routes.get("/health/ready")
async def ready(service: TheService) -> Health:
    """A model is loaded. Neither Redis nor the database counts: requests by features need neither."""
    service.model.current()
    return Health(status="ready")


@routes.get("/metrics", response_class=PlainTextResponse)
async def scrape(service: TheService) -> Response:
    """In Prometheus's text format."""
    recommender = service.model.recommender
    state = [metrics.model_info(None if recommender is None else recommender.version)]
    drift = asyncio.ensure_future(drift_metrics(service, SCRAPE_WAIT_SECONDS))  # the two waits overlap
    if service.store is not None:
        state += await _store_state(service.store)
    state += await drift
    service.lists.report()
    return Response(service.metrics.render(state), media_type=CONTENT_TYPE_LATEST)


async def _store_state(store: Store) -> list[Metric]:
    state = []
    reachable = False
    redis = store.home.redis
    with suppress(UnavailableError, Problem, TimeoutError):
        state.append(metrics.job_counts(await asyncio.wait_for(store.read(count_jobs), SCRAPE_WAIT_SECONDS)))
        reachable = True
    usable = reachable and store.home.database.writable
    state.append(metrics.flag("database_up", "Whether the database answers and takes writes.", usable))
    stuck = bool(store.replica.broken)
    state.append(
        metrics.flag("model_load_failing", "Whether a version to be served will not load here.", stuck)
    )
    recounting = store.replica.is_recounting
    state.append(metrics.flag("trend_recounting", "Whether older events are still being read.", recounting))
    if redis.configured:
        await asyncio.to_thread(redis.ping)
        state.append(metrics.flag("redis_up", "Whether Redis answers.", redis.healthy))
    return state
