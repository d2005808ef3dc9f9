"""The registry."""

from collections.abc import Callable

from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypedDict

from causpref_service import registry
from causpref_service.api.routing import TheStore, router
from causpref_service.api.service import Store
from causpref_service.errors import ConflictError
from causpref_service.storage.experiments import running_experiment
from causpref_service.storage.versions import Version

routes = router("Models")


class Swapped(TypedDict):
    model_version: str
    promotion_held: bool


class Hold(TypedDict):
    promotion_held: bool


class VersionTrial(TypedDict):
    id: str
    version: str
    share: float


class ServedListing(registry.Listing):
    """`serving` is what this process answers with, and `failing` the versions that would not load in it.

    `experiment` is the running one, if it compares versions: a promotion or a rollback would end it.
    """

    serving: str | None
    failing: list[str]
    home: str
    experiment: VersionTrial | None


class Rollback(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, json_schema_extra={"examples": [{}]})

    leaving: str | None = Field(
        None, alias="from", max_length=20, description="Only if this version is live."
    )


@routes.get("/models")
async def list_models(store: TheStore) -> ServedListing:
    """Newest first."""
    listing = await store.reads.run(lambda: registry.list_versions(store.home))
    recommender = store.replica.recommender
    running = await store.read(running_experiment)
    return {
        **listing,
        "serving": None if recommender is None else recommender.version,
        "failing": [str(number) for number in store.replica.broken],
        "home": str(store.home.settings.home),
        "experiment": None
        if running is None
        else VersionTrial(id=str(running.id), version=str(running.treatment), share=running.share),
    }


@routes.post("/models/lift-hold")
async def lift_hold(store: TheStore) -> Hold:
    """End the hold on automatic promotion, and leave the live version as it is."""
    await store.swaps.run(lambda: registry.lift_hold(store.home))
    return Hold(promotion_held=False)


@routes.post("/models/rollback")
async def rollback(store: TheStore, body: Rollback | None = None) -> Swapped:
    """Return to the previously live version, and hold automatic promotion."""
    version = await _swap(store, lambda: registry.rollback(store.home, body.leaving if body else None))
    return Swapped(model_version=version.name, promotion_held=True)


@routes.post("/models/{version}/promote")
async def promote(version: str, store: TheStore) -> Swapped:
    """Make a version live, whatever the gate said of it."""
    promoted = await _swap(store, lambda: registry.promote(store.home, version))
    return Swapped(model_version=promoted.name, promotion_held=False)


async def _swap(store: Store, change: Callable[[], Version]) -> Version:
    def work() -> Version:
        version = change()
        store.replica.follow_registry(insist=True)
        if version.id in store.replica.broken:
            raise ConflictError(
                f"Version {version.name} would not load, so the old one still answers. Roll back."
            )
        return version

    return await store.swaps.run(work)
