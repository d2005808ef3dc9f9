"""The limits on a request. Each refusal names the setting that raises it."""

from collections.abc import Sequence

from pydantic_core import from_json
from sqlalchemy import Connection

from causpref.data.columns import MAX_TEXT_LENGTH, Column
from causpref.query import Features
from causpref_service.api.problems import Problem, not_json
from causpref_service.settings import Settings
from causpref_service.storage.state import Side, read_columns
from causpref_service.storage.writes import REQUEST_FIELDS

ROWS = ("items", "users", "events")
VALUES = ("features", "what_if", "context")  # they may hold text, which only their columns' types can tell
FieldPath = tuple[object, ...]


def body_too_large(settings: Settings) -> Problem:
    detail = f"The body is over the limit of {settings.max_body_bytes:,} bytes. Send less at a time"
    return Problem(413, "limit_exceeded", f"{detail}, or raise {_named('max_body_bytes')}.", "body")


def check_k(k: int, settings: Settings) -> None:
    if k > settings.max_k:
        raise _exceeded(
            ("k",), f"This is over the limit of {settings.max_k:,}. Page with the cursor", "max_k"
        )


def harmless_size(settings: Settings) -> int:
    """A body of up to this many bytes cannot break the limits of `check_sizes`."""
    return min(settings.max_value_bytes, settings.max_ids, settings.max_rows)


def check_sizes(body: bytes, settings: Settings) -> None:
    """Before validation, which would take seconds over a list of millions."""
    try:
        document = from_json(body)
    except ValueError as error:
        raise not_json(error) from None
    if not isinstance(document, dict):
        return  # validation refuses it at once
    _count(len(document), ("body",), settings)
    for name, value in document.items():
        if name in ROWS and isinstance(value, list):
            if len(value) > settings.max_rows:
                limit = f"There are more rows than the limit of {settings.max_rows:,}. Send them in parts"
                raise _exceeded((name,), limit, "max_rows")
            for index, row in enumerate(value):
                check_value(row, (name, index), settings)
        elif name != "cursor":  # it lists the items already served
            check_value(value, (name,), settings)


def check_value(value: object, path: FieldPath, settings: Settings) -> None:
    short = settings.max_value_bytes // 4  # a character takes up to four bytes
    if isinstance(value, list):
        _count(len(value), path, settings)
        for index, member in enumerate(value):
            if type(member) is not float and (type(member) is not str or len(member) > short):
                check_value(member, (*path, index), settings)
    elif isinstance(value, dict):
        _count(len(value), path, settings)
        for key, member in value.items():
            if len(key) > short:
                check_value(key, path, settings)
            if type(member) is not str:
                check_value(member, (*path, key), settings)
            elif path[-1] in VALUES:
                _check_text(member, (*path, key))
            elif len(member) > short and key != "recommendation_id":  # it has a limit of its own
                check_value(member, (*path, key), settings)
    elif type(value) in (str, int) and len(str(value).encode()) > settings.max_value_bytes:
        limit = f"This is longer than the limit of {settings.max_value_bytes:,} bytes. Shorten it"
        raise _exceeded(path, limit, "max_value_bytes")


def check_features(values: Features, columns: Sequence[Column], path: FieldPath, settings: Settings) -> None:
    """What `check_sizes` left open: only a column of the type text takes a long value."""
    short = settings.max_value_bytes // 4
    for name, value in values.items():
        if (
            type(value) is str
            and len(value) > short
            and any(c.name == name and c.type != "text" for c in columns)
        ):
            check_value(value, (*path, name), settings)


def check_long_values(
    connection: Connection, side: Side, rows: Sequence[Features | None], settings: Settings
) -> None:
    """After a write, which a refusal undoes: a new column has no type before it."""
    short = settings.max_value_bytes // 4
    if any(type(value) is str and len(value) > short for row in rows if row for value in row.values()):
        columns = read_columns(connection, side)
        rows_field, values_field = REQUEST_FIELDS[side]
        for index, row in enumerate(rows):
            check_features(row or {}, columns, (rows_field, index, values_field), settings)


def _check_text(text: str, path: FieldPath) -> None:
    if len(text) > MAX_TEXT_LENGTH:
        field = ".".join(map(str, path))
        detail = f"{field}: This is longer than any value may be, {MAX_TEXT_LENGTH:,} characters. Shorten it."
        raise Problem(422, "limit_exceeded", detail, field)


def _count(entries: int, path: FieldPath, settings: Settings) -> None:
    if entries > settings.max_ids:
        raise _exceeded(
            path, f"There are more entries than the limit of {settings.max_ids:,}. Send fewer", "max_ids"
        )


def _named(setting: str) -> str:
    return f"{setting} (CAUSPREF_{setting.upper()})"


def _exceeded(path: FieldPath, what: str, setting: str) -> Problem:
    field = ".".join(map(str, path))
    return Problem(422, "limit_exceeded", f"{field}: {what}, or raise {_named(setting)}.", field)
