"""What an import brings, and the checks that it belongs in this home."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl
from sqlalchemy import Connection, select

from causpref.data.columns import Column
from causpref.data.dataset import Dataset
from causpref.errors import DataError
from causpref_service.storage import features
from causpref_service.storage.bulk import read_frame
from causpref_service.storage.state import Side, read_columns, rival_names, write_columns
from causpref_service.storage.tables import events, items, users
from causpref_service.storage.tombstones import Tombstones

ENOUGH_LABELS = 20  # fewer shared ids than this say nothing about being another catalogue
ELSEWHERE = "Give it a home of its own with --home."
ITEMS_FIRST = "If it does belong here, import the items file by itself first."


@dataclass(frozen=True)
class Incoming:
    dataset: Dataset
    listed_users: pl.Series  # had a row in the users file; the others came from events only
    listed_items: pl.Series
    tombstones: Tombstones = field(default_factory=Tombstones)
    shown_items: Sequence[str] = ()  # those that the items file says are not hidden


def check_ids(dataset: Dataset, max_bytes: int) -> None:
    """An id that no request could name, or that PostgreSQL could not store, is refused."""
    ids = [dataset.users["user_id"], dataset.items["item_id"]]
    ids += [
        dataset.events[name]
        for name in ("event_id", "event", "basket_id", "recommendation_id")
        if name in dataset.events.columns
    ]
    for series in ids:
        for bad in series.filter(series.str.contains("\0", literal=True)).head(1):
            raise DataError(f"The {series.name} {bad[:60]!r} holds a NUL character. Remove it from the file.")
        for bad in series.filter(series.str.len_bytes() > max_bytes).head(1):
            raise DataError(
                f"The {series.name} {bad[:60]!r}… is longer than {max_bytes:,} bytes. "
                "Shorten it, or raise the setting max_value_bytes."
            )


def merge_columns(connection: Connection, side: Side, incoming: Sequence[Column]) -> tuple[Column, ...]:
    """Remember new columns and roles. A column that holds values keeps its type."""
    columns = {column.name: column for column in read_columns(connection, side)}
    for name in sorted(rival_names(connection, side) & {column.name for column in incoming}):
        raise DataError(f"{name!r} cannot be both a user's feature and an event's context. Rename one.")
    for column in incoming:
        old = columns.get(column.name, column)
        if not features.stored_alike(old, column) and _holds_values(connection, side, old):
            raise type_changed(side, old, column)
        columns[column.name] = column
    write_columns(connection, side, list(columns.values()))
    return tuple(columns.values())


def type_changed(side: Side, old: Column, new: Column) -> DataError:
    return DataError(
        f"The {side} column {old.name!r} is stored as a {_kind(old)}, and comes now as a {_kind(new)}. "
        "Clients and earlier models rely on its type: give the column a new name, or use another --home."
    )


def check_related(
    stored_columns: Sequence[Column], stored: pl.DataFrame, dataset: Dataset, *, replacing: bool
) -> None:
    """Refuse another data set. `stored` has the `item_id` and `features` of the items that both have.

    Ids alone cannot tell: most data sets number their items from 1. Nor can columns alone: a file
    that holds only a new column is welcome.
    """
    ours = _described_by(stored_columns)
    theirs = _described_by(dataset.item_columns)
    disjoint = bool(ours and theirs and not ours & theirs)
    whole = not dataset.events.is_empty()
    if disjoint and (whole or stored.is_empty()):
        raise DataError(
            f"This looks like another data set: its items have {_some(theirs)}, but those in this home have "
            f"{_some(ours)}. {ELSEWHERE} {ITEMS_FIRST if whole else 'Or include a column that they share.'}"
        )
    if whole and not replacing and (clash := _relabelled(stored_columns, stored, dataset)):
        raise DataError(f"This looks like another data set: {clash}. {ELSEWHERE} {ITEMS_FIRST}")


def strangers() -> DataError:
    return DataError(
        "This looks like another data set: it shares no user, item or column with this home. "
        f"{ELSEWHERE} {ITEMS_FIRST}"
    )


def _relabelled(stored_columns: Sequence[Column], stored: pl.DataFrame, dataset: Dataset) -> str | None:
    """An example, if most of the items that both have are called something else."""
    for column in stored_columns:
        if column.role != "label" or column.type != "category" or column not in dataset.item_columns:
            continue
        old = pl.DataFrame(
            {"id": stored["item_id"], "old": features.decode_all(stored["features"], [column])[0]}
        )
        new = pl.DataFrame({"id": dataset.items["item_id"], "new": dataset.items.get_column(column.name)})
        both = old.join(new, on="id").drop_nulls()
        renamed = both.filter(pl.col("old") != pl.col("new"))
        if both.height >= ENOUGH_LABELS and renamed.height > both.height / 2:
            item_id, was, now = renamed.row(0)
            return f"most items would be renamed, such as {item_id!r} from {was[:60]!r} to {now[:60]!r}"
        break  # the first label is the name; a later one may be a description that is often rewritten
    return None


def _described_by(columns: Sequence[Column]) -> set[str]:
    return {column.name for column in columns if column.role in ("feature", "filter")}


def _kind(column: Column) -> str:
    return f"vector of {column.length:,} numbers" if column.length else column.type


def _some(names: set[str]) -> str:
    return ", ".join(sorted(names)[:5])


def _holds_values(connection: Connection, side: Side, column: Column) -> bool:
    values = {"user": users.c.features, "item": items.c.features, "context": events.c.context}[side]
    stored = read_frame(connection, select(values).where(values.is_not(None)))
    return features.decode_all(stored.to_series(), [column])[0].count() > 0
