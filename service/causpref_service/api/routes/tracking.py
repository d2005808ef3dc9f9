"""Segment's HTTP tracking API, so that a tracker needs only another host."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import orjson
from fastapi import Request
from sqlalchemy import Connection
from typing_extensions import TypedDict

from causpref.data.cleaning import clean
from causpref.data.columns import Column, Value
from causpref.errors import QueryError
from causpref_service.api.access import TRACKING_KINDS
from causpref_service.api.executors import briefly
from causpref_service.api.limits import check_features, check_value
from causpref_service.api.problems import Problem
from causpref_service.api.routes.data import merge_visitor
from causpref_service.api.routes.feedback import store_feedback
from causpref_service.api.routing import TheService, router
from causpref_service.api.service import Service
from causpref_service.api.tracking import read_messages
from causpref_service.errors import ConflictError
from causpref_service.settings import Settings
from causpref_service.storage import merging, users
from causpref_service.storage.state import advance, read_columns
from causpref_service.storage.writes import encode_row, merge

routes = router("Tracking")
ANY_OBJECT = {
    "requestBody": {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}
}


class Tracked(TypedDict):
    """Each message was `used`, `ignored` as saying nothing about items or users, or `invalid`.

    `accepted` counts the events that were new.
    """

    success: bool
    used: int
    ignored: int
    invalid: int
    accepted: int


def _route(kind: str) -> Callable[[Request, Service], Awaitable[Tracked]]:
    async def track(request: Request, service: TheService) -> Tracked:
        """As in Segment's HTTP API. The write key is the API key, and the body may be gzipped."""
        return await _store(service, await request.body(), kind)

    return track


for each in TRACKING_KINDS:
    routes.post(f"/v1/{each}", name=f"segment_{each}", openapi_extra=ANY_OBJECT)(_route(each))


async def _store(service: Service, body: bytes, kind: str) -> Tracked:
    """Every step can be repeated, so a batch that failed halfway is safe to send again."""
    store = service.writable()
    settings = service.settings
    messages = await service.scoring.run(partial(read_messages, body, kind, settings))
    accepted = 0
    for start in range(0, len(messages.events), settings.max_rows):
        receipt = await store_feedback(service, messages.events[start : start + settings.max_rows])
        accepted += receipt["accepted"]
    if messages.traits:
        changes = await store.read(lambda connection: _changed_traits(connection, messages.traits, settings))
        if changes:
            await store.write(lambda connection: _write_traits(connection, changes))
    if messages.logins:  # last, so that all that the batch says about a visitor passes to their account
        await _log_in(service, messages.logins)
    outcomes = messages.outcomes
    for outcome, count in outcomes.items():
        service.metrics.tracking.labels(outcome).inc(count)
    return Tracked(
        success=True,
        used=outcomes["used"],
        ignored=outcomes["ignored"],
        invalid=outcomes["invalid"],
        accepted=accepted,
    )


async def _log_in(service: Service, logins: Sequence[tuple[str, str]]) -> None:
    """Trackers identify a user on every page, so most logins have nothing to pass on, and cost no write."""
    store = service.writable()
    if service.lists.has_waiting_users:
        await briefly(store.writes.run(service.lists.flush))
    visitors = [visitor for visitor, _ in logins]
    mergeable = await store.read(lambda connection: merging.known_among(connection, visitors))
    for visitor, account in logins:
        if visitor in mergeable:
            with suppress(ConflictError, QueryError):  # the account was erased, or would grow too large
                await merge_visitor(store, visitor, account)
                mergeable.remove(visitor)
                mergeable.add(account)


def _changed_traits(
    connection: Connection, traits: Mapping[str, Mapping[str, Any]], settings: Settings
) -> list[users.UserWrite]:
    """Those that are user columns already, fit their types, and differ from what is stored."""
    columns = {column.name: column for column in read_columns(connection, "user") if column.role != "ignore"}
    stored = users.read_features(connection, list(traits))
    writes = []
    for user_id, given in traits.items():
        before = stored.get(user_id, {})
        cleaned = {}
        for name in given.keys() & columns.keys():
            with suppress(Problem, ValueError):
                cleaned[name] = _checked(columns[name], given[name], settings)
        if merge(before, cleaned) != before:
            with suppress(QueryError, orjson.JSONEncodeError):  # too long, or not Unicode
                encode_row("user", user_id, merge(before, cleaned))
                writes.append(users.UserWrite(user_id, {name: given[name] for name in cleaned}))
    return writes


def _checked(column: Column, raw: object, settings: Settings) -> Value:
    check_value({column.name: raw}, ("features",), settings)
    check_features({column.name: raw}, [column], ("features",), settings)
    return clean(column, raw)


def _write_traits(connection: Connection, writes: Sequence[users.UserWrite]) -> None:
    """Unlike `POST /users`, a tracker ends no erasure."""
    advance(connection, "data")  # erasures take turns with this
    erased = users.erased_among(connection, [write.user_id for write in writes])
    users.write_users(connection, [write for write in writes if write.user_id not in erased])
