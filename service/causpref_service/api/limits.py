"""The limits on a request. Each refusal names the setting that raises it."""

from collections.abc import Sized

from pydantic import BaseModel

from causpref_service.api.problems import Problem
from causpref_service.settings import Settings

ROWS = ("items", "users", "events")


def body_too_large(settings: Settings) -> Problem:
    detail = f"The body is over the limit of {settings.max_body_bytes:,} bytes. Send less at a time"
    return Problem(413, "limit_exceeded", f"{detail}, or raise {_named('max_body_bytes')}.", "body")


def check_k(k: int, settings: Settings) -> None:
    if k > settings.max_k:
        raise _exceeded("k", f"This is over the limit of {settings.max_k:,}. Page with the cursor", "max_k")


def check_sizes(body: BaseModel, size: int, settings: Settings) -> None:
    """`size` is the body's, in bytes. A short one cannot break these limits, and is not walked."""
    for name in ROWS:
        if name in body.__dict__ and len(body.__dict__[name]) > settings.max_rows:
            limit = f"There are more rows than the limit of {settings.max_rows:,}. Send them in parts"
            raise _exceeded(name, limit, "max_rows")
    if size > settings.max_value_bytes or size > settings.max_ids:
        for name, value in body.__dict__.items():
            if name != "cursor":
                _walk(value, (name,), settings, counted=name not in ROWS)


def check_text(text: str, field: str, settings: Settings) -> None:
    _walk(text, (field,), settings)


def _walk(value: object, place: tuple[object, ...], settings: Settings, *, counted: bool = True) -> None:
    if isinstance(value, str):
        if len(value) * 4 > settings.max_value_bytes and len(value.encode()) > settings.max_value_bytes:
            limit = f"This is longer than the limit of {settings.max_value_bytes:,} bytes. Shorten it"
            raise _exceeded(_dotted(place), limit, "max_value_bytes")
    elif isinstance(value, list):
        if counted:
            _count(value, place, settings)
        for index, element in enumerate(value):
            _walk(element, (*place, index), settings)
    elif isinstance(value, dict | BaseModel):
        members = value if isinstance(value, dict) else value.__dict__
        if isinstance(value, dict):
            _count(members, place, settings)
            for name in members:
                _walk(name, place, settings)
        for name, member in members.items():
            _walk(member, (*place, name), settings)


def _count(values: Sized, place: tuple[object, ...], settings: Settings) -> None:
    if len(values) > settings.max_ids:
        limit = f"There are more entries than the limit of {settings.max_ids:,}. Send fewer"
        raise _exceeded(_dotted(place), limit, "max_ids")


def _dotted(place: tuple[object, ...]) -> str:
    return ".".join(map(str, place))


def _named(setting: str) -> str:
    return f"{setting} (CAUSPREF_{setting.upper()})"


def _exceeded(field: str, what: str, setting: str) -> Problem:
    return Problem(422, "limit_exceeded", f"{field}: {what}, or raise {_named(setting)}.", field)
