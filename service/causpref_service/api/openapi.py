"""The OpenAPI document, completed with what the gateway does: keys and problem documents."""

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
FAILURES = {
    "4XX": {"description": "The request is refused: `detail` says why, and what to do.", "content": PROBLEM},
    "503": {
        "description": "No model is live, the database is down, or there is overload.",
        "content": PROBLEM,
    },
}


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
    operation["responses"] |= FAILURES
    if not is_public(path):
        operation["security"] = [{name: []} for name in KEYS]
        key = "the API key or the admin key" if takes_api_key(method, path) else "the admin key"
        operation["description"] = (
            f"{operation.get('description', '')}\n\nTakes {key}, if keys are set.".strip()
        )
