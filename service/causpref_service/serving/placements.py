"""The placements that a process answers with, and any experiment on them or holdout."""

import logging
import threading
from typing import NamedTuple

from causpref_service.errors import UnavailableError
from causpref_service.storage.database import Database
from causpref_service.storage.experiments import Assignment, StoredExperiment, current_experiment
from causpref_service.storage.placements import Placement, all_placements
from causpref_service.storage.state import read_counters

POLL_SECONDS = 0.5

log = logging.getLogger(__name__)


class UserPlacement(NamedTuple):
    """What one user gets in one place. `assignment` is their arm, if an experiment covers the place."""

    placement: Placement | None = None
    assignment: Assignment | None = None
    is_held_out: bool = False


class LivePlacements:
    """Without a database, as under `serve --model`, it stays empty."""

    def __init__(self, database: Database | None) -> None:
        self._database = database
        self._by_name: dict[str | None, Placement] = {}
        self._experiment: StoredExperiment | None = None
        self._registry_counter: int | None = None
        self._following = threading.Lock()

    def for_user(self, name: str | None, user_id: str | None) -> UserPlacement:
        stored = self._by_name.get(name)
        experiment = self._experiment
        if experiment is None or user_id is None or experiment.placement not in (None, name):
            return UserPlacement(stored)
        assignment = experiment.assign(user_id)
        if not assignment.treated:
            return UserPlacement(stored, assignment)
        if experiment.kind == "holdout":
            return UserPlacement(stored, assignment, is_held_out=True)
        return UserPlacement(experiment.treated_placement, assignment)

    def follow(self) -> None:
        if self._database is None:
            return
        with self._following, self._database.reading() as connection:
            counter = read_counters(connection)["registry"]
            if counter == self._registry_counter:
                return
            self._by_name = {placement.name: placement for placement in all_placements(connection)}
            experiment = current_experiment(connection)
            self._experiment = None if experiment is None or experiment.kind == "version" else experiment
            self._registry_counter = counter

    def keep_following(self, stop: threading.Event) -> None:
        while not stop.wait(POLL_SECONDS):
            try:
                self.follow()
            except UnavailableError:
                continue  # the last placements that were read stay in force
            except Exception:  # this thread must outlive any one failure
                log.exception("Could not follow the placements")
