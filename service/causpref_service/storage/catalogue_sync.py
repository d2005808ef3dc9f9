"""Reconcile the catalogue of a checkpoint trained elsewhere with the database's."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
from sqlalchemy import Connection, select

from causpref.data.columns import DTYPES, Column
from causpref.data.dataset import Dataset
from causpref_service.storage import features
from causpref_service.storage.bulk import read_frame
from causpref_service.storage.importing import import_data
from causpref_service.storage.incoming import Incoming, check_related, type_changed
from causpref_service.storage.state import Side, advance, read_columns, read_counters
from causpref_service.storage.tables import items


@dataclass(frozen=True)
class Reconciled:
    revision: int
    disputed: pl.Series  # items that only one side has, or that the two describe differently
    unknown: int  # of those, how many only the checkpoint has: they are not served


def reconcile(connection: Connection, foreign: Dataset) -> Reconciled:
    """An empty database takes the checkpoint's catalogue. Any other overrides it."""
    revision = advance(connection, "data")
    _check_types(connection, "item", foreign.item_columns)
    _check_types(connection, "user", foreign.user_columns)
    stored = read_frame(connection, select(items.c.item_id, items.c.features))
    if stored.is_empty():
        import_data(connection, Incoming(foreign, foreign.users["user_id"], foreign.items["item_id"]))
        return Reconciled(read_counters(connection)["data"], stored["item_id"], 0)
    columns = [column for column in read_columns(connection, "item") if column.role != "ignore"]
    ids = foreign.items["item_id"]
    check_related(columns, stored.head(0), foreign, replacing=True)
    ours = ids.to_frame().join(stored, on="item_id", how="left", maintain_order="left")["features"]
    theirs = [_values(foreign.items, column) for column in columns]
    differing = ours.is_null() | features.differ(features.decode_all(ours, columns), theirs, len(ids))
    only_ours = stored.filter(~pl.col("item_id").is_in(ids.implode()))["item_id"]
    return Reconciled(revision, pl.concat([ids.filter(differing), only_ours]), ours.null_count())


def _check_types(connection: Connection, side: Side, columns: Sequence[Column]) -> None:
    stored = {column.name: column for column in read_columns(connection, side)}
    for column in columns:
        old = stored.get(column.name, column)
        numbered_environment = (side, old.type, column.type) == ("user", "number", "category")
        if not features.stored_alike(old, column) and not numbered_environment:
            raise type_changed(side, old, column)


def _values(catalogue: pl.DataFrame, column: Column) -> pl.Series:
    if column.name in catalogue.columns:
        return catalogue.get_column(column.name)
    return pl.repeat(None, catalogue.height, dtype=DTYPES[column.type], eager=True)
