"""The registry."""

from collections.abc import Callable

from typing_extensions import TypedDict

from causpref_service import registry
from causpref_service.api.routing import TheStore, router
from causpref_service.api.service import Store
from causpref_service.errors import ConflictError
from causpref_service.storage.versions import Version

routes = router("Models")


class Swapped(TypedDict):
    model_version: str
    promotion_held: bool


@routes.get("/models")
async def list_models(store: TheStore) -> registry.Listing:
    """Newest first."""
    return await store.reads.run(lambda: registry.list_versions(store.home))


@routes.post("/models/rollback")
async def rollback(store: TheStore) -> Swapped:
    """Return to the previously live version, and hold automatic promotion until the next promote."""
    version = await _swap(store, lambda: registry.rollback(store.home))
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
