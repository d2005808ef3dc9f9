"""Placements."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import Query, Response
from sqlalchemy import Connection
from typing_extensions import TypedDict

from causpref.responses import Recommendations
from causpref_service.api import answers
from causpref_service.api.executors import briefly
from causpref_service.api.placement_bodies import (
    PlacementPreview,
    PlacementSettings,
    check_name,
    check_settings,
)
from causpref_service.api.routing import PathId, TheService, TheStore, as_json, router
from causpref_service.api.service import Service
from causpref_service.registry import iso_time
from causpref_service.storage import placements
from causpref_service.storage.placements import Document, Placement

routes = router("Placements")
T = TypeVar("T")
Revision = Annotated[str | None, Query(max_length=100, description="Only if this is the stored revision.")]


class StoredPlacement(TypedDict):
    """Send `revision` back with a change, so that it cannot overwrite someone else's."""

    name: str
    defaults: dict[str, Any]
    rules: list[dict[str, Any]]
    revision: str
    updated_at: str


class Placements(TypedDict):
    placements: list[StoredPlacement]


class PreviewedList(Recommendations):
    """`rules` are the positions, from 0, of those in force."""

    rules: list[int]


@routes.get("/placements")
async def list_placements(store: TheStore) -> Placements:
    """By name."""
    return Placements(placements=list(map(shown, await store.read(placements.all_placements))))


@routes.get("/placements/{name:text}")
async def get_placement(name: PathId, store: TheStore) -> StoredPlacement:
    check_name(name)
    return shown(await store.read(lambda connection: placements.read_placement(connection, name)))


@routes.put("/placements/{name:text}")
async def put_placement(name: PathId, body: PlacementSettings, service: TheService) -> StoredPlacement:
    """Add or replace one. Requests that name it follow at once here, and within two seconds everywhere."""
    check_name(name)
    settings = await checked_settings(service, body)
    put = partial(placements.put_placement, name=name, settings=settings, revision=body.revision)
    return shown(await _change(service, put))


@routes.delete("/placements/{name:text}", status_code=204)
async def delete_placement(name: PathId, service: TheService, revision: Revision = None) -> None:
    """The name is then only a label. Its results stay."""
    check_name(name)
    await _change(service, partial(placements.delete_placement, name=name, revision=revision))


@routes.post("/placements/{name:text}/preview", response_model=PreviewedList)
async def preview_placement(
    name: PathId, body: PlacementPreview, service: TheService, store: TheStore
) -> Response:
    """The live version's list under these settings. It is not counted, and no experiment applies."""
    check_name(name)
    if body.settings is None:
        placement = await store.read(lambda connection: placements.read_placement(connection, name))
    else:
        placement = Placement(name, await checked_settings(service, body.settings, "settings."))
    reply = await answers.preview(service, body.request, placement)
    return as_json(reply | {"rules": placement.rules_in_force(body.request.timestamp)})


async def checked_settings(service: Service, body: PlacementSettings, prefix: str = "") -> Document:
    settings = body.document()
    await service.scoring.run(
        partial(check_settings, settings, service.model.recommender, service.settings.max_k, prefix)
    )
    return settings


def shown(placement: Placement) -> StoredPlacement:
    return StoredPlacement(
        name=placement.name,
        defaults=placement.settings["defaults"],
        rules=placement.settings["rules"],
        revision=placement.revision,
        updated_at=iso_time(placement.updated_at),
    )


async def _change(service: Service, change: Callable[[Connection], T]) -> T:
    store = service.writable()
    result = await store.write(change)
    await briefly(store.reads.run(service.placements.follow))
    return result
