"""The OpenAPI document, completed with what the gateway does, and with examples."""

from copy import deepcopy
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import TypeAdapter

from causpref_service.api.access import is_public, takes_api_key
from causpref_service.api.problems import MEDIA_TYPE, ProblemDocument

KEYS = {
    "key": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
    "bearer": {"type": "http", "scheme": "bearer"},
}
PROBLEM = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
ERRORS = {
    "401": "`unauthorized`: the key is missing or wrong.",
    "403": "`forbidden`: this needs the admin key, or a server without keys was called from elsewhere.",
    "404": "`not_found`: there is no such item, user, job, version, placement or experiment.",
    "409": "`conflict` with the present state, `stale_cursor` after a swap, or `read_only` under `--model`.",
    "413": "`limit_exceeded`: the body is too large. `detail` names the setting.",
    "415": "`unsupported_media_type`: send `Content-Type: application/json`.",
    "422": "`invalid` or `limit_exceeded`: `field` says where, and `detail` what to do.",
    "429": "`rate_limited`: try again after `Retry-After` seconds.",
    "4XX": "Any other refusal: `detail` says why, and what to do.",
    "500": "`internal`: the server's log has the place, under `request_id`.",
    "503": "`unavailable` (no model, no database, or a full disk) or `overloaded`. It has `Retry-After`.",
}
NAME_THINGS_IN_BODY = ("/explain", "/similar", "/experiments")
NEVER_CONFLICT = ("/explain", "/similar", "/graph", "/schema", "/drift", "/metrics")


def with_examples(document: dict[str, Any], bodies: dict[str, dict[str, Any]]) -> dict[str, Any]:
    shown = deepcopy(document)
    for path, body in bodies.items():
        operations = shown["paths"][path]
        operation = operations.get("post") or operations["put"]
        operation["requestBody"]["content"]["application/json"]["example"] = body
    return shown


def describe(app: FastAPI) -> dict[str, Any]:
    document = get_openapi(
        title=app.title, version=app.version, description=app.description, routes=app.routes
    )
    schemas = document["components"]["schemas"]
    for unused in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused, None)
    schemas["Problem"] = TypeAdapter(ProblemDocument).json_schema()
    document["components"]["securitySchemes"] = KEYS
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            _complete(method.upper(), path, operation)
    return document


def _complete(method: str, path: str, operation: dict[str, Any]) -> None:
    operation["responses"].pop("422", None)
    operation["responses"] |= {
        status: {"description": meaning, "content": PROBLEM}
        for status, meaning in ERRORS.items()
        if _may_answer(status, method, path, operation)
    }
    if not is_public(path):
        operation["security"] = [{name: []} for name in KEYS]
        key = "the API key or the admin key" if takes_api_key(method, path) else "the admin key"
        operation["description"] = (
            f"{operation.get('description', '')}\n\nTakes {key}, if keys are set.".strip()
        )


def _may_answer(status: str, method: str, path: str, operation: dict[str, Any]) -> bool:
    takes_body = "requestBody" in operation
    guarded = not is_public(path)
    conditions = {
        "401": guarded,
        "404": "{" in path or (method == "POST" and path in NAME_THINGS_IN_BODY),
        "409": guarded and path not in NEVER_CONFLICT,
        "413": takes_body,
        "415": takes_body,
        "422": takes_body or "parameters" in operation,
        "429": guarded,
    }
    return conditions.get(status, True)
