"""What the FastAPI routes share: strict JSON, the size limits, and the service itself."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Depends, Path, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel
from pydantic_core import from_json
from starlette.convertors import Convertor, register_url_convertor

from causpref_service.api.bodies import as_id
from causpref_service.api.limits import check_sizes, check_text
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


class Call:
    """One request's view of the service."""

    def __init__(self, service: Service, size: int) -> None:
        self.service, self._size = service, size

    @property
    def store(self) -> Store:
        return self.service.writable()

    def check(self, body: BaseModel) -> None:
        check_sizes(body, self._size, self.service.settings)

    def check_id(self, raw: str, field: str) -> None:
        check_text(raw, field, self.service.settings)
        try:
            as_id(raw)
        except ValueError as error:
            raise Problem(422, "invalid", f"{field}: {error}", field) from None


async def _call(request: Request) -> Call:
    return Call(request.state.service, len(await request.body()))


ThisCall = Annotated[Call, Depends(_call)]
PathId = Annotated[str, Path(description="Percent-encoded.")]


def as_json(reply: object) -> Response:
    """A reply that needs no second validation."""
    return Response(orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY), media_type="application/json")
