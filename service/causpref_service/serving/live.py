"""The model that a process answers with, and how it follows the database.

A request reads `recommender` once. It is immutable and is replaced whole, so no reply mixes two
versions and a swap fails no request.
"""

import logging
import threading
import time
from collections.abc import Collection
from typing import NamedTuple

from causpref import Recommender
from causpref.data.cleaning import category_key
from causpref.errors import CausPrefError, CheckpointError
from causpref_service.errors import ModelStoreError, UnavailableError
from causpref_service.home import Home
from causpref_service.serving.loading import (
    NO_MODEL,
    Served,
    caught_up,
    load_version,
    with_new_events,
    with_posted_indexed,
    with_trend,
)
from causpref_service.storage import versions
from causpref_service.storage.experiments import Assignment, StoredExperiment, running_experiment
from causpref_service.storage.versions import Version

MOST_WAITED_FOR = 50_000  # events that a start, a swap or a write reads. More are left to a recount
MOST_CAUGHT_UP = 1_000_000  # events that came during a recount, and are added to it
RETRY_SECONDS = 10  # before another try at a checkpoint that would not load

log = logging.getLogger(__name__)


class Arms(NamedTuple):
    experiment: StoredExperiment
    control: Recommender
    treatment: Recommender


class LiveModel:
    """By itself it holds one checkpoint for ever, as `serve --model` needs."""

    def __init__(self, recommender: Recommender | None = None) -> None:
        self.recommender = recommender
        self.arms: Arms | None = None

    def current(self) -> Recommender:
        recommender = self.recommender
        if recommender is None:
            raise UnavailableError(NO_MODEL)
        return recommender

    def for_user(self, user_id: str | None) -> tuple[Recommender, Assignment | None]:
        arms = self.arms
        if arms is None or user_id is None:
            return self.current(), None
        assignment = arms.experiment.assign(user_id)
        return arms.treatment if assignment.treated else arms.control, assignment


class Replica(LiveModel):
    """Follows the registry, the catalogue and the events. The last two never wait for a model to load."""

    def __init__(self, home: Home) -> None:
        super().__init__()
        self.database_up = True
        self.broken: dict[int, float] = {}  # the wanted versions that would not load, and when
        self._home = home
        self._loaded: dict[int, Served] = {}  # the version that answers, and an experiment's treatment
        self._live: int | None = None
        self._experiment: StoredExperiment | None = None
        self._rested_at = 0.0
        self._updating = threading.Lock()  # held briefly, to change what is served
        self._loading = threading.Lock()

    @property
    def has_trend(self) -> bool:
        return any(served.recommender.trend_since is not None for served in self._loaded.values())

    @property
    def is_recounting(self) -> bool:
        """Whether the live terms still lack events that a recount will bring."""
        return any(served.trend.needs_recount for served in self._loaded.values())

    def unknown_events(self, names: Collection[str]) -> list[str]:
        """Those of these names of events that the live model has no rule for and never met."""
        served = self._loaded.get(self._live or 0)
        if served is None:
            return []
        unruled = [name for name in names if not served.recommender.rule.has_rule_for(name)]
        return sorted(name for name in unruled if category_key(name) not in served.met_events)

    def follow_data(self) -> None:
        with self._updating:
            with self._home.database.reading() as connection:
                loaded = [caught_up(connection, served) for served in self._loaded.values()]
            self._serve(*(with_new_events(self._home, served, MOST_WAITED_FOR) for served in loaded))

    def follow_events(self) -> None:
        with self._updating:
            loaded = self._loaded.values()
            self._serve(*(with_new_events(self._home, served, MOST_WAITED_FOR) for served in loaded))

    def recount_trend(self) -> None:
        """Count the live terms afresh if that is due. Meanwhile requests, writes and swaps go on."""
        for served in self._loaded.values():
            if served.trend.needs_recount:
                self._replace(with_trend(self._home, served))

    def index_posted(self) -> None:
        """Index the items posted since training, once they are many. It takes half the time at most."""
        started = time.monotonic()
        due = [served for served in self._loaded.values() if served.recommender.needs_indexing]
        if not due or started < self._rested_at:
            return
        try:
            for served in map(with_posted_indexed, due):
                self._replace(served)
                catalogue = served.recommender.pipeline.catalogue
                entry = {"version": served.version.name, "items": catalogue.size - catalogue.split}
                log.info("Indexed the posted items", extra=entry)
        finally:
            self._rested_at = 2 * time.monotonic() - started

    def follow_registry(self, *, insist: bool = False) -> None:
        """Load the live version. If that fails keep what is served, or else fall back to an earlier one."""
        with self._loading:
            with self._home.database.reading() as connection:
                lineage = versions.lineage(connection)
                experiment = running_experiment(connection)
                candidates = lineage if self._live is None else lineage[:1]
                wanted = [*candidates, experiment.treatment] if experiment else candidates
                self.broken = {number: at for number, at in self.broken.items() if number in wanted}
                due = {n: versions.find_version(connection, str(n)) for n in wanted if self._due(n, insist)}
            if experiment != self._experiment:  # it ends now, however long the next version takes to load
                with self._updating:
                    self._experiment = experiment
                    self._live = next((n for n in candidates if n in self._loaded), self._live)
                    self._serve()
            for number in candidates:
                if number in due and self._load(due[number], as_live=True):
                    break
            if experiment and experiment.treatment in due and self._live == experiment.control:
                self._load(due[experiment.treatment], as_live=False)

    def _due(self, number: int, insist: bool) -> bool:
        if number in self._loaded:
            return False
        return insist or time.monotonic() > self.broken.get(number, -RETRY_SECONDS) + RETRY_SECONDS

    def _load(self, version: Version, *, as_live: bool) -> bool:
        try:
            served = with_trend(self._home, load_version(self._home, version), MOST_WAITED_FOR)
            served = with_posted_indexed(served)
            served.recommender.prepared()
        except Exception as error:  # whatever is wrong with the new model, the old one keeps answering
            if isinstance(error, UnavailableError) and not isinstance(error, ModelStoreError):
                raise
            self.broken = self.broken | {version.id: time.monotonic()}
            reason = str(error) if isinstance(error, CheckpointError | ModelStoreError) else None
            log.error(
                "A version would not load",
                extra={"version": version.name, "reason": reason},
                exc_info=not isinstance(error, CausPrefError),
            )
            return False
        with self._updating:
            served = self._up_to_date(served)
            self._live = version.id if as_live else self._live
            self._serve(served)
        self.broken = {number: at for number, at in self.broken.items() if number != version.id}
        log.info("Serving a new version", extra={"version": version.name, "live": as_live})
        return True

    def _replace(self, rebuilt: Served) -> None:
        """Most of what came during the rebuilding is caught up with first, so that writes wait for little."""
        rebuilt = with_new_events(self._home, self._with_new_items(rebuilt), MOST_CAUGHT_UP)
        with self._updating:
            self._serve(self._up_to_date(rebuilt))

    def _up_to_date(self, served: Served) -> Served:
        return with_new_events(self._home, self._with_new_items(served), MOST_WAITED_FOR)

    def _with_new_items(self, served: Served) -> Served:
        with self._home.database.reading() as connection:
            return caught_up(connection, served)

    def _serve(self, *changed: Served) -> None:
        """An experiment counts here only once both its versions answer, so that neither arm gains users."""
        for served in changed:
            before = self._loaded.get(served.version.id)
            if before is None or before.recommender is not served.recommender:
                served.recommender.prepared()
        experiment = self._experiment
        loaded = self._loaded | {s.version.id: s for s in changed}
        needed = self._live, experiment and experiment.treatment
        self._loaded = {number: served for number, served in loaded.items() if number in needed}
        if self._live is None:
            return
        self.recommender = live = loaded[self._live].recommender
        if experiment and self._live == experiment.control and experiment.treatment in loaded:
            self.arms = Arms(experiment, live, loaded[experiment.treatment].recommender)
        else:
            self.arms = None
