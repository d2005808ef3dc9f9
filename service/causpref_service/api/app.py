"""Assemble the application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any, NoReturn

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.middleware.errors import ServerErrorMiddleware
from starlette.routing import Match
from starlette.types import ASGIApp

from causpref_service.api import bodies, openapi, placement_bodies, write_bodies
from causpref_service.api.access import Access
from causpref_service.api.examples import example_bodies
from causpref_service.api.gateway import Gateway
from causpref_service.api.problems import Problem, invalid
from causpref_service.api.routes import (
    console,
    data,
    drift,
    feedback,
    graphs,
    jobs,
    models,
    placements,
    probes,
    recommendations,
    results,
    tracking,
)
from causpref_service.api.service import Service
from causpref_service.jobs.request import JobRequest

ROUTERS = tuple(
    each.routes
    for each in (
        recommendations,
        feedback,
        tracking,
        data,
        placements,
        results,
        jobs,
        models,
        graphs,
        drift,
        probes,
    )
)
BODY_SHAPES: dict[str, type[BaseModel]] = {
    "/explain": bodies.ExplainQuery,
    "/similar": bodies.SimilarQuery,
    "/items": write_bodies.PostedItems,
    "/users": write_bodies.PostedUsers,
    "/feedback": write_bodies.Feedback,
    "/users/merge": write_bodies.Merge,
    "/experiments": placement_bodies.NewExperiment,
    "/placements/{name}": placement_bodies.PlacementSettings,
    "/placements/{name}/preview": placement_bodies.PlacementPreview,
    "/jobs": JobRequest,
}


class Routes(FastAPI):
    """Lets every exception through to the gateway, the one place where errors become replies."""

    def build_middleware_stack(self) -> ASGIApp:
        stack = super().build_middleware_stack()
        while not isinstance(stack, ServerErrorMiddleware):
            stack = stack.app  # type: ignore[attr-defined]
        return stack.app

    def openapi(self) -> dict[str, Any]:
        self.openapi_schema = self.openapi_schema or openapi.describe(self)
        return self.openapi_schema


def create_app(service: Service) -> Gateway:
    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[dict[str, Service]]:
        service.load_shedder.start()
        yield {"service": service}
        service.load_shedder.stop()

    app = Routes(
        title="CausPref",
        version=version("causpref"),
        description="Recommendations for users never seen before, each with its causal parents.\n\n"
        "Examples come from the live model; if the server has keys, once you have given one under Authorize. "
        "Every error is an RFC 9457 problem document, whose `code` is for programs and `detail` for people.",
        lifespan=lifespan,
        openapi_url=None,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={HTTPException: _restate_http, RequestValidationError: _restate_validation},
    )
    access = Access(service.settings)

    @app.get("/openapi.json", include_in_schema=False)
    async def describe(request: Request) -> Response:
        """It needs no key, but the examples show the model's features and items only to one who has it."""
        model = service.model.recommender if access.may_read_model(dict(request.scope["headers"])) else None
        document = await service.scoring.run(
            lambda: openapi.with_examples(app.openapi(), example_bodies(model))
        )
        return JSONResponse(document, headers={"Cache-Control": "no-store"})

    for routes in (*ROUTERS, console.page_routes()):
        app.include_router(routes)
    return Gateway(app, service)


async def _restate_http(request: Request, error: Exception) -> NoReturn:
    if isinstance(error, Problem) or not isinstance(error, HTTPException):
        raise error
    if error.status_code == 405:
        allowed = ", ".join(method for method in ("GET", "POST", "PUT", "DELETE") if _serves(request, method))
        detail = f"This path does not take {request.method}. Use {allowed}."
        raise Problem(405, "method_not_allowed", detail, headers={"Allow": allowed})
    if error.status_code == 404:
        raise Problem(404, "not_found", "There is no such route. /docs lists them.")
    raise Problem(error.status_code, "invalid", f"{error.detail}. /docs has examples.")


def _serves(request: Request, method: str) -> bool:
    scope = {**request.scope, "method": method}
    return any(route.matches(scope)[0] is Match.FULL for route in request.app.routes)


async def _restate_validation(request: Request, error: RequestValidationError) -> NoReturn:
    errors = [
        {**each, "loc": each["loc"][1:]} for each in error.errors()
    ]  # the first step is "body" or "query"
    raise invalid(errors, BODY_SHAPES.get(request.scope["route"].path_format))
