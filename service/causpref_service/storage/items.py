"""The catalogue, an item at a time.

Every change gives the row the next revision, and a deleted item leaves a row behind, so a server
catches up by reading only the rows after the last revision that it saw.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, bindparam, select, update
from typing_extensions import TypedDict

from causpref.data.columns import Value
from causpref_service.errors import NotFoundError
from causpref_service.storage import features
from causpref_service.storage.database import in_batches, put_rows, rows_among
from causpref_service.storage.state import advance
from causpref_service.storage.tables import differences, items
from causpref_service.storage.writes import as_shown, clean_rows, encode_row, merge

HIDDEN = "hidden"  # by a request; only a request shows it again
ABSENT = "absent"  # from the last file imported with --replace; a file that lists it shows it again
DELETED = "deleted"
POSTED_HIDDEN = "^hidden$"  # the key in `posted` for a request's `hidden`; no column can have this name
KNOWN = select(items.c.item_id).where(items.c.item_id.in_(bindparam("ids", expanding=True)))

Changes = dict[str, dict[str, Value] | None]  # all of an item's values, or None if it is withdrawn


class ItemWrite(NamedTuple):
    item_id: str
    features: Mapping[str, object]
    hidden: bool | None = None  # None leaves it as it is


class Item(TypedDict):
    item_id: str
    features: dict[str, Value]
    hidden: bool


class _State(NamedTuple):
    values: dict[str, Value]
    withdrawn: str | None
    posted: dict[str, Value]

    def changed(self, changes: Mapping[str, Value], hidden: bool | None) -> "_State":
        withdrawn = self.withdrawn
        if hidden is not None or withdrawn == DELETED:
            withdrawn = HIDDEN if hidden else None
        names = [*changes] if hidden is None else [*changes, POSTED_HIDDEN]
        return _State(merge(self.values, changes), withdrawn, self.posted | dict.fromkeys(names, True))


def write_items(connection: Connection, writes: Sequence[ItemWrite]) -> list[str]:
    """Upsert, and name the columns that were new."""
    revision = advance(connection, "data")
    cleaned = clean_rows(connection, "item", [write.features for write in writes])
    ids = sorted({write.item_id for write in writes})
    before = {
        row.item_id: _State(features.decode(row.features), row.withdrawn, features.decode(row.posted or "{}"))
        for row in rows_among(connection, select(items), items.c.item_id, ids)
    }
    after = dict(before)
    for write, changes in zip(writes, cleaned.rows, strict=True):
        after[write.item_id] = after.get(write.item_id, _State({}, None, {})).changed(changes, write.hidden)
    rows = [
        {
            "item_id": item_id,
            "features": encode_row("item", item_id, state.values),
            "withdrawn": state.withdrawn,
            "posted": features.encode(state.posted),
            "revision": revision,
        }
        for item_id, state in after.items()
        if state != before.get(item_id)
    ]
    # Where only the marks changed, the revision stays, so that no server embeds the item again.
    marked = {item_id for item_id, state in before.items() if state[:2] == after[item_id][:2]}
    changed = [row for row in rows if row["item_id"] not in marked]
    put_rows(connection, items, changed, "features", "withdrawn", "posted", "revision")
    put_rows(connection, items, [row for row in rows if row["item_id"] in marked], "posted")
    return cleaned.new_columns


def read_item(connection: Connection, item_id: str) -> Item:
    row = connection.execute(select(items).where(items.c.item_id == item_id)).one_or_none()
    if row is None or row.withdrawn == DELETED:
        raise NotFoundError(f"There is no item {item_id!r}. Check the id, or add it with POST /items.")
    values = as_shown(connection, "item", features.decode(row.features))
    return Item(item_id=item_id, features=values, hidden=row.withdrawn is not None)


def hidden_item(connection: Connection, item_id: str) -> Changes:
    """The change that would show this item; none unless it is hidden."""
    hidden = select(items).where(items.c.item_id == item_id, items.c.withdrawn.in_((HIDDEN, ABSENT)))
    return {row.item_id: features.decode(row.features) for row in connection.execute(hidden)}


def delete_item(connection: Connection, item_id: str) -> None:
    """Its events stay: they still say what their users like."""
    revision = advance(connection, "data")
    read_item(connection, item_id)
    tombstone = {"features": features.EMPTY, "withdrawn": DELETED, "posted": None, "revision": revision}
    connection.execute(update(items).where(items.c.item_id == item_id).values(tombstone))


def known_items(connection: Connection, ids: Sequence[str]) -> set[str]:
    return {item for some in in_batches(ids) for item in connection.scalars(KNOWN, {"ids": some}).all()}


def changes_since(connection: Connection, revision: int) -> Changes:
    return {
        row.item_id: _values(row)
        for row in connection.execute(select(items).where(items.c.revision > revision))
    }


def corrections(connection: Connection, version: int, revision: int) -> Changes:
    """What turns a version's own catalogue, taken at `revision`, into the database's."""
    withdrawn = connection.scalars(select(items.c.item_id).where(items.c.withdrawn.is_not(None)))
    changes: Changes = dict.fromkeys(withdrawn)
    disputed = (
        select(differences.c.item_id, items.c.features, items.c.withdrawn)
        .outerjoin(items, items.c.item_id == differences.c.item_id)
        .where(differences.c.version == version)
    )
    changes |= {row.item_id: _values(row) for row in connection.execute(disputed)}
    return changes | changes_since(connection, revision)


def _values(row: Row[*tuple[Any, ...]]) -> dict[str, Value] | None:
    return None if row.features is None or row.withdrawn is not None else features.decode(row.features)
