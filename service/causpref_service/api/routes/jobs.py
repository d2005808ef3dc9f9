"""Retraining jobs."""

from typing import Annotated, Any

from fastapi import Query, Response
from pydantic import Field
from typing_extensions import TypedDict

from causpref.errors import QueryError, suggestion
from causpref_service.api.routing import TheStore, router
from causpref_service.jobs.request import JobRequest
from causpref_service.registry import Gate, iso_time
from causpref_service.storage import jobs
from causpref_service.storage.state import read_columns

routes = router("Jobs")


class Job(TypedDict):
    """`model_version`, `gate`, `promoted` and `message` are null until it has succeeded."""

    id: str
    status: jobs.Status
    stage: str | None
    progress: float
    attempts: int
    scheduled: bool
    request: Annotated[dict[str, Any], Field(title="Options")]  # or a generated client names it JobRequest
    created_at: str
    started_at: str | None
    finished_at: str | None
    model_version: str | None
    gate: Gate | None
    promoted: bool | None
    message: str | None
    error: str | None


class Jobs(TypedDict):
    jobs: list[Job]


@routes.post("/jobs", status_code=202)
async def post_job(store: TheStore, response: Response, body: JobRequest | None = None) -> Job:
    """Queue a retraining from the database."""
    request = body or JobRequest()
    if request.environment:
        names = [column.name for column in await store.read(lambda c: read_columns(c, "user"))]
        if request.environment not in names:
            raise QueryError(
                "environment", f"There is no such user column. {suggestion(request.environment, names)}"
            )
    job = await store.write(
        lambda connection: jobs.enqueue(connection, request.model_dump(exclude_none=True))
    )
    response.headers["Location"] = f"/jobs/{job.id}"
    return _shown(job)


@routes.get("/jobs")
async def list_jobs(store: TheStore, limit: Annotated[int, Query(ge=1, le=jobs.KEPT_JOBS)] = 100) -> Jobs:
    """Newest first."""
    return Jobs(jobs=[_shown(job) for job in await store.read(lambda c: jobs.recent_jobs(c, limit))])


@routes.get("/jobs/{id}")
async def get_job(id: str, store: TheStore) -> Job:
    return _shown(await store.read(lambda connection: jobs.find_job(connection, id)))


@routes.post("/jobs/{id}/cancel")
async def cancel_job(id: str, store: TheStore) -> Job:
    """A cancelled job registers no version."""
    return _shown(await store.write(lambda connection: jobs.cancel(connection, id)))


def _shown(job: jobs.StoredJob) -> Job:
    outcome = job.outcome or {}
    return Job(
        id=str(job.id),
        status=job.status,
        stage=job.stage,
        progress=job.progress,
        attempts=job.attempts,
        scheduled=job.slot is not None,
        request=job.request,
        created_at=iso_time(job.created_at),
        started_at=None if job.started_at is None else iso_time(job.started_at),
        finished_at=None if job.finished_at is None else iso_time(job.finished_at),
        model_version=outcome.get("model_version"),
        gate=outcome.get("gate"),
        promoted=outcome.get("promoted"),
        message=outcome.get("message"),
        error=job.error,
    )
