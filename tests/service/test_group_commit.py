"""Writes that arrive together."""

import asyncio

import pytest

from causpref.errors import QueryError
from causpref_service.api.group_commit import GroupCommit
from causpref_service.api.problems import Problem
from causpref_service.api.routes.feedback import store_feedback
from causpref_service.api.service import open_service
from causpref_service.api.write_bodies import PostedEvent
from causpref_service.errors import UnavailableError
from causpref_service.storage.erasure import erase_user
from causpref_service.storage.items import ItemWrite
from tests.service.calls import do, stored


def together(*writes):
    async def gather():
        return await asyncio.gather(*writes, return_exceptions=True)

    return asyncio.run(gather())


@pytest.fixture
def service(settings):
    with open_service(settings) as opened:
        yield opened


def test_each_request_of_a_group_gets_its_own_receipt(service):
    def send(*events):
        return store_feedback(service, [PostedEvent(**{"user_id": "u", "item_id": "a"} | e) for e in events])

    do(service.store.home, erase_user, "gone")
    receipts = together(
        send({"event_id": "1"}, {"event_id": "1"}, {"item_id": "b"}),
        send({"event_id": "1"}, {"user_id": "gone"}),
        send({"event_id": "2", "timestamp": 4e9}),
        send(),
    )
    counts = ("accepted", "duplicates", "erased", "unknown_items", "future_timestamps")
    assert [[receipt[name] for name in counts] for receipt in receipts] == [
        [2, 1, 0, 2, 0],
        [0, 1, 1, 1, 0],
        [1, 0, 0, 1, 1],
        [0, 0, 0, 0, 0],
    ]
    assert stored(service.store.home).events["item_id"].to_list() == ["a", "b", "a"]


def test_a_bad_request_fails_alone_and_a_new_column_is_reported_to_who_brought_it(service):
    def send(item_id, **values):
        return service.store.writer.items.write([ItemWrite(item_id, values)], 1)

    assert together(send("a"), send("b", price=2), send("c", price=3)) == [[], ["price"], []]
    first, bad, last = together(send("a", price=1), send("b", price="dear"), send("c", price=4))
    assert (first, last) == ([], []) and isinstance(bad, QueryError) and bad.field == "items.0.features.price"
    assert stored(service.store.home).items["price"].to_list() == [1, 2, 4]


def test_a_group_that_may_be_stored_is_not_written_again_and_the_queue_is_bounded():
    groups = []

    async def commit(requests):
        groups.append(requests)
        raise UnavailableError("It may yet finish.")

    writes = GroupCommit(commit, publish=None, max_pending=3)
    outcomes = together(*(writes.write(number, rows=4_000) for number in range(4)))
    assert groups == [[0, 1], [2]]
    assert list(map(type, outcomes)) == [UnavailableError] * 3 + [Problem]
