"""Items and users."""

from functools import partial
from typing import Annotated

from fastapi import Query
from typing_extensions import TypedDict

from causpref.errors import QueryError
from causpref.responses import NamedItem
from causpref_service.api.executors import briefly
from causpref_service.api.routing import PathId, TheService, TheStore, check_id, router
from causpref_service.api.service import Store
from causpref_service.api.write_bodies import Merge, PostedItems, PostedUsers
from causpref_service.serving.search import search_items
from causpref_service.storage import erasure, items, merging, users
from causpref_service.storage.profiles import cache_key
from causpref_service.storage.user_events import EventPage, read_events

routes = router("Data")


class FoundItems(TypedDict):
    items: list[NamedItem]


class Written(TypedDict):
    written: int
    new_columns: list[str]


@routes.post("/items")
async def post_items(body: PostedItems, store: TheStore) -> Written:
    """Add or change items, all or none. They can be recommended at once."""
    writes = [items.ItemWrite(item.item_id, item.features, item.hidden) for item in body.items]
    new_columns = await store.writer.items.write(writes, len(writes))
    return Written(written=len(writes), new_columns=new_columns)


@routes.get("/items")
async def find_items(
    service: TheService,
    q: Annotated[str, Query(max_length=200, description="Words from an id or a label, in any case.")] = "",
    limit: Annotated[int, Query(ge=1, le=100)] = 10,
) -> FoundItems:
    """Items that can be recommended, for a search box: the closest matches first, then the best known."""
    catalogue = service.model.current().pipeline.catalogue
    return FoundItems(items=await service.scoring.run(partial(search_items, catalogue, q, limit)))


@routes.get("/items/{item_id:text}")
async def get_item(item_id: PathId, service: TheService, store: TheStore) -> items.Item:
    check_id(item_id, "item_id", service)
    return await store.read(lambda connection: items.read_item(connection, item_id))


@routes.delete("/items/{item_id:text}", status_code=204)
async def delete_item(item_id: PathId, service: TheService, store: TheStore) -> None:
    """It stays deleted through imports and rollbacks, until it is posted again."""
    check_id(item_id, "item_id", service)
    await store.write(lambda connection: items.delete_item(connection, item_id), served=True)


@routes.post("/users")
async def post_users(body: PostedUsers, store: TheStore) -> Written:
    """Add or change users, all or none."""
    writes = [users.UserWrite(user.user_id, user.features) for user in body.users]
    new_columns = await store.writer.users.write(writes, len(writes))
    return Written(written=len(writes), new_columns=new_columns)


@routes.post("/users/merge")
async def merge_users(body: Merge, service: TheService, store: TheStore) -> merging.Merged:
    """A visitor's events, and features that the account lacks, pass to the account. It can be repeated."""
    if body.visitor == body.into:
        raise QueryError(
            "into", "This is the same as `from`. Name the account that the visitor logged in to."
        )
    if service.lists.has_waiting_users:
        await briefly(store.writes.run(service.lists.flush))  # their place in an experiment passes too
    return await merge_visitor(store, body.visitor, body.into)


async def merge_visitor(store: Store, visitor: str, account: str) -> merging.Merged:
    merged = await store.write(lambda connection: merging.merge_users(connection, visitor, account))
    await store.writes.run(partial(store.home.redis.forget, cache_key(visitor)))
    return merged


@routes.get("/users/{user_id:text}/events")
async def list_user_events(
    user_id: PathId,
    service: TheService,
    store: TheStore,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Annotated[str | None, Query(pattern="^[0-9]{1,18}$", description="From `next_cursor`.")] = None,
) -> EventPage:
    """The last to arrive come first."""
    check_id(user_id, "user_id", service)
    before = None if cursor is None else int(cursor)
    return await store.read(lambda connection: read_events(connection, user_id, limit, before))


@routes.get("/users/{user_id:text}")
async def get_user(user_id: PathId, service: TheService, store: TheStore) -> users.User:
    check_id(user_id, "user_id", service)
    return await store.read(lambda connection: users.read_user(connection, user_id))


@routes.delete("/users/{user_id:text}", status_code=204)
async def erase_user(user_id: PathId, service: TheService, store: TheStore) -> None:
    """Erase a user, the visitors merged into them, and their events.

    Even after a 404, the id is skipped until it is posted again.
    """
    check_id(user_id, "user_id", service)
    erased = await store.write(lambda connection: erasure.erase_user(connection, user_id))
    for each in erased or [user_id]:
        await store.writes.run(partial(store.home.redis.forget, cache_key(each)))
    await store.writes.run(store.home.database.scrub)
    await briefly(store.writes.run(store.replica.follow_events))
    if not erased:
        raise users.unknown_user(user_id)
