"""Items, users and feedback."""

from typing_extensions import TypedDict

from causpref_service.api.bodies import Feedback, PostedItems, PostedUsers
from causpref_service.api.routing import PathId, TheService, TheStore, check_id, router
from causpref_service.storage import feedback, items, users
from causpref_service.storage.profiles import cache_key

routes = router("Data")


class Written(TypedDict):
    written: int
    new_columns: list[str]


@routes.post("/feedback")
async def post_feedback(body: Feedback, service: TheService, store: TheStore) -> feedback.FeedbackReceipt:
    """Store events. They shape their users' next recommendations, and the next training."""
    batch = [feedback.Event(**event.__dict__) for event in body.events]
    receipt = await store.write(lambda connection: feedback.record(connection, batch))
    service.metrics.events.inc(receipt["accepted"])
    return receipt


@routes.post("/items")
async def post_items(body: PostedItems, store: TheStore) -> Written:
    """Add or change items, all or none. They can be recommended at once."""
    writes = [items.ItemWrite(item.item_id, item.features, item.hidden) for item in body.items]
    new_columns = await store.write(lambda connection: items.write_items(connection, writes), served=True)
    return Written(written=len(writes), new_columns=new_columns)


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
    new_columns = await store.write(lambda connection: users.write_users(connection, writes), served=True)
    return Written(written=len(writes), new_columns=new_columns)


@routes.get("/users/{user_id:text}")
async def get_user(user_id: PathId, service: TheService, store: TheStore) -> users.User:
    check_id(user_id, "user_id", service)
    return await store.read(lambda connection: users.read_user(connection, user_id))


@routes.delete("/users/{user_id:text}", status_code=204)
async def erase_user(user_id: PathId, service: TheService, store: TheStore) -> None:
    """Erase a user and their events. Even after a 404, the id is skipped until it is posted again."""
    check_id(user_id, "user_id", service)
    existed = await store.write(lambda connection: users.erase_user(connection, user_id))
    await store.writes.run(lambda: store.home.redis.forget(cache_key(user_id)))
    await store.writes.run(store.home.database.scrub)
    if not existed:
        raise users.unknown_user(user_id)
