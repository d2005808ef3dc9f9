"""One process's count of the lists that it serves. A request adds to a number; a thread stores it."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from causpref_service.errors import UnavailableError
from causpref_service.results.conversions import expire
from causpref_service.results.ids import DAY, HELD_OUT_PREFIX, ServedList, Signer, id_prefix
from causpref_service.serving.background import running
from causpref_service.settings import Settings
from causpref_service.storage.conversions import ListGroup, write_served
from causpref_service.storage.database import Database, Lock, take_lock
from causpref_service.storage.experiments import Assignment, Enrolment, enrol
from causpref_service.storage.state import recall
from causpref_service.storage.users import erased_among

TICK_SECONDS = 1.0
EXPIRY_SECONDS = 3600
MOST_PLACEMENTS = 100  # for a version in a day: each is a row and a metric
OTHER_PLACEMENTS = "(other)"
MOST_WAITING = 200_000  # users of an experiment, while the database takes no writes

log = logging.getLogger(__name__)

OnServed = Callable[[ListGroup, int], None]


@dataclass(slots=True)
class Tally:
    prefix: str
    served: int = 0  # only the event loop changes this
    reported: int = 0
    stored: int = 0


class ListCounter:
    def __init__(self, settings: Settings, database: Database | None, on_served: OnServed) -> None:
        self._settings = settings
        self._database = database
        self._on_served = on_served
        self._signer = Signer(_signing_key(database))
        self._name = secrets.token_hex(8)
        self._tallies: dict[tuple[int, str, str], Tally] = {}
        self._waiting: dict[Assignment, Enrolment] = {}
        self._reporting = threading.Lock()
        self._storing = threading.Lock()

    @property
    def has_waiting_users(self) -> bool:
        """Whether some users of an experiment are not stored yet."""
        return bool(self._waiting)

    def count(
        self, version: str, placement: str, item_ids: Sequence[str], assignment: Assignment | None = None
    ) -> str:
        """Count a list as served, in memory, and give its id."""
        second = int(time.time())
        group = second // DAY, version, placement
        tally = self._tallies.get(group) or self._new_tally(*group)
        tally.served += 1
        return self._signer.issue(tally.prefix, second, assignment, item_ids)

    def held_out_id(self) -> str:
        """An id that feedback accepts, and that credits nothing."""
        return self._signer.issue(HELD_OUT_PREFIX, int(time.time()), None, ())

    def count_user(self, assignment: Assignment, user_id: str, timestamp: float | None) -> None:
        """Count a user into their arm. The request's `timestamp` is by the clock that dates their events."""
        now = time.time()
        if len(self._waiting) < MOST_WAITING:
            asked_at = now if timestamp is None else min(timestamp, now)
            self._waiting.setdefault(assignment, Enrolment(user_id, asked_at))

    def served_list(self, recommendation_id: str) -> ServedList | None:
        """None if the id is unknown, altered or expired."""
        found = self._signer.read(recommendation_id)
        oldest = time.time() - self._settings.conversion_window_days * DAY
        return found if found is not None and found.served_at >= oldest else None

    def report(self) -> None:
        """Tell `on_served` of the lists since the last time."""
        with self._reporting:
            for group, tally in self._tallies.copy().items():
                if fresh := tally.served - tally.reported:
                    self._on_served(ListGroup(*group), fresh)
                    tally.reported += fresh

    def flush(self) -> None:
        """Whatever a failure leaves unstored waits for the next time."""
        self.report()
        with self._storing:
            tallies = self._tallies.copy()
            waiting = self._waiting.copy()
            totals = {ListGroup(*group): t.served for group, t in tallies.items() if t.served > t.stored}
            if self._database is not None and (totals or waiting):
                with self._database.writing() as connection:
                    take_lock(connection, Lock.ERASURE, shared=True)
                    write_served(connection, self._name, totals)
                    erased = erased_among(connection, {user.user_id for user in waiting.values()})
                    present = {arm: user for arm, user in waiting.items() if user.user_id not in erased}
                    enrol(connection, present, converted=False)
            for group, total in totals.items():
                tallies[group].stored = total
            for assignment in waiting:
                del self._waiting[assignment]
            for past in [group for group in tallies if group[0] < time.time() // DAY - 1]:
                del self._tallies[past]

    def run(self, stop: threading.Event) -> None:
        expiry_due = 0.0
        while not stop.wait(TICK_SECONDS):
            try:
                with suppress(UnavailableError):
                    self.flush()
                    if self._database is not None and time.monotonic() >= expiry_due:
                        expiry_due = time.monotonic() + EXPIRY_SECONDS
                        expire(self._database, self._settings, time.time())
            except Exception:  # this thread must outlive any one failure
                log.exception("Could not store the counts of lists")

    def _new_tally(self, day: int, version: str, placement: str) -> Tally:
        if sum(group[:2] == (day, version) for group in self._tallies.copy()) >= MOST_PLACEMENTS:
            placement = OTHER_PLACEMENTS
        return self._tallies.setdefault((day, version, placement), Tally(id_prefix(version, placement)))


def _signing_key(database: Database | None) -> bytes:
    if database is None:  # nothing can be credited without one
        return secrets.token_bytes(32)
    with database.reading() as connection:
        return bytes.fromhex(recall(connection, "signing_key"))


@contextmanager
def counting(
    settings: Settings, database: Database | None, on_served: OnServed = lambda _group, _count: None
) -> Iterator[ListCounter]:
    counter = ListCounter(settings, database, on_served)
    try:
        with running([counter.run]):
            yield counter
    finally:
        try:
            counter.flush()
        except UnavailableError:
            log.warning("The database takes no writes, so the last counts of lists are lost")
