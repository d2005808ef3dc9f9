"""Claims jobs, runs each in a fresh process, and renews the lease while that process lives."""

import logging
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from causpref_service.errors import UnavailableError
from causpref_service.home import Home
from causpref_service.jobs.attempt import TRY_AGAIN, scratch_of
from causpref_service.jobs.schedule import CronSchedule
from causpref_service.scratch import clear_abandoned
from causpref_service.storage import jobs
from causpref_service.storage.jobs import Lease

POLL_SECONDS = 0.5
GRACE_SECONDS = 5  # for a process that has finished its job to tidy up

log = logging.getLogger(__name__)


class Worker:
    def __init__(
        self, home: Home, variables: Mapping[str, str] = os.environ, pulse: Path | None = None
    ) -> None:
        """`pulse` is a file touched as long as the loop turns, for a container's health check."""
        self._home = home
        self._pulse = pulse
        self._variables = {**variables, **home.settings.as_variables()}
        self._lease_seconds = home.settings.job_lease_seconds
        cron = home.settings.retrain_schedule
        self._schedule = None if cron is None else CronSchedule(cron, time.time())

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                if lease := self._claim():
                    self._supervise(lease, stop)
            except UnavailableError:
                log.warning("The database is unavailable; waiting for it")
                stop.wait(2)
            except Exception:  # the next job deserves its try
                log.exception("The worker met an error")
                stop.wait(2)
            stop.wait(POLL_SECONDS)

    def _claim(self) -> Lease | None:
        self._beat()
        if self._schedule is not None:
            self._schedule.enqueue_due(self._home.database)
        with self._home.database.reading() as connection:
            if not jobs.any_claimable(connection):  # an idle worker takes no write lock
                return None
        with self._home.database.writing() as connection:
            return jobs.claim(connection, self._lease_seconds)

    def _supervise(self, lease: Lease, stop: threading.Event) -> None:
        command = [sys.executable, "-P", "-m", "causpref_service.jobs.attempt", str(lease.job), lease.token]
        # In a session of its own, so that Ctrl-C reaches the worker, which then hands the job back.
        with subprocess.Popen(
            command, env=self._variables, stdin=subprocess.PIPE, start_new_session=True
        ) as child:
            log.info("Started a job", extra={"job": lease.job, "job_pid": child.pid})
            try:
                while child.poll() is None and self._renew(lease):
                    if stop.wait(min(POLL_SECONDS, self._lease_seconds / 3)):
                        break
                if self._status(lease) == "succeeded":
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(GRACE_SECONDS)
            finally:
                child.kill()
        with self._home.database.writing() as connection:
            jobs.release(connection, lease, blameless=stop.is_set() or child.returncode == TRY_AGAIN)
        log.info("Left a job", extra={"job": lease.job, "status": self._status(lease)})
        self._sweep()

    def _renew(self, lease: Lease) -> bool:
        """While the database is away the work goes on: nobody else can claim the job either."""
        self._beat()
        try:
            with self._home.database.writing() as connection:
                return jobs.renew(connection, lease, self._lease_seconds)
        except UnavailableError:
            return True

    def _status(self, lease: Lease) -> str:
        with self._home.database.reading() as connection:
            return jobs.find_job(connection, str(lease.job)).status

    def _sweep(self) -> None:
        """Remove what ended jobs left in the scratch folder, and whatever else was abandoned."""
        folders = set(self._home.scratch.glob("job-*"))
        with self._home.database.reading() as connection:
            folders -= {scratch_of(self._home, job) for job in jobs.unfinished_ids(connection)}
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
        clear_abandoned(self._home)

    def _beat(self) -> None:
        if self._pulse is not None:
            self._pulse.touch()
