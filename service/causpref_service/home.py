"""The home folder, with the database, the Redis server and the model store that go with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from causpref.errors import DataError
from causpref_service.model_store import ModelStore
from causpref_service.redis_client import RedisClient
from causpref_service.settings import Settings, load_settings
from causpref_service.storage.database import Database
from causpref_service.storage.migrate import migrate

DATABASE_FILE = "causpref.db"


@dataclass(frozen=True)
class Home:
    settings: Settings
    database: Database
    redis: RedisClient
    model_store: ModelStore | None = None

    @property
    def models(self) -> Path:
        """One folder for each version that was registered without a model store."""
        return self.settings.home / "models"

    @property
    def cache(self) -> Path:
        """This machine's copies of checkpoints in the model store."""
        return self.settings.home / "cache"

    @property
    def scratch(self) -> Path:
        """Work in progress: safe to delete whenever nothing is training."""
        return self.settings.home / "scratch"


@contextmanager
def open_home(where: Settings | Path | None = None, *, create: bool = True) -> Iterator[Home]:
    """Connect, and bring the database's schema up to date.

    Commands that only read pass `create=False`, so that a mistyped path is not taken for an empty home.
    """
    settings = where if isinstance(where, Settings) else load_settings(home=where)
    embedded = settings.home / DATABASE_FILE
    if not create and settings.database_url is None and not embedded.exists():
        raise DataError(
            f"{settings.home} holds no database. Run `causpref train DATA` first, or name another --home."
        )
    model_store = None if settings.models_url is None else ModelStore(settings.models_url)
    _make_folder(settings.home)
    database = Database(settings.database_url.get_secret_value() if settings.database_url else embedded)
    redis = RedisClient(settings.redis_url)
    try:
        migrate(database)
        yield Home(settings, database, redis, model_store)
    finally:
        redis.close()
        database.close()


def _make_folder(home: Path) -> None:
    try:
        home.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(f"Cannot use {home} as the home: {error.strerror}. Name another --home.") from None
