"""What replicas share through Redis and can lose. No call here fails, and every key expires."""

import logging
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import SecretStr

from causpref.errors import DataError

if TYPE_CHECKING:
    from redis import Redis

T = TypeVar("T")
PREFIX = "causpref:1:"  # the number changes with the format of the values
CHANNEL = f"{PREFIX}changes"
TIMEOUT_SECONDS = 0.2
REST_SECONDS = 2.0  # after a failure; a hung server then costs one timeout, not one for each request

log = logging.getLogger(__name__)


class RedisClient:
    """With no URL, or while Redis is stopped, hung or full, it remembers nothing."""

    def __init__(self, url: SecretStr | None) -> None:
        self._client = None if url is None else _connect(url.get_secret_value())
        self._rest_until = 0.0
        self.healthy = True

    @property
    def configured(self) -> bool:
        return self._client is not None

    def get(self, key: str) -> bytes | None:
        value: Any = self._attempt(lambda client: client.get(PREFIX + key))
        return value if isinstance(value, bytes) else None

    def put(self, key: str, value: bytes, seconds: int) -> None:
        self._attempt(lambda client: client.set(PREFIX + key, value, ex=seconds))

    def forget(self, key: str) -> None:
        self._attempt(lambda client: client.delete(PREFIX + key))

    def others_total(self, key: str, member: str, count: int, seconds: int) -> int | None:
        """Record this member's count under `key`, and sum those of the other members."""

        def exchange(client: "Redis") -> int:
            steps = client.pipeline(transaction=True)
            steps.hset(PREFIX + key, member, str(count))
            steps.expire(PREFIX + key, seconds)
            steps.hvals(PREFIX + key)
            return sum(map(int, steps.execute()[-1])) - count

        return self._attempt(exchange)

    def pool(self, key: str, member: str, value: bytes, seconds: int) -> None:
        """Record this member's value under `key`, beside those of the other members."""

        def record(client: "Redis") -> None:
            steps = client.pipeline(transaction=True)
            steps.hset(PREFIX + key, mapping={member: value})
            steps.expire(PREFIX + key, seconds)
            steps.execute()

        self._attempt(record)

    def pooled_by_others(self, keys: list[str], member: str) -> list[bytes]:
        def gather(client: "Redis") -> list[bytes]:
            steps = client.pipeline(transaction=False)
            for key in keys:
                steps.hgetall(PREFIX + key)
            return [value for pool in steps.execute() for by, value in pool.items() if by != member.encode()]

        return self._attempt(gather) or []

    def announce_change(self) -> None:
        """Wake the replicas now. They also poll the database, so a lost signal only costs time."""
        self._attempt(lambda client: client.publish(CHANNEL, b""))

    def listen(self, on_change: Callable[[], None], stop: threading.Event) -> None:
        """Call `on_change` for each announcement, until `stop` is set."""

        def relay(client: "Redis") -> None:
            with client.pubsub(ignore_subscribe_messages=True) as subscription:
                subscription.subscribe(CHANNEL)
                while not stop.is_set():
                    if subscription.get_message(timeout=TIMEOUT_SECONDS):
                        on_change()

        while self.configured and not stop.is_set():
            self._attempt(relay)
            stop.wait(REST_SECONDS)

    def ping(self) -> None:
        self._attempt(lambda client: client.ping())

    def close(self) -> None:
        if self._client is not None:
            self._client.close()

    def _attempt(self, action: "Callable[[Redis], T]") -> T | None:
        if self._client is None or time.monotonic() < self._rest_until:
            return None
        from redis import RedisError

        try:
            result = action(self._client)
        except (RedisError, OSError, ValueError) as error:
            if self.healthy:
                log.warning("Redis failed; carrying on without it", extra={"error": type(error).__name__})
            self.healthy = False
            self._rest_until = time.monotonic() + REST_SECONDS
            return None
        self.healthy = True
        return result


def _connect(url: str) -> "Redis":
    from redis import Redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    try:
        client = Redis.from_url(
            url,
            socket_timeout=TIMEOUT_SECONDS,
            socket_connect_timeout=TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), 0),
        )
        pool = client.connection_pool
        pool.connection_class(**pool.connection_kwargs)  # opens nothing, but refuses an unknown option now
    except (ValueError, TypeError):
        raise DataError(
            "CAUSPREF_REDIS_URL is not a Redis URL, or has an unknown option. Write it as redis://HOST:6379/0."
        ) from None
    return client
