"""Requests a minute for each key, counted here and pooled through Redis off the request's path."""

import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from causpref_service.api.problems import Problem
from causpref_service.redis_client import RedisClient

WINDOW_SECONDS = 60
POOL_SECONDS = 0.1  # the limit can be overshot by what the other processes admit in this time


@dataclass
class WindowCount:
    window: int
    mine: int = 0  # written only by the event loop
    others: int = 0  # written only by the pooling thread


class RateLimit:
    """Without Redis, or while it is down, each process holds the limit by itself."""

    def __init__(self, limit: int, redis: RedisClient, clock: Callable[[], float] = time.time) -> None:
        self._limit = limit
        self._redis = redis
        self._clock = clock
        self._member = secrets.token_hex(8)
        self._counts = {caller: WindowCount(-1) for caller in ("api", "admin", "anonymous")}
        self._turning = threading.Lock()

    def admit(self, caller: str) -> None:
        count = self._count_of(caller)
        if count.mine + count.others >= self._limit:
            wait = WINDOW_SECONDS - int(self._clock() % WINDOW_SECONDS)
            detail = f"This key is over the rate_limit of {self._limit:,} requests a minute. Wait {wait} s."
            raise Problem(429, "rate_limited", detail, headers={"Retry-After": str(wait)})
        count.mine += 1

    def pool(self) -> None:
        for caller in self._counts:
            count = self._count_of(caller)
            key = f"rate:{caller}:{count.window}"
            others = self._redis.others_total(key, self._member, count.mine, 2 * WINDOW_SECONDS)
            count.others = count.others if others is None else others

    def keep_pooling(self, stop: threading.Event) -> None:
        while self._redis.configured and not stop.wait(POOL_SECONDS):
            self.pool()

    def _count_of(self, caller: str) -> WindowCount:
        window = int(self._clock() // WINDOW_SECONDS)
        if self._counts[caller].window != window:
            with self._turning:
                if self._counts[caller].window != window:
                    self._counts[caller] = WindowCount(window)
        return self._counts[caller]
