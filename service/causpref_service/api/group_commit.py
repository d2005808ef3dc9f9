"""Writes that arrive together share one transaction, and so one wait for the disk."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from causpref_service.api.problems import Problem, overloaded
from causpref_service.errors import UnavailableError

R = TypeVar("R")
T = TypeVar("T")
MOST_ROWS = 10_000  # in a group of several requests
GATHER_SECONDS = 0.001  # after a group of several, for its clients to send their next requests


class WriteAloneError(Exception):
    """The outcome would depend on which requests share the transaction, so each must have its own."""


class _Waiting(NamedTuple, Generic[R, T]):
    request: R
    rows: int
    outcome: asyncio.Future[T]


class GroupCommit(Generic[R, T]):
    """While one group is written the next one gathers. A request that comes alone waits for nothing.

    `commit` writes requests in one transaction, and gives a result for each. `publish` runs once the results
    are on disk, before anyone is answered.
    """

    def __init__(
        self,
        commit: Callable[[Sequence[R]], Awaitable[list[T]]],
        publish: Callable[[Sequence[T]], Awaitable[None]],
        max_pending: int,
    ) -> None:
        self._commit = commit
        self._publish = publish
        self._max_pending = max_pending
        self._queue = deque[_Waiting[R, T]]()
        self._task: asyncio.Task[None] | None = None

    @property
    def is_busy(self) -> bool:
        """Whether requests are waiting for the next group."""
        return bool(self._queue)

    async def write(self, request: R, rows: int) -> T:
        if len(self._queue) >= self._max_pending:
            raise overloaded()
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._queue.append(_Waiting(request, rows, outcome))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        return await asyncio.shield(outcome)

    async def _drain(self) -> None:
        while self._queue:
            group = self._next_group()
            await self._write(group)
            if len(group) > 1 or self.is_busy:
                await asyncio.sleep(GATHER_SECONDS)

    def _next_group(self) -> list[_Waiting[R, T]]:
        group = [self._queue.popleft()]
        rows = group[0].rows
        while self._queue and (rows := rows + self._queue[0].rows) <= MOST_ROWS:
            group.append(self._queue.popleft())
        return group

    async def _write(self, group: Sequence[_Waiting[R, T]]) -> None:
        results = None
        try:
            results = await self._commit([waiting.request for waiting in group])
            await self._publish(results)
        except Exception as error:
            # After an outage or a timeout the group may be stored, so it is never written again.
            is_outage = isinstance(error, UnavailableError) or (
                isinstance(error, Problem) and error.status_code == 503
            )
            one_is_to_blame = len(group) > 1 and results is None and not is_outage
            for waiting in group:
                if one_is_to_blame:
                    await self._write([waiting])
                else:
                    waiting.outcome.set_exception(error)
        else:
            for waiting, result in zip(group, results, strict=True):
                waiting.outcome.set_result(result)
