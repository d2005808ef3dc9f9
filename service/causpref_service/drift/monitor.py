"""One process's part in watching for drift. A request only leaves a reference; a thread does the rest."""

import logging
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import numpy as np

from causpref import Recommender
from causpref_service.drift import trigger
from causpref_service.drift.count_store import CountStore, open_count_store
from causpref_service.drift.histograms import HistogramLayout
from causpref_service.drift.report import Drift, changes_answers, judge
from causpref_service.errors import UnavailableError
from causpref_service.home import Home
from causpref_service.redis_client import RedisClient
from causpref_service.serving.background import running
from causpref_service.serving.live import LiveModel
from causpref_service.settings import Settings
from causpref_service.storage.database import Database

TICK_SECONDS = 1.0
CHECK_SECONDS = 10.0
PERIODS = 24  # in a window; the oldest is dropped whole
MOST_REQUESTS, MOST_VALUES = 500, 4_000  # counted in a tick: beyond either, a sample stands for all
MOST_USERS = 100_000  # remembered in a period, as hashes and in memory only

log = logging.getLogger(__name__)


@dataclass
class PeriodCounts:
    """This process's counts for one version in one period."""

    counts: list[int]
    written: int = 0  # the requests among them that the count store has


@dataclass
class SeenUsers:
    """Tells who has asked already in this period, so that one busy user does not pass for a crowd."""

    key: tuple[str, int] | None = None
    hashes: set[int] = field(default_factory=set)

    def is_first(self, key: tuple[str, int], user_id: str) -> bool:
        if key != self.key or len(self.hashes) >= MOST_USERS:
            self.key = key
            self.hashes = set()
        known = len(self.hashes)
        self.hashes.add(hash(user_id))
        return len(self.hashes) > known


class Monitor:
    def __init__(
        self,
        settings: Settings,
        model: LiveModel,
        count_store: CountStore,
        database: Database | None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._model = model
        self._count_store = count_store
        self._database = database
        self._clock = clock
        self._seconds = settings.drift_window_seconds
        self._retrains = settings.retrain_on_drift and database is not None
        self._name = secrets.token_hex(8)
        self._waiting: deque[tuple[Mapping[str, object] | None, str | None]] = deque(maxlen=MOST_REQUESTS)
        self._periods: dict[tuple[str, int], PeriodCounts] = {}
        self._seen_users = SeenUsers()
        self._counting = threading.Lock()
        self._check_due = 0.0
        self._unchecked = False

    def observe(self, features: Mapping[str, object] | None, user_id: str | None) -> None:
        """All that a request pays."""
        self._waiting.append((features, user_id))

    def report(self) -> Drift:
        """This process's requests up to now, and every other's up to its last tick."""
        recommender = self._model.current()
        window = self._window()
        version = recommender.version
        size = HistogramLayout(recommender).size
        totals = self._count_store.others(version, self._name, window)
        with self._counting:
            self._count(recommender, window)
            totals += [list(counted.counts) for key, counted in self._periods.items() if key[0] == version]
        counts = np.array([each for each in totals if len(each) == size], np.int64).reshape(-1, size).sum(0)
        return Drift(
            model_version=version,
            window_seconds=self._seconds,
            requests=int(counts[0]),
            retrain_on_drift=self._retrains,
            job_id=self._recent_job(),
            features=judge(recommender, counts),
        )

    def run(self, stop: threading.Event) -> None:
        stopping = False
        while not stopping:
            stopping = stop.wait(TICK_SECONDS)
            try:
                with suppress(UnavailableError):  # the counts wait here for the database to return
                    self.tick()
            except Exception:  # this thread must outlive any one failure
                log.exception("Could not count requests for drift")

    def tick(self) -> None:
        """Count what is waiting, share the counts, and now and then see whether to retrain."""
        window = self._window()
        with self._counting:
            self._count(self._model.current(), window)
            changed = [
                (key, t, list(t.counts)) for key, t in self._periods.items() if t.counts[0] > t.written
            ]
        for (version, period), counted, counts in changed:
            self._count_store.write(version, period, self._name, counts, window)
            counted.written = counts[0]
            self._unchecked = True
        if self._retrains and self._unchecked and self._clock() >= self._check_due:
            self._retrain_if_drifted()

    def _count(self, recommender: Recommender, window: range) -> None:
        self._periods = {key: counted for key, counted in self._periods.items() if key[1] >= window.start}
        waiting = [self._waiting.popleft() for _ in range(len(self._waiting))]
        if not waiting:
            return
        layout = HistogramLayout(recommender)
        key = (recommender.version, window[-1])
        counts = self._periods.setdefault(key, PeriodCounts([0] * layout.size)).counts
        values = sum(len(features or ()) for features, _ in waiting)
        for number, (features, user_id) in enumerate(waiting[:: values // MOST_VALUES + 1], 1):
            if user_id is None or self._seen_users.is_first(key, user_id):
                layout.count(features or {}, counts)
            if number % 16 == 0:
                time.sleep(0)  # hands the interpreter to the event loop

    def _retrain_if_drifted(self) -> None:
        drift = self.report()
        names = [each["feature"] for each in drift["features"] if each["drifted"] and changes_answers(each)]
        due = bool(names) and drift["job_id"] is None
        if due and self._database and (job := trigger.queue_retraining(self._database, self._seconds)):
            log.warning("Drift queued a retraining job", extra={"job": job, "features": names})
        self._check_due = self._clock() + CHECK_SECONDS
        self._unchecked = False

    def _recent_job(self) -> str | None:
        if self._database is None:
            return None
        with self._database.reading() as connection:
            return trigger.recent_job(connection, self._seconds)

    def _window(self) -> range:
        """The first second of each period that still counts; the last is the present one."""
        step = self._seconds // PERIODS
        present = int(self._clock()) // step * step
        return range(present - (PERIODS - 1) * step, present + 1, step)


@contextmanager
def watching(
    settings: Settings, model: LiveModel, home: Home | None, redis: RedisClient
) -> Iterator[Monitor]:
    with open_count_store(home, redis) as count_store:
        monitor = Monitor(settings, model, count_store, home.database if home else None)
        with running([monitor.run]):
            yield monitor
