"""What posting items and posting users have in common: cleaning, new columns and merging."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from causpref.data.cleaning import clean, infer_column
from causpref.data.columns import TASTE, Column, Value, is_pattern
from causpref.errors import QueryError
from causpref_service.storage.state import Side, read_columns, write_columns

MAX_COLUMNS = 1_000


class Cleaned(NamedTuple):
    rows: list[dict[str, Value]]  # None clears a value
    new_columns: list[str]


def clean_rows(connection: Connection, side: Side, rows: Sequence[Mapping[str, object]]) -> Cleaned:
    """Clean every value by its column's type, and remember the columns that are new."""
    columns = {column.name: column for column in read_columns(connection, side)}
    new = _new_columns(side, rows, columns)
    if new:
        columns |= new
        write_columns(connection, side, list(columns.values()))
    cleaned = [
        {
            name: _clean(columns[name], raw, f"{side}s.{index}.features.{name}", is_new=name in new)
            for name, raw in row.items()
            if name in columns
        }
        for index, row in enumerate(rows)
    ]
    return Cleaned(cleaned, list(new))


def merge(stored: Mapping[str, Value], changes: Mapping[str, Value]) -> dict[str, Value]:
    return {name: value for name, value in {**stored, **changes}.items() if value is not None}


def _clean(column: Column, raw: object, field: str, *, is_new: bool) -> Value:
    try:
        return clean(column, raw)
    except ValueError as error:
        remedy = f" The column is stored as a {column.type}; for another type, use a new column name."
        no_type_is_to_blame = is_new or isinstance(raw, Mapping)
        raise QueryError(field, f"{error}{'' if no_type_is_to_blame else remedy}") from None


def _new_columns(
    side: Side, rows: Sequence[Mapping[str, object]], known: Mapping[str, Column]
) -> dict[str, Column]:
    samples: dict[str, list[object]] = {}
    for index, row in enumerate(rows):
        for name, raw in row.items():
            if name in known or raw in (None, "", []):
                continue
            if name not in samples:
                _check_name(side, name, f"{side}s.{index}.features.{name}", len(known) + len(samples))
            samples.setdefault(name, []).append(raw)
    return {name: infer_column(name, values) for name, values in samples.items()}


def _check_name(side: Side, name: str, field: str, count: int) -> None:
    if not name.strip() or "\0" in name:
        raise QueryError(field, "A column needs a name that is not blank and has no NUL; rename it.")
    if is_pattern(name):
        raise QueryError(field, "A column's name cannot both start with ^ and end with $; rename it.")
    if name == f"{side}_id" or (side, name) == ("item", TASTE):
        raise QueryError(field, f"{name!r} is a reserved name; rename the column.")
    if count >= MAX_COLUMNS:
        raise QueryError(field, f"There are {MAX_COLUMNS:,} columns already; put tags in one list column.")
