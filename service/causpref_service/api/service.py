"""Everything that one serving process holds while it runs."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy import Connection

from causpref import Recommender
from causpref_service.api.executors import BoundedExecutor, LoadShedder
from causpref_service.api.metrics import Metrics
from causpref_service.api.problems import Problem
from causpref_service.api.rate_limit import RateLimit
from causpref_service.api.writer import Writer
from causpref_service.drift.monitor import Monitor, watching
from causpref_service.home import Home, open_home
from causpref_service.redis_client import RedisClient
from causpref_service.results.counter import ListCounter, counting
from causpref_service.serving.background import following, running
from causpref_service.serving.live import LiveModel, Replica
from causpref_service.serving.placements import LivePlacements
from causpref_service.settings import Settings
from causpref_service.storage.profile_cache import ProfileCache

T = TypeVar("T")


@dataclass(frozen=True)
class Store:
    """The database side, which `serve --model` lacks."""

    home: Home
    replica: Replica
    profiles: ProfileCache
    reads: BoundedExecutor
    writes: BoundedExecutor
    swaps: BoundedExecutor
    reports: BoundedExecutor  # an experiment's report reads all its users' events
    writer: Writer

    async def read(self, query: Callable[[Connection], T]) -> T:
        def work() -> T:
            with self.home.database.reading() as connection:
                return query(connection)

        return await self.reads.run(work)

    async def write(self, change: Callable[[Connection], T], *, served: bool = False) -> T:
        """On disk when it returns. A change to what is `served` is in this process's model by then too."""

        def work() -> T:
            with self.home.database.writing() as connection:
                result = change(connection)
            if served:
                self.home.redis.announce_change()
                self.replica.follow_data()
            return result

        return await self.writes.run(work)


@dataclass(frozen=True)
class Service:
    settings: Settings
    model: LiveModel
    store: Store | None
    scoring: BoundedExecutor
    load_shedder: LoadShedder
    rate_limit: RateLimit | None
    metrics: Metrics
    drift: Monitor
    lists: ListCounter
    placements: LivePlacements

    def writable(self) -> Store:
        if self.store is None:
            detail = "This server is read-only, and has no database. Start it without --model."
            raise Problem(409, "read_only", detail)
        return self.store


@contextmanager
def open_service(settings: Settings) -> Iterator[Service]:
    with ExitStack() as stack:
        if settings.model is None:
            store = stack.enter_context(_open_store(settings))
            model: LiveModel = store.replica
            redis = store.home.redis
        else:
            store = None
            model = LiveModel(Recommender.load(settings.model))
            redis = stack.enter_context(closing(RedisClient(settings.redis_url)))
        rate_limit = None if settings.rate_limit is None else RateLimit(settings.rate_limit, redis)
        if rate_limit is not None:
            stack.enter_context(running([rate_limit.keep_pooling]))
        scoring = stack.enter_context(
            closing(BoundedExecutor("Scoring", 2, settings.max_pending, deadline=60))
        )
        drift = stack.enter_context(watching(settings, model, store.home if store else None, redis))
        load_shedder = LoadShedder(settings.max_pending)
        metrics = Metrics()
        database = store.home.database if store else None
        lists = stack.enter_context(counting(settings, database, metrics.count_lists))
        placements = LivePlacements(database)
        placements.follow()
        stack.enter_context(running([placements.keep_following]))
        yield Service(
            settings, model, store, scoring, load_shedder, rate_limit, metrics, drift, lists, placements
        )


@contextmanager
def _open_store(settings: Settings) -> Iterator[Store]:
    with (
        open_home(settings) as home,
        closing(BoundedExecutor("Reading the database", 4, settings.max_pending, deadline=5)) as reads,
        closing(BoundedExecutor("The write", 4, settings.max_pending, deadline=15)) as writes,
        closing(BoundedExecutor("The model swap", 1, settings.max_pending, deadline=120)) as swaps,
        closing(BoundedExecutor("The report", 2, settings.max_pending, deadline=120)) as reports,
        closing(ProfileCache(home.database, home.redis)) as profiles,
    ):
        replica = Replica(home)
        replica.follow_registry()
        with running([*following(replica, home), profiles.keep_trimming]):
            yield Store(home, replica, profiles, reads, writes, swaps, reports, Writer(home, replica, writes))
