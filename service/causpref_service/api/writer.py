"""The busy writes: feedback, items and users. Each kind is committed in groups."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple, TypeVar

from sqlalchemy import Connection

from causpref_service.api.executors import BoundedExecutor, briefly
from causpref_service.api.group_commit import GroupCommit, WriteAloneError
from causpref_service.api.limits import check_long_values
from causpref_service.home import Home
from causpref_service.results.conversions import credit, credit_value
from causpref_service.results.ids import ServedList
from causpref_service.serving.live import Replica
from causpref_service.storage.conversions import ListGroup
from causpref_service.storage.feedback import FeedbackReceipt, NewEvent, record_batches
from causpref_service.storage.items import ItemWrite, write_items
from causpref_service.storage.state import Side, read_rule
from causpref_service.storage.users import UserWrite, write_users

R = TypeVar("R")
T = TypeVar("T")
W = TypeVar("W", ItemWrite, UserWrite)


class FeedbackRequest(NamedTuple):
    events: Sequence[NewEvent]
    lists: Mapping[str, ServedList]  # by `recommendation_id`, those that are valid


class FeedbackOutcome(NamedTuple):
    receipt: FeedbackReceipt
    converted: list[ListGroup]
    has_new_context: bool


class Writer:
    """When a write returns it is on disk, and shows in the next request for that user or item."""

    def __init__(self, home: Home, replica: Replica, threads: BoundedExecutor) -> None:
        self._home = home
        self._replica = replica
        self._threads = threads
        limit = home.settings.max_pending
        self.feedback = GroupCommit(partial(self._commit, self._record), self._follow_feedback, limit)
        self.items = GroupCommit(partial(self._commit, self._write_items), self._follow_data, limit)
        self.users = GroupCommit(partial(self._commit, self._write_users), self._follow_data, limit)

    async def _commit(self, write: Callable[[Connection, R], T], requests: R) -> T:
        def work() -> T:
            with self._home.database.writing() as connection:
                return write(connection, requests)

        return await self._threads.run(work)

    def _record(self, connection: Connection, requests: Sequence[FeedbackRequest]) -> list[FeedbackOutcome]:
        model = self._replica.recommender
        catalogue = None if model is None else model.pipeline.catalogue
        recorded, new_names = record_batches(connection, [request.events for request in requests], catalogue)
        if new_names and len(requests) > 1:
            raise WriteAloneError
        contexts = [event.context for request in requests for event in request.events]
        check_long_values(connection, "context", contexts, self._home.settings)
        outcomes = []
        values = []
        for request, (receipt, accepted) in zip(requests, recorded, strict=True):
            lists = request.lists
            named = [(served, e) for e in accepted if (served := lists.get(e.recommendation_id or ""))]
            outcomes.append(FeedbackOutcome(receipt, self._credit(connection, named), bool(new_names)))
            values += [(served, event.item_id, event.value) for served, event in named if event.value]
        if values:  # last and once, since every replica adds to the same few rows
            credit_value(connection, values)
        return outcomes

    def _credit(self, connection: Connection, named: list[tuple[ServedList, NewEvent]]) -> list[ListGroup]:
        if not named:
            return []
        model = self._replica.recommender
        rule = read_rule(connection) if model is None else model.rule  # the same for both arms
        liked = [(served, e.user_id) for served, e in named if rule.accepts(e.rating, e.event, e.weight)]
        return credit(connection, liked) if liked else []

    def _write_items(
        self, connection: Connection, requests: Sequence[Sequence[ItemWrite]]
    ) -> list[list[str]]:
        return self._write_rows(connection, "item", write_items, requests)

    def _write_users(
        self, connection: Connection, requests: Sequence[Sequence[UserWrite]]
    ) -> list[list[str]]:
        return self._write_rows(connection, "user", write_users, requests)

    def _write_rows(
        self,
        connection: Connection,
        side: Side,
        write: Callable[[Connection, Sequence[W]], list[str]],
        requests: Sequence[Sequence[W]],
    ) -> list[list[str]]:
        """For each request, the columns that were new."""
        rows = list(chain.from_iterable(requests))
        new_columns = write(connection, rows)
        if new_columns and len(requests) > 1:
            raise WriteAloneError
        check_long_values(connection, side, [row.features for row in rows], self._home.settings)
        return [new_columns] * len(requests)

    async def _follow_feedback(self, outcomes: Sequence[FeedbackOutcome]) -> None:
        """Under load the live terms wait for the next poll, as on other replicas, which costs far less."""
        if any(outcome.has_new_context for outcome in outcomes):  # a request may use the name at once
            await briefly(self._threads.run(self._replica.follow_data))
        elif self._replica.has_trend and len(outcomes) == 1 and not self.feedback.is_busy:
            await briefly(self._threads.run(self._replica.follow_events))

    async def _follow_data(self, _new_columns: Sequence[list[str]]) -> None:
        def work() -> None:
            self._home.redis.announce_change()
            self._replica.follow_data()

        await self._threads.run(work)
