"""What the FastAPI routes share: strict JSON, ids in paths, and the service itself."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Depends, Path, Request, Response
from fastapi.routing import APIRoute
from pydantic_core import from_json
from starlette.convertors import Convertor, register_url_convertor
from starlette.routing import Match
from starlette.types import Scope

from causpref_service.api.bodies import as_id
from causpref_service.api.limits import check_value
from causpref_service.api.problems import Problem, not_json
from causpref_service.api.service import Service, Store


class StrictRequest(Request):
    async def json(self) -> Any:
        """The parser that /recommend uses: it refuses lone surrogates and bottomless nesting."""
        try:
            return from_json(await self.body())
        except ValueError as error:
            raise not_json(error) from None


class StrictRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def strictly(request: Request) -> Response:
            return await handle(StrictRequest(request.scope, request.receive))

        return strictly

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        """Routes see the decoded path, in which the user "a/events" would pass for the events of "a"."""
        if self.path.endswith("/events") and not scope["raw_path"].endswith(b"/events"):
            return Match.NONE, {}
        return super().matches(scope)


class AnyText(Convertor[str]):
    """An id in a path. Starlette's own `path` stops at a newline, and would take "a\\n" for "a"."""

    regex = r"[\s\S]*"

    def convert(self, value: str) -> str:
        return value

    def to_string(self, value: str) -> str:
        return value


def router(tag: str) -> APIRouter:
    register_url_convertor("text", AnyText())
    return APIRouter(tags=[tag], route_class=StrictRoute)


async def _service(request: Request) -> Service:
    service: Service = request.state.service
    return service


async def _store(request: Request) -> Store:
    return (await _service(request)).writable()


def check_id(raw: str, field: str, service: Service) -> None:
    check_value(raw, (field,), service.settings)
    try:
        as_id(raw)
    except ValueError as error:
        raise Problem(422, "invalid", f"{field}: {error}", field) from None


TheService = Annotated[Service, Depends(_service)]
TheStore = Annotated[Store, Depends(_store)]
PathId = Annotated[str, Path(description="Percent-encoded.")]


def as_json(reply: object) -> Response:
    """A reply that needs no second validation."""
    return Response(orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY), media_type="application/json")
