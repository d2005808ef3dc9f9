"""What every request passes through: its id, the guards, its body, errors, metrics and the log.

It is plain ASGI, and it answers `POST /recommend` and `POST /feedback` itself, because FastAPI's routing
and dependency machinery would cost about as much as they do.
"""

import logging
import re
import secrets
from collections.abc import Callable
from functools import partial
from itertools import count
from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from causpref_service.api import problems, tracking
from causpref_service.api.access import TRACKING_PATHS, Access, Headers, check_content_type, takes_api_key
from causpref_service.api.answers import recommend_json
from causpref_service.api.limits import body_too_large, check_sizes, harmless_size
from causpref_service.api.problems import Problem
from causpref_service.api.routes.feedback import feedback_json
from causpref_service.api.service import Service

GIVEN_ID = re.compile(rb"[\w.:/+=-]{1,128}")
JSON = (b"content-type", b"application/json")
NO_SNIFFING = (b"x-content-type-options", b"nosniff")
LARGE_BODY_BYTES = 50_000  # takes too long to check on the event loop
TRIAL = b"trial-"  # a request whose id starts so counts towards neither drift nor results
CLIENT_LEFT = 499
UNLOGGED = (429, 503, CLIENT_LEFT)  # they come in floods, and the metrics count them

log = logging.getLogger(__name__)


class ClientLeftError(Exception):
    """The connection closed before the whole body came."""


class Gateway:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service
        self._access = Access(service.settings)
        self._harmless_size = harmless_size(service.settings)
        self._id_prefix = secrets.token_hex(6).encode()
        self._numbers = count()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started = perf_counter()
        headers = dict(scope["headers"])
        service = self._service
        request_id = headers.get(b"x-request-id")
        if request_id is None or not GIVEN_ID.fullmatch(request_id):
            request_id = b"%s-%x" % (self._id_prefix, next(self._numbers))
        # Before the reply leaves: whoever holds it then finds it counted, whichever worker they ask.
        record = partial(_record, service, scope, started, request_id)
        try:
            body = await self._admit(scope, headers, receive)
            if scope["path"] == "/recommend" and scope["method"] == "POST":
                answer = await recommend_json(service, body, request_id.startswith(TRIAL))
                record(200)
                await _reply(send, 200, answer, request_id, [JSON])
            elif scope["path"] == "/feedback" and scope["method"] == "POST":
                answer = await feedback_json(service, body)
                record(200)
                await _reply(send, 200, answer, request_id, [JSON, NO_SNIFFING])
            else:
                await self._route(scope, body, receive, send, request_id, record)
        except ClientLeftError:
            record(CLIENT_LEFT)
        except Exception as error:
            problem = problems.problem_for(error) or _our_fault(request_id)
            record(problem.status_code, problem)
            await _refuse(send, problem, request_id)

    async def _admit(self, scope: Scope, headers: Headers, receive: Receive) -> bytes:
        """The body of a request that may go on. Nothing is read from one that may not."""
        service = self._service
        if scope["path"] in TRACKING_PATHS:
            return await self._admit_tracking(scope, headers, receive)
        self._guard(scope, headers)
        body = await _read_body(headers, receive, service.settings.max_body_bytes)
        if body is None:
            raise body_too_large(service.settings)
        if scope["method"] in ("POST", "PUT") and headers.get(b"content-type") != JSON[1]:
            check_content_type(headers.get(b"content-type"), body)
        size = len(body)
        if size > LARGE_BODY_BYTES:
            await service.scoring.run(partial(check_sizes, body, service.settings))
        elif size > self._harmless_size:
            check_sizes(body, service.settings)
        return body

    async def _admit_tracking(self, scope: Scope, headers: Headers, receive: Receive) -> bytes:
        """Its body may be gzipped and may hold the key. Limits apply to each message, in the route."""
        is_key_in_body = self._access.awaits_key_in_body(scope["path"], headers)
        if not is_key_in_body:
            self._guard(scope, headers)
        body = await _read_body(headers, receive, tracking.MOST_BYTES)
        if body is None:
            raise tracking.too_large()
        body = tracking.decompressed(body, headers.get(b"content-encoding", b""))
        if is_key_in_body:
            key = await self._service.scoring.run(partial(tracking.write_key, body))
            self._guard(scope, {**headers, b"x-api-key": key})
        check_content_type(headers.get(b"content-type"), body)
        return body

    def _guard(self, scope: Scope, headers: Headers) -> None:
        service = self._service
        caller = self._access.admit(scope["method"], scope["path"], headers)
        if caller is not None and scope["path"] != "/metrics":
            service.load_shedder.admit()
            if service.rate_limit is not None:
                service.rate_limit.admit(caller)

    async def _route(
        self,
        scope: Scope,
        body: bytes,
        receive: Receive,
        send: Send,
        request_id: bytes,
        record: Callable[[int], None],
    ) -> None:
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def stamp(message: Message) -> None:
            if message["type"] == "http.response.start":
                record(message["status"])
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id), NO_SNIFFING]
            await send(message)

        # HEAD is answered as GET is; the server, which keeps the original scope, leaves out the body.
        routed: Scope = {**scope, "method": "GET"} if scope["method"] == "HEAD" else scope
        await self._app(routed, replay, stamp)


async def _read_body(headers: Headers, receive: Receive, limit: int) -> bytes | None:
    """None as soon as it is known to be over the limit."""
    if int(headers.get(b"content-length", 0)) > limit:
        return None
    parts = []
    size = 0
    more = True
    while more:
        message = await receive()
        if message["type"] != "http.request":
            raise ClientLeftError
        parts.append(message.get("body", b""))
        size += len(parts[-1])
        more = message.get("more_body", False)
        if size > limit:
            return None
    return b"".join(parts)


async def _reply(
    send: Send, status: int, body: bytes, request_id: bytes, headers: list[tuple[bytes, bytes]]
) -> None:
    headers += (b"content-length", b"%d" % len(body)), (b"x-request-id", request_id)
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def _refuse(send: Send, problem: Problem, request_id: bytes) -> None:
    named = {"content-type": problems.MEDIA_TYPE, **(problem.headers or {})}
    headers = [NO_SNIFFING, *((name.lower().encode(), value.encode()) for name, value in named.items())]
    await _reply(send, problem.status_code, problem.render(request_id.decode()), request_id, headers)


def _our_fault(request_id: bytes) -> Problem:
    log.exception("A request failed", extra={"request_id": request_id.decode()})
    return Problem(500, "internal", "The server has a fault. Its log has the place, under this request id.")


def _record(
    service: Service,
    scope: Scope,
    started: float,
    request_id: bytes,
    status: int,
    problem: Problem | None = None,
) -> None:
    """Only a route's pattern is kept, never its path, which may hold a user's id."""
    path = scope["path"]
    method = scope["method"]
    seconds = perf_counter() - started
    routine = takes_api_key(method, path)
    route = path if routine else getattr(scope.get("route"), "path_format", "other")
    service.metrics.observe(route, method, status, seconds)
    notable = status not in UNLOGGED if status >= 400 else not routine and method not in ("GET", "HEAD")
    if notable or service.settings.access_log:
        entry = {"request_id": request_id.decode(), "method": method, "route": route, "status": status}
        entry |= {"ms": round(seconds * 1000, 2), "code": problem.code if problem else None}
        log.info("Request", extra=entry)
