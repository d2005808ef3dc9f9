"""The one shape of an error: an RFC 9457 problem document."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any, NotRequired, get_args

import orjson
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from typing_extensions import TypedDict

from causpref.errors import CausPrefError, CursorError, QueryError, UnknownItemError, suggestion
from causpref_service.api.bodies import HistoryEvent
from causpref_service.errors import ConflictError, NotFoundError, UnavailableError

MEDIA_TYPE = "application/problem+json"
MAX_ECHO = 1_000  # characters of a message or a field name, which may quote the request
RETRY_SOON = {"Retry-After": "1"}

REFUSALS: list[tuple[type[CausPrefError], int, str]] = [
    (UnknownItemError, 404, "not_found"),
    (CursorError, 409, "stale_cursor"),
    (NotFoundError, 404, "not_found"),
    (ConflictError, 409, "conflict"),
    (UnavailableError, 503, "unavailable"),
    (CausPrefError, 422, "invalid"),
]


class ProblemDocument(TypedDict):
    """`detail` says what is wrong and what to do. `code` is for programs."""

    type: str
    title: str
    status: int
    detail: str
    code: str
    field: NotRequired[str]
    request_id: str


class Problem(HTTPException):
    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        field: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(status, detail, headers)
        self.code = code
        self.field = field

    def render(self, request_id: str) -> bytes:
        document: ProblemDocument = {
            "type": "about:blank",
            "title": HTTPStatus(self.status_code).phrase,
            "status": self.status_code,
            "detail": self.detail[:MAX_ECHO],
            "code": self.code,
            "request_id": request_id,
        }
        if self.field is not None:
            document["field"] = self.field[:MAX_ECHO]
        return orjson.dumps(document)


def problem_for(error: Exception) -> Problem | None:
    """None if the fault is ours."""
    if isinstance(error, Problem):
        return error
    for kind, status, code in REFUSALS:
        if isinstance(error, kind):
            field = error.field if isinstance(error, QueryError) else None
            return Problem(status, code, str(error), field, RETRY_SOON if status == 503 else None)
    return None


def invalid(errors: Sequence[Mapping[str, Any]], shape: type[BaseModel] | None) -> Problem:
    """From pydantic's complaints. An unknown field comes first: it is often a misspelt required one."""
    first = next((error for error in errors if error["type"] == "extra_forbidden"), errors[0])
    steps = [str(step) for step in first["loc"]]
    if first["type"] == "json_invalid":
        return not_json(first["ctx"]["error"])
    if first["type"] == "extra_forbidden":
        known = _field_names(shape, first["loc"][:-1]) - {steps[-1]}
        remedy = suggestion(steps[-1], known) if known else "/docs lists the fields."
        message = f"This is not a field here. {remedy}"
    elif first["type"] == "missing":
        message = "This is required; add it. /docs has an example."
    elif first["type"] == "value_error":
        message = first["msg"].removeprefix("Value error, ")
    elif first["type"] in ("model_type", "model_attributes_type", "dict_type"):
        message = "This should be a JSON object. /docs has an example."
    else:
        message = f"{first['msg']}. /docs has an example."
    field = ".".join(steps) or "body"
    return Problem(422, "invalid", f"{field}: {message}", field)


def _field_names(shape: type[BaseModel] | None, path: Sequence[str | int]) -> set[str]:
    """Of the object that lies at this path within a body of this shape."""
    for step in path:
        if step == "history":  # its entries have a validator in place of a model
            shape = HistoryEvent
        elif shape is not None and isinstance(step, str):
            field = shape.model_fields.get(step)
            shape = None if field is None else _model_in(field.annotation)
    return {field.alias or name for name, field in shape.model_fields.items()} if shape else set()


def _model_in(annotation: object) -> type[BaseModel] | None:
    """The model in a type such as `list[Boost] | None`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def not_json(reason: object) -> Problem:
    return Problem(
        422, "invalid", f"body: This is not valid JSON ({reason}). Send one JSON object in UTF-8.", "body"
    )


def overloaded() -> Problem:
    detail = "The server is overloaded. Try again shortly; if it persists, add workers or replicas."
    return Problem(503, "overloaded", detail, headers=RETRY_SOON)
