"""One attempt at a job, in a process of its own: CUDA never meets a fork, and its memory is returned."""

import logging
import os
import shutil
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic, sleep
from typing import TYPE_CHECKING, TypeVar

from sqlalchemy import Connection

from causpref.errors import CausPrefError
from causpref.files import atomic_write
from causpref_service.errors import ModelStoreError, UnavailableError
from causpref_service.home import Home, open_home
from causpref_service.jobs.request import JobRequest
from causpref_service.logs import log_as_json
from causpref_service.storage import jobs
from causpref_service.storage.jobs import Lease

if TYPE_CHECKING:
    from causpref_service.jobs.retraining import Publication
    from causpref_service.storage.snapshot import DataSnapshot

REPORT_SECONDS = 0.5
STORE_PATIENCE_SECONDS = 15 * 60
STORE_RETRY_SECONDS = 10
TRY_AGAIN = 75  # EX_TEMPFAIL: the job is not to blame

T = TypeVar("T")
log = logging.getLogger("causpref_service.jobs.attempt")


class LeaseLostError(Exception):
    """The job was cancelled, or has passed to another worker."""


class Reporter:
    """Writes progress now and then, and stops the training once the job is no longer ours."""

    def __init__(self, home: Home, lease: Lease) -> None:
        self._home = home
        self._lease = lease
        self._next = 0.0

    def __call__(self, stage: str, done: float) -> None:
        if monotonic() < self._next:
            return
        with suppress(UnavailableError), self._home.database.writing() as connection:
            if not jobs.report(connection, self._lease, stage, done):
                raise LeaseLostError
        self._next = monotonic() + REPORT_SECONDS


def scratch_of(home: Home, job: int) -> Path:
    return home.scratch / f"job-{job}"


def attempt(home: Home, lease: Lease) -> None:
    """Finishing the job and registering its model are one transaction."""
    progress = Reporter(home, lease)
    scratch = scratch_of(home, lease.job)
    refreshed = _refresh(home, lease, scratch, progress)
    progress("reading the database", 0.0)
    from causpref_service.jobs import retraining  # imports torch, which the worker itself never does

    def finish(connection: Connection, outcome: "Publication") -> None:
        message = f"{outcome.message} {refreshed}".rstrip()
        if not jobs.succeed(connection, lease, outcome.to_dict() | {"message": message}):
            raise LeaseLostError

    with home.database.reading() as connection:
        request = JobRequest.model_validate(jobs.find_job(connection, str(lease.job)).request)
    spec = retraining.choose(home, request, inherit=True)
    train = partial(
        retraining.train_and_judge, home, _snapshot(home, scratch), spec, progress, scratch / "fit"
    )
    publish = partial(retraining.publish, source=f"job {lease.job}", promote=request.promote, also=finish)
    trained = _outlasting_outage(train, progress)
    outcome = _outlasting_outage(partial(publish, home, trained), progress)
    shutil.rmtree(scratch, ignore_errors=True)
    log.info(outcome.message, extra={"job": lease.job, "gate": outcome.verdict.reason})


def _refresh(home: Home, lease: Lease, scratch: Path, progress: Reporter) -> str:
    """Once for each job: a later attempt resumes on the data that the first one imported."""
    if home.settings.refresh_from is None:
        return ""
    from causpref_service.jobs.refresh import refresh

    mark = scratch / "refreshed"
    if not mark.exists():
        progress("importing from refresh_from", 0.0)
        summary = refresh(home, home.settings.refresh_from.get_secret_value(), lease.job)
        with atomic_write(mark) as draft:
            draft.write_text(summary, encoding="utf-8")
    return mark.read_text(encoding="utf-8")


def _outlasting_outage(step: Callable[[], T], progress: Reporter) -> T:
    """Repeat a step while the model store fails it, for a time. The worker keeps the lease meanwhile."""
    deadline = None
    while True:
        try:
            return step()
        except ModelStoreError as error:
            deadline = deadline or monotonic() + STORE_PATIENCE_SECONDS
            if monotonic() >= deadline:
                raise
            log.warning("A job waits for the model store", extra={"reason": error})
        progress("waiting for the model store", 0.0)
        sleep(STORE_RETRY_SECONDS)


def _snapshot(home: Home, scratch: Path) -> "DataSnapshot":
    """A later attempt reads the events that the first one read, so that it can resume from its last epoch."""
    from causpref_service.jobs.retraining import snapshot_for_training

    mark = scratch / "last-event"
    noted = mark.read_text() if mark.exists() else ""
    snapshot = snapshot_for_training(home, int(noted) if noted.isdigit() else None)
    with atomic_write(mark) as draft:
        draft.write_text(str(snapshot.last_event))
    return snapshot


def run(home: Home, lease: Lease) -> None:
    """Record a failure that another attempt would only repeat."""
    try:
        return attempt(home, lease)
    except LeaseLostError:
        return None
    except ModelStoreError as error:
        reason = str(error)
    except UnavailableError:
        raise
    except (CausPrefError, OSError) as error:
        reason = str(error)
    except Exception as error:
        log.exception("A job failed", extra={"job": lease.job})
        reason = f"An unexpected {type(error).__name__}. The worker's log has the place; please report it."
    with home.database.writing(patient=True) as connection:
        jobs.fail(connection, lease, reason)
    return None


def _exit_with_worker() -> None:
    """The worker holds the other end of standard input, which closes however it dies."""
    while os.read(sys.stdin.fileno(), 1):
        pass
    os._exit(TRY_AGAIN)


def main() -> None:
    threading.Thread(target=_exit_with_worker, daemon=True).start()
    log_as_json()
    try:
        with open_home() as home:
            run(home, Lease(int(sys.argv[1]), sys.argv[2]))
    except UnavailableError:
        sys.exit(TRY_AGAIN)


if __name__ == "__main__":
    main()
