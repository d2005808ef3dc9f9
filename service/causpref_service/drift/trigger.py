"""Drift queues at most one retraining in a window, however many replicas see it.

A model retrained on the stored users may still differ from those who ask, and without that pause
it would be retrained for ever.
"""

from sqlalchemy import Connection

from causpref_service.storage import jobs
from causpref_service.storage.database import Database, Lock, now, take_lock
from causpref_service.storage.state import recall, remember


def recent_job(connection: Connection, window_seconds: int) -> str | None:
    """The job that drift queued within the window."""
    last = recall(connection, "drift_job")
    return str(last["id"]) if last and now(connection) < last["at"] + window_seconds else None


def queue_retraining(database: Database, window_seconds: int) -> str | None:
    """The new job's id. There is none behind an unfinished job, whose model may end the drift."""
    with database.writing() as connection:
        take_lock(connection, Lock.DRIFT)
        if recent_job(connection, window_seconds) or jobs.unfinished_ids(connection):
            return None
        job = jobs.enqueue(connection, {})
        remember(connection, "drift_job", {"id": job.id, "at": job.created_at})
        return str(job.id)
