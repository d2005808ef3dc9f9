"""Drift."""

import asyncio
from contextlib import suppress

from prometheus_client.core import Metric

from causpref_service.api.problems import Problem
from causpref_service.api.routing import TheService, router
from causpref_service.api.service import Service
from causpref_service.drift.report import Drift, gauges
from causpref_service.errors import UnavailableError

routes = router("Operations")


@routes.get("/drift")
async def drift(service: TheService) -> Drift:
    """For each user feature, how recent requests on all replicas differ from the training users."""
    return await _report(service)


async def drift_metrics(service: Service, wait_seconds: float) -> list[Metric]:
    """None while there is no model or no database: the rest of a scrape matters most just then."""
    with suppress(UnavailableError, Problem, TimeoutError):
        return gauges(await asyncio.wait_for(_report(service), wait_seconds))
    return []


async def _report(service: Service) -> Drift:
    executor = service.scoring if service.store is None else service.store.reads
    return await executor.run(service.drift.report)
