"""Requests a minute for each key, counted here and pooled through Redis off the request's path."""

import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from causpref_service.api.problems import Problem
from causpref_service.redis_client import Shared

WINDOW_SECONDS = 60
POOL_SECONDS = 0.1  # the limit can be overshot by what the other processes admit in this time


@dataclass
class Tally:
    window: int
    mine: int = 0  # written only by the event loop
    others: int = 0  # written only by the pooling thread


class RateLimit:
    """Without Redis, or while it is down, each process holds the limit by itself."""

    def __init__(self, limit: int, shared: Shared, clock: Callable[[], float] = time.time) -> None:
        self._limit, self._shared, self._clock = limit, shared, clock
        self._member = secrets.token_hex(8)
        self._tallies = {caller: Tally(-1) for caller in ("api", "admin", "anonymous")}
        self._turning = threading.Lock()

    def admit(self, caller: str) -> None:
        tally = self._tally(caller)
        if tally.mine + tally.others >= self._limit:
            wait = WINDOW_SECONDS - int(self._clock() % WINDOW_SECONDS)
            detail = f"This key is over the rate_limit of {self._limit:,} requests a minute. Wait {wait} s."
            raise Problem(429, "rate_limited", detail, headers={"Retry-After": str(wait)})
        tally.mine += 1

    def pool(self) -> None:
        for caller in self._tallies:
            tally = self._tally(caller)
            key = f"rate:{caller}:{tally.window}"
            others = self._shared.others_total(key, self._member, tally.mine, 2 * WINDOW_SECONDS)
            tally.others = tally.others if others is None else others

    def keep_pooling(self, stop: threading.Event) -> None:
        while self._shared.configured and not stop.wait(POOL_SECONDS):
            self.pool()

    def _tally(self, caller: str) -> Tally:
        window = int(self._clock() // WINDOW_SECONDS)
        if self._tallies[caller].window != window:
            with self._turning:
                if self._tallies[caller].window != window:
                    self._tallies[caller] = Tally(window)
        return self._tallies[caller]
