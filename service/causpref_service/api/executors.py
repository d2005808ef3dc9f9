"""Bounded queues. Work that cannot start soon gets a quick 503 rather than a long wait."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from causpref_service.api.problems import Problem, overloaded
from causpref_service.errors import UnavailableError

T = TypeVar("T")
BRIEF_SECONDS = 2
TICK_SECONDS = 0.05
MAX_LAG_SECONDS = 0.5


class BoundedExecutor:
    """Threads for one kind of slow work, so that a hung database cannot starve scoring, nor the reverse."""

    def __init__(self, name: str, threads: int, max_pending: int, deadline: float) -> None:
        self._name = name
        self._max_pending = max_pending
        self._deadline = deadline
        self._threads = ThreadPoolExecutor(threads, thread_name_prefix=name)
        self._pending = 0

    @property
    def is_busy(self) -> bool:
        return self._pending > 0

    async def run(self, work: Callable[[], T]) -> T:
        if self._pending >= self._max_pending:
            raise overloaded()
        self._pending += 1
        try:
            async with asyncio.timeout(self._deadline):
                return await asyncio.get_running_loop().run_in_executor(self._threads, work)
        except TimeoutError:
            raise UnavailableError(
                f"{self._name} took over {self._deadline:g} s, and may yet finish. Try again shortly."
            ) from None
        finally:
            self._pending -= 1

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


async def briefly(work: Awaitable[None]) -> None:
    """For work that the background will do anyway, so that a reply neither waits long for it nor fails."""
    with suppress(TimeoutError, UnavailableError, Problem):
        async with asyncio.timeout(BRIEF_SECONDS):
            await work


class LoadShedder:
    """The event loop's own queue, which shows only as a timer that is late.

    A late timer alone may be one pause. Overload is when many requests have been taken since it
    last fired, too: those still waiting behind them have waited too long already.
    """

    def __init__(self, max_pending: int) -> None:
        self._max_pending = max_pending
        self._taken = 0
        self._late_at = float("inf")
        self._timer: asyncio.TimerHandle | None = None

    def admit(self) -> None:
        self._taken += 1
        if self._taken > self._max_pending and asyncio.get_running_loop().time() > self._late_at:
            raise overloaded()

    def start(self) -> None:
        loop = asyncio.get_running_loop()
        self._taken = 0
        self._late_at = loop.time() + MAX_LAG_SECONDS
        self._timer = loop.call_later(TICK_SECONDS, self.start)

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._late_at = float("inf")
