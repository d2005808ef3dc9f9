"""The threads that keep a replica in step."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from causpref_service.home import Home
from causpref_service.serving.live import Replica
from causpref_service.storage.database import DatabaseDownError

POLL_SECONDS = 0.4  # Redis only makes it sooner
JOIN_SECONDS = 2

log = logging.getLogger(__name__)

Task = Callable[[threading.Event], None]  # runs until the event is set


@contextmanager
def running(tasks: Sequence[Task]) -> Iterator[None]:
    stop = threading.Event()
    threads = [threading.Thread(target=task, args=(stop,), daemon=True) for task in tasks]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join(JOIN_SECONDS)


def following(replica: Replica, home: Home) -> list[Task]:
    """A thread each for new data, for loading versions, for slow rebuilding, and for hearing Redis."""
    catalogue = threading.Event()
    models = threading.Event()
    rebuilding = threading.Event()

    def wake() -> None:
        for event in (catalogue, models, rebuilding):
            event.set()

    def listen(stop: threading.Event) -> None:
        home.redis.listen(wake, stop)
        stop.wait()
        wake()

    def follow_data() -> None:
        replica.follow_data()
        home.database.finish_scrub()

    def rebuild() -> None:
        replica.recount_trend()
        replica.index_posted()

    return [
        lambda stop: _poll(replica, follow_data, catalogue, stop),
        lambda stop: _poll(replica, replica.follow_registry, models, stop),
        lambda stop: _poll(None, rebuild, rebuilding, stop),
        listen,
    ]


def _poll(
    replica: Replica | None, step: Callable[[], None], woken: threading.Event, stop: threading.Event
) -> None:
    """`replica` is told whether the database is up, for a step that always reads it."""
    while True:
        woken.clear()
        if stop.is_set():
            return
        try:
            step()
        except DatabaseDownError as error:
            if replica is not None and replica.database_up:
                log.warning(
                    "The database is down; requests by features carry on", extra={"reason": error.details}
                )
                replica.database_up = False
        except Exception:  # this thread must outlive any one failure
            log.exception("Could not follow the database")
        else:
            if replica is not None and not replica.database_up:
                log.info("The database is back")
                replica.database_up = True
        woken.wait(POLL_SECONDS)
