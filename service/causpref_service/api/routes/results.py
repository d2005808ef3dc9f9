"""Conversions and experiments."""

from collections.abc import Callable
from typing import Annotated, TypeVar

from fastapi import Query, Response
from sqlalchemy import Connection

from causpref_service.api.bodies import NewExperiment
from causpref_service.api.routing import TheService, TheStore, briefly, router
from causpref_service.api.service import Service
from causpref_service.errors import ConflictError
from causpref_service.results import experiments
from causpref_service.results.conversions import Conversions, recent_conversions
from causpref_service.results.experiments import Experiment, Experiments
from causpref_service.settings import MOST_DAYS

routes = router("Results")
T = TypeVar("T")


@routes.get("/conversions")
async def list_conversions(
    service: TheService, days: Annotated[int, Query(ge=1, le=MOST_DAYS, description="Up to today.")] = 30
) -> Conversions:
    """By day, version and placement: lists served, and those that a positive event named."""
    return await _read_counts(service, lambda connection: recent_conversions(connection, days))


@routes.post("/experiments", status_code=201)
async def start_experiment(body: NewExperiment, store: TheStore, response: Response) -> Experiment:
    """Give a share of users to a version, and compare it with the live one. One runs at a time."""

    def work() -> Experiment:
        started = experiments.start(store.home, body.version, body.share)
        store.replica.follow_registry(insist=True)
        if int(started["version"]) in store.replica.broken:
            experiments.stop(store.home, started["id"])
            raise ConflictError(f"Version {body.version} would not load, so the experiment was stopped.")
        return started

    experiment = await store.swaps.run(work)
    response.headers["Location"] = f"/experiments/{experiment['id']}"
    return experiment


@routes.get("/experiments")
async def list_experiments(service: TheService) -> Experiments:
    """Newest first."""
    return await _read_counts(service, experiments.read_experiments)


@routes.get("/experiments/{id}")
async def get_experiment(id: str, service: TheService) -> Experiment:
    """The interval stays valid however often it is read."""
    return await _read_counts(service, lambda connection: experiments.read_experiment(connection, id))


@routes.post("/experiments/{id}/stop")
async def stop_experiment(id: str, service: TheService, store: TheStore) -> Experiment:
    """Everyone returns to the live version."""

    def work() -> Experiment:
        service.lists.flush()
        stopped = experiments.stop(store.home, id)
        store.replica.follow_registry()
        return stopped

    return await store.swaps.run(work)


async def _read_counts(service: Service, query: Callable[[Connection], T]) -> T:
    """With this process's lists up to now, and every other's up to its last tick."""
    store = service.writable()
    await briefly(store.writes.run(service.lists.flush))
    return await store.read(query)
