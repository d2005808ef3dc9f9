"""Which of some items are hidden. A catalogue cannot tell them from items that were never posted."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from causpref_service.storage.database import rows_among
from causpref_service.storage.items import ABSENT, HIDDEN
from causpref_service.storage.tables import items


def hidden_among(connection: Connection, item_ids: Sequence[str]) -> list[str]:
    hidden = select(items.c.item_id).where(items.c.withdrawn.in_((HIDDEN, ABSENT)))
    return [row.item_id for row in rows_among(connection, hidden, items.c.item_id, item_ids)]
