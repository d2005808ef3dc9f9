"""Retraining on a cron schedule, in UTC."""

import time

from croniter import croniter

from causpref_service.storage import jobs
from causpref_service.storage.database import Database


class CronSchedule:
    """Times missed while no worker ran become one job, not one each."""

    def __init__(self, cron: str, started: float) -> None:
        self._cron = cron
        self._started = started
        self._handled: int | None = None

    def enqueue_due(self, database: Database, moment: float | None = None) -> None:
        slot = int(croniter(self._cron, time.time() if moment is None else moment).get_prev(float))
        if slot == self._handled:
            return
        with database.writing() as connection:
            if slot > (jobs.last_slot(connection) or self._started):
                jobs.enqueue_scheduled(connection, slot)
        self._handled = slot
