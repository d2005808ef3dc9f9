"""Items, users and feedback."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from sqlalchemy import Connection
from typing_extensions import TypedDict

from causpref.query import Features
from causpref_service.api.bodies import Feedback, PostedItems, PostedUsers
from causpref_service.api.limits import check_features
from causpref_service.api.problems import Problem
from causpref_service.api.routing import PathId, TheService, TheStore, check_id, router
from causpref_service.api.service import Service
from causpref_service.errors import UnavailableError
from causpref_service.storage import feedback, items, users
from causpref_service.storage.profiles import cache_key
from causpref_service.storage.state import Side, read_columns
from causpref_service.storage.writes import PLACES

routes = router("Data")
R = TypeVar("R")
T = TypeVar("T")
FOLLOW_SECONDS = 2


class Written(TypedDict):
    written: int
    new_columns: list[str]


@routes.post("/feedback")
async def post_feedback(body: Feedback, service: TheService, store: TheStore) -> feedback.FeedbackReceipt:
    """Store events. They shape their users' next recommendations, everyone's trend, and the next training."""
    batch = [feedback.Event(**event.__dict__) for event in body.events]
    values = [event.context or {} for event in batch]
    receipt = await store.write(_limited(service, "context", values, feedback.record, batch))
    service.metrics.events.inc(receipt["accepted"])
    if (model := service.model.recommender) is not None and model.trend_since is not None:
        await _briefly(store.writes.run(store.replica.follow_events))
    return receipt


@routes.post("/items")
async def post_items(body: PostedItems, service: TheService, store: TheStore) -> Written:
    """Add or change items, all or none. They can be recommended at once."""
    writes = [items.ItemWrite(item.item_id, item.features, item.hidden) for item in body.items]
    change = _limited(service, "item", [item.features for item in writes], items.write_items, writes)
    new_columns = await store.write(change, served=True)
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
async def post_users(body: PostedUsers, service: TheService, store: TheStore) -> Written:
    """Add or change users, all or none."""
    writes = [users.UserWrite(user.user_id, user.features) for user in body.users]
    change = _limited(service, "user", [user.features for user in writes], users.write_users, writes)
    new_columns = await store.write(change, served=True)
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
    await _briefly(store.swaps.run(store.replica.recount_trend))
    if not existed:
        raise users.unknown_user(user_id)


def _limited(
    service: Service, side: Side, values: Sequence[Features], write: Callable[[Connection, R], T], rows: R
) -> Callable[[Connection], T]:
    """A write that a long value undoes, unless its column is text. A new column has no type before it."""

    def change(connection: Connection) -> T:
        result = write(connection, rows)
        columns = read_columns(connection, side) if any(values) else ()
        for index, row in enumerate(values):
            check_features(row, columns, (PLACES[side][0], index, PLACES[side][1]), service.settings)
        return result

    return change


async def _briefly(following: Awaitable[None]) -> None:
    """The write is on disk, so it is acknowledged even if the trend has to follow in the background."""
    with suppress(TimeoutError, UnavailableError, Problem):
        await asyncio.wait_for(following, FOLLOW_SECONDS)
