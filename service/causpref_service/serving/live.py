"""The model that a process answers with, and how it follows the database.

A request reads `recommender` once. It is immutable and is replaced whole, so no reply mixes two
versions and a swap fails no request.
"""

import logging
import threading
import time

from causpref import Recommender
from causpref.errors import CausPrefError, CheckpointError
from causpref_service.errors import UnavailableError
from causpref_service.home import Home
from causpref_service.serving.loading import (
    NO_MODEL,
    Served,
    caught_up,
    load_version,
    with_new_events,
    with_trend,
)
from causpref_service.serving.trend import needs_recount
from causpref_service.storage import versions
from causpref_service.storage.versions import Version

RETRY_SECONDS = 10  # before another try at a checkpoint that would not load

log = logging.getLogger(__name__)


class LiveModel:
    """By itself it holds one checkpoint for ever, as `serve --model` needs."""

    def __init__(self, recommender: Recommender | None = None) -> None:
        self.recommender = recommender

    def current(self) -> Recommender:
        recommender = self.recommender
        if recommender is None:
            raise UnavailableError(NO_MODEL)
        return recommender


class Replica(LiveModel):
    """Follows the registry, the catalogue and the events. The last two never wait for a model to load."""

    def __init__(self, home: Home) -> None:
        super().__init__()
        self.database_up = True
        self.broken: dict[int, float] = {}  # the live version, if it would not load, and when
        self._home = home
        self._served: Served | None = None
        self._updating = threading.Lock()
        self._loading = threading.Lock()

    def follow_data(self) -> None:
        with self._updating:
            self._publish(self._served)

    def follow_events(self) -> None:
        with self._updating:
            if self._served is not None:
                self._serve(with_new_events(self._home, self._served))

    def recount_trend(self) -> None:
        """Count the trend afresh if that is due. Like a swap, it holds up nothing else."""
        with self._loading:
            served = self._served
            if served is not None and needs_recount(self._home.database, served.recommender, served.trend):
                served = with_trend(self._home, served)
                with self._updating:
                    self._publish(served)

    def follow_registry(self, *, insist: bool = False) -> None:
        """Load the live version. If that fails keep what is served, or else fall back to an earlier one."""
        with self._loading:
            with self._home.database.reading() as connection:
                lineage = versions.lineage(connection)
                candidates = lineage if self._served is None else lineage[:1]
                self.broken = {number: at for number, at in self.broken.items() if number in candidates}
                wanted = [
                    versions.find_version(connection, str(n)) for n in candidates if self._due(n, insist)
                ]
            for version in wanted:
                if self._swap_to(version):
                    return

    def _due(self, number: int, insist: bool) -> bool:
        if self._served is not None and self._served.version.id == number:
            return False
        return insist or time.monotonic() > self.broken.get(number, -RETRY_SECONDS) + RETRY_SECONDS

    def _swap_to(self, version: Version) -> bool:
        try:
            served = with_trend(self._home, load_version(self._home, version))
        except UnavailableError:
            raise
        except Exception as error:  # whatever is wrong with the new model, the old one keeps answering
            self.broken = self.broken | {version.id: time.monotonic()}
            reason = str(error) if isinstance(error, CheckpointError) else None
            log.error(
                "A version would not load",
                extra={"version": version.name, "reason": reason},
                exc_info=not isinstance(error, CausPrefError),
            )
            return False
        with self._updating:
            self._publish(served)
        self.broken = {number: at for number, at in self.broken.items() if number != version.id}
        log.info("Serving a new version", extra={"version": version.name})
        return True

    def _publish(self, served: Served | None) -> None:
        with self._home.database.reading() as connection:
            if served is None:
                return
            served = caught_up(connection, served)
        self._serve(with_new_events(self._home, served))

    def _serve(self, served: Served) -> None:
        self._served, self.recommender = served, served.recommender
