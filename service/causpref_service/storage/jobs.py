"""Jobs are rows, claimed with a lease.

Only the holder of the current lease can renew, report on or finish a job. So a worker that was
thought dead and comes back changes nothing.
"""

import secrets
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from causpref_service.errors import ConflictError, NotFoundError
from causpref_service.storage.database import now, serial_number, upsert
from causpref_service.storage.tables import jobs

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
MAX_ATTEMPTS = 3
KEPT_JOBS = 1_000
UNFINISHED = jobs.c.status.in_(["queued", "running"])


@dataclass(frozen=True)
class StoredJob:
    id: int
    status: Status
    request: dict[str, Any]
    slot: int | None
    stage: str | None
    progress: float
    attempts: int
    lease: str | None
    lease_expires_at: float | None
    created_at: float
    started_at: float | None
    finished_at: float | None
    outcome: dict[str, Any] | None
    error: str | None


@dataclass(frozen=True)
class Lease:
    job: int
    token: str

    @property
    def held(self) -> ColumnElement[bool]:
        return (jobs.c.id == self.job) & (jobs.c.lease == self.token) & (jobs.c.status == "running")


def enqueue(connection: Connection, request: dict[str, Any]) -> StoredJob:
    number = connection.execute(
        insert(jobs).values(_queued(connection, request)).returning(jobs.c.id)
    ).scalar_one()
    connection.execute(delete(jobs).where(~UNFINISHED, jobs.c.id <= number - KEPT_JOBS))
    return find_job(connection, str(number))


def enqueue_scheduled(connection: Connection, slot: int) -> None:
    """One job for each time in the schedule, however many workers ask, and none behind an unfinished one."""
    if connection.scalar(select(jobs.c.id).where(UNFINISHED, jobs.c.slot.is_not(None)).limit(1)) is None:
        row = _queued(connection, {}) | {"slot": slot}
        connection.execute(upsert(connection, jobs).values(row).on_conflict_do_nothing())


def last_slot(connection: Connection) -> int | None:
    slot: int | None = connection.scalar(select(func.max(jobs.c.slot)))
    return slot


def find_job(connection: Connection, name: str) -> StoredJob:
    row = connection.execute(select(jobs).where(jobs.c.id == serial_number(name))).one_or_none()
    if row is None:
        raise NotFoundError(f"There is no job {name!r}. GET /jobs lists them.")
    return StoredJob(*row)


def recent_jobs(connection: Connection, limit: int) -> list[StoredJob]:
    return [
        StoredJob(*row) for row in connection.execute(select(jobs).order_by(jobs.c.id.desc()).limit(limit))
    ]


def count_jobs(connection: Connection) -> dict[str, int]:
    counts = select(jobs.c.status, func.count()).group_by(jobs.c.status)
    return dict(connection.execute(counts).all())


def cancel(connection: Connection, name: str) -> StoredJob:
    mine = jobs.c.id == serial_number(name)
    connection.execute(update(jobs).where(mine, UNFINISHED).values(_ended(connection, "cancelled")))
    job = find_job(connection, name)
    if job.status != "cancelled":
        raise ConflictError(f"Job {name} has already {job.status}. To undo a promotion, roll it back.")
    return job


def any_claimable(connection: Connection) -> bool:
    return connection.scalar(select(jobs.c.id).where(_claimable(connection)).limit(1)) is not None


def claim(connection: Connection, seconds: float) -> Lease | None:
    """The oldest job that is queued, or whose worker has stopped renewing its lease."""
    oldest = select(jobs.c.id, jobs.c.attempts).where(_claimable(connection)).order_by(jobs.c.id).limit(1)
    while row := connection.execute(oldest.with_for_update(skip_locked=True)).one_or_none():
        mine = update(jobs).where(jobs.c.id == row.id)
        if row.attempts >= MAX_ATTEMPTS:
            error = f"Its process died {row.attempts} times. Check the worker's log and its memory."
            connection.execute(mine.values(_ended(connection, "failed") | {"error": error}))
            continue
        lease = Lease(row.id, secrets.token_hex(16))
        moment = now(connection)
        taken = {"status": "running", "lease": lease.token, "lease_expires_at": moment + seconds}
        connection.execute(mine.values(taken | {"attempts": row.attempts + 1, "started_at": moment}))
        return lease
    return None


def renew(connection: Connection, lease: Lease, seconds: float) -> bool:
    return _amend(connection, lease, {"lease_expires_at": now(connection) + seconds})


def report(connection: Connection, lease: Lease, stage: str, progress: float) -> bool:
    return _amend(connection, lease, {"stage": stage, "progress": progress})


def release(connection: Connection, lease: Lease, *, blameless: bool) -> bool:
    """Back to the queue. A worker that was asked to stop does not use up an attempt."""
    attempts = jobs.c.attempts - int(blameless)
    return _amend(connection, lease, {"status": "queued", "lease": None, "attempts": attempts})


def succeed(connection: Connection, lease: Lease, outcome: dict[str, Any]) -> bool:
    return _amend(connection, lease, _ended(connection, "succeeded") | {"progress": 1.0, "outcome": outcome})


def fail(connection: Connection, lease: Lease, error: str) -> bool:
    return _amend(connection, lease, _ended(connection, "failed") | {"error": error.replace("\0", "")})


def unfinished_ids(connection: Connection) -> set[int]:
    return set(connection.scalars(select(jobs.c.id).where(UNFINISHED)))


def _amend(connection: Connection, lease: Lease, values: dict[str, Any]) -> bool:
    """False if the lease has passed to another worker, or the job was cancelled."""
    return connection.execute(update(jobs).where(lease.held).values(values)).rowcount == 1


def _claimable(connection: Connection) -> ColumnElement[bool]:
    abandoned = (jobs.c.status == "running") & (jobs.c.lease_expires_at < now(connection))
    return (jobs.c.status == "queued") | abandoned


def _queued(connection: Connection, request: dict[str, Any]) -> dict[str, Any]:
    return {
        "status": "queued",
        "request": request,
        "progress": 0,
        "attempts": 0,
        "created_at": now(connection),
    }


def _ended(connection: Connection, status: Status) -> dict[str, Any]:
    return {"status": status, "stage": None, "lease": None, "finished_at": now(connection)}
