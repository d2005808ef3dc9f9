"""Where an import's item values meet those that requests have posted.

`items.posted` has a mark for each posted value. It is `true` until a refresh meets the value, and then a
list that holds what the source said instead. A refresh keeps the posted value the first time that it meets
it, since the source may be older than the request, and afterwards for as long as the source says the same.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl
from sqlalchemy import Connection, select

from causpref_service.storage import features
from causpref_service.storage.bulk import read_frame
from causpref_service.storage.database import put_rows
from causpref_service.storage.items import HIDDEN, POSTED_HIDDEN
from causpref_service.storage.tables import items


@dataclass
class Settled:
    kept: list[tuple[str, str]] = field(default_factory=list)  # item ids and column names
    replaced: list[tuple[str, str]] = field(default_factory=list)
    features: dict[str, str] = field(default_factory=dict)  # to store, for the items that keep a value
    unchanged: list[str] = field(default_factory=list)  # those of them that the import leaves as they are
    keep_visibility: list[str] = field(default_factory=list)


def settle_posted_values(
    connection: Connection,
    imported: pl.DataFrame,
    names: Collection[str],
    hidden: Mapping[str, bool],
    *,
    keep_posted: bool,
) -> Settled:
    """Decide each difference, and update the marks.

    `imported` has each listed `item_id` with its `features` as the source would leave them. `names` are the
    source's columns, and `hidden` is what it says of hiding.
    """
    marked = read_frame(connection, select(items).where(items.c.posted != features.EMPTY))
    settled = Settled()
    updates = []
    for row in marked.join(imported, on="item_id", suffix="_imported").sort("item_id").iter_rows(named=True):
        item_id = row["item_id"]
        before = features.decode(row["features"])
        after = features.decode(row["features_imported"])
        marks: dict[str, Any] = features.decode(row["posted"])
        pairs: dict[str, tuple[Any, Any]] = {
            name: (before.get(name), after.get(name)) for name in marks if name in names
        }
        if POSTED_HIDDEN in marks and item_id in hidden:
            pairs[POSTED_HIDDEN] = (row["withdrawn"] == HIDDEN, hidden[item_id])
        kept_values = {}
        for name, (stored, given) in pairs.items():
            mark = marks.pop(name)
            if stored == given:
                continue
            is_kept = keep_posted and mark in (True, [given])
            (settled.kept if is_kept else settled.replaced).append((item_id, name.strip("^$")))
            if is_kept:
                marks[name] = [given]
                kept_values[name] = stored
        if kept_values.pop(POSTED_HIDDEN, None) is not None:
            settled.keep_visibility.append(item_id)
        if kept_values:
            settled.features[item_id] = features.encode(after | kept_values)
            if features.decode(settled.features[item_id]) == before:
                settled.unchanged.append(item_id)
        if pairs:
            updates.append({name: row[name] for name in marked.columns} | {"posted": features.encode(marks)})
    put_rows(connection, items, updates, "posted")
    return settled
