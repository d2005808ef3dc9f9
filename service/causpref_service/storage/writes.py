"""What posting items, users and context have in common: cleaning, new columns and merging."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from causpref.data.cleaning import clean, infer_column, shown_value
from causpref.data.columns import TASTE, Column, Value, is_pattern
from causpref.data.dataset import RESERVED_EVENT_NAMES
from causpref.errors import QueryError
from causpref_service.storage import features
from causpref_service.storage.state import Side, advance, read_columns, rival_names, write_columns

MAX_COLUMNS: dict[Side, int] = {"user": 1_000, "item": 1_000, "context": 100}
MAX_NEW_CONTEXT = 20  # names in one request, so that one mistake cannot take them all
MAX_ROW_LENGTH = 1_000_000  # characters of JSON; a row within it fits a line of any export
RESERVED: dict[Side, set[str]] = {
    "user": {"user_id"},
    "item": {"item_id", TASTE},
    "context": set(RESERVED_EVENT_NAMES),
}
REQUEST_FIELDS: dict[Side, tuple[str, str]] = {  # in a request: the list of rows, and each row's values
    "user": ("users", "features"),
    "item": ("items", "features"),
    "context": ("events", "context"),
}


class Cleaned(NamedTuple):
    rows: list[dict[str, Value]]  # None clears a value
    new_columns: list[str]


def clean_rows(connection: Connection, side: Side, rows: Sequence[Mapping[str, object]]) -> Cleaned:
    """Clean every value by its column's type, and remember the columns that are new."""
    columns, new = _columns(connection, side, rows)
    if new:
        advance(connection, "data")  # writers of columns take turns, and another may have gone first
        columns, new = _columns(connection, side, rows)
        write_columns(connection, side, list(columns.values()))
    cleaned = [
        {
            name: _clean(columns[name], raw, side, index, is_new=name in new)
            for name, raw in row.items()
            if name in columns
        }
        for index, row in enumerate(rows)
    ]
    return Cleaned(cleaned, new)


def as_shown(connection: Connection, side: Side, values: Mapping[str, Value]) -> dict[str, Value]:
    """Stored values as a reply gives them, such as a date in ISO form."""
    columns = {column.name: column for column in read_columns(connection, side)}
    return {
        name: shown_value(columns[name], value) if name in columns else value
        for name, value in values.items()
    }


def merge(stored: Mapping[str, Value], changes: Mapping[str, Value]) -> dict[str, Value]:
    return {name: value for name, value in {**stored, **changes}.items() if value is not None}


def encode_row(side: Side, row_id: str, values: dict[str, Value]) -> str:
    encoded = features.encode(values)
    if len(encoded) > MAX_ROW_LENGTH:
        raise QueryError(
            REQUEST_FIELDS[side][0],
            f"The values for {row_id!r} would take {len(encoded):,} characters as JSON; the limit is "
            f"{MAX_ROW_LENGTH:,}. Shorten or clear some.",
        )
    return encoded


def _field(side: Side, index: int, name: str) -> str:
    return f"{REQUEST_FIELDS[side][0]}.{index}.{REQUEST_FIELDS[side][1]}.{name}"


def _clean(column: Column, raw: object, side: Side, index: int, *, is_new: bool) -> Value:
    try:
        return clean(column, raw)
    except ValueError as error:
        remedy = f" The column is stored as a {column.type}; for another type, use a new column name."
        if side == "context":
            remedy += " DELETE /context/{name} frees this one."
        no_type_is_to_blame = is_new or isinstance(raw, Mapping)
        field = _field(side, index, column.name)
        raise QueryError(field, f"{error}{'' if no_type_is_to_blame else remedy}") from None


def _columns(
    connection: Connection, side: Side, rows: Sequence[Mapping[str, object]]
) -> tuple[dict[str, Column], list[str]]:
    """The stored columns and those that these rows bring, and the names of the latter."""
    known = {column.name: column for column in read_columns(connection, side)}
    samples: dict[str, list[object]] = {}
    for index, row in enumerate(rows):
        for name, raw in row.items():
            if name in known or raw in (None, "", []):
                continue
            if name not in samples:
                _check_name(connection, side, name, _field(side, index, name), len(known) + len(samples))
                if side == "context" and len(samples) >= MAX_NEW_CONTEXT:
                    raise QueryError(
                        _field(side, index, name),
                        f"One request may bring {MAX_NEW_CONTEXT} new context names. Keep the names fixed, "
                        "and put what varies in their values.",
                    )
            samples.setdefault(name, []).append(raw)
    new = {name: infer_column(name, values) for name, values in samples.items()}
    if side == "context":  # it has no labels
        new = {name: column.model_copy(update={"role": "feature"}) for name, column in new.items()}
    return known | new, list(new)


def _check_name(connection: Connection, side: Side, name: str, field: str, count: int) -> None:
    if not name.strip() or "\0" in name:
        raise QueryError(field, "A column needs a name that is not blank and has no NUL; rename it.")
    if is_pattern(name):
        raise QueryError(field, "A column's name cannot both start with ^ and end with $; rename it.")
    if name in RESERVED[side]:
        raise QueryError(field, f"{name!r} is a reserved name; rename the column.")
    if name in rival_names(connection, side):
        raise QueryError(
            field, f"{name!r} cannot be both a user's feature and an event's context; rename it."
        )
    if count >= MAX_COLUMNS[side]:
        remedy = ", or free a name with DELETE /context/{name}" if side == "context" else ""
        raise QueryError(field, f"There are {count:,} columns already; put tags in one list column{remedy}.")
