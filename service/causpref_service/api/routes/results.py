"""Conversions and experiments."""

from collections.abc import Callable
from typing import Annotated, TypeVar

from fastapi import Query, Response
from sqlalchemy import Connection

from causpref_service.api.executors import briefly
from causpref_service.api.placement_bodies import NewExperiment
from causpref_service.api.routes.placements import checked_settings
from causpref_service.api.routing import TheService, TheStore, router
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
    """By day, version and placement: lists served, those that a positive event named, and their money."""
    return await _read_counts(service, lambda connection: recent_conversions(connection, days))


@routes.post("/experiments", status_code=201)
async def start_experiment(
    body: NewExperiment, service: TheService, store: TheStore, response: Response
) -> Experiment:
    """Give a share of users another version, other settings for a placement, or no lists."""
    settings = None if body.settings is None else await checked_settings(service, body.settings, "settings.")
    treatment = experiments.Treatment(body.version, body.placement, settings, body.holdout)

    def work() -> Experiment:
        started = experiments.start(store.home, treatment, body.share)
        service.placements.follow()
        store.replica.follow_registry(insist=True)
        if started["version"] is not None and int(started["version"]) in store.replica.broken:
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
    """The intervals stay valid however often they are read."""
    return await _read_counts(service, lambda connection: experiments.read_experiment(connection, id))


@routes.post("/experiments/{id}/stop")
async def stop_experiment(id: str, service: TheService, store: TheStore) -> Experiment:
    """Everyone returns to the live version and the stored placements."""

    def work() -> None:
        experiments.stop(store.home, id)
        service.placements.follow()
        store.replica.follow_registry()

    await store.swaps.run(work)
    return await get_experiment(id, service)


async def _read_counts(service: Service, query: Callable[[Connection], T]) -> T:
    """With this process's lists up to now, and every other's up to its last tick."""
    store = service.writable()

    def work() -> T:
        with store.home.database.reading() as connection:
            return query(connection)

    await briefly(store.writes.run(service.lists.flush))
    return await store.reports.run(work)
