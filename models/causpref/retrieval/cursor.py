"""Cursors. One lists the items already served, so no change of catalogue or history repeats an item."""

import binascii
from base64 import urlsafe_b64decode, urlsafe_b64encode
from zlib import crc32

import orjson

from causpref.arrays import Rows
from causpref.errors import CursorError
from causpref.retrieval.catalogue import Catalogue

BYTES_PER_ID = 6  # about


def fingerprint(*query: object) -> int:
    try:
        return crc32(orjson.dumps(query, default=_plain, option=orjson.OPT_SORT_KEYS))
    except TypeError:  # integers beyond 64 bits, and text that is not Unicode
        return crc32(ascii(query).encode())


def _plain(value: object) -> object:
    return sorted(map(str, value)) if isinstance(value, set | frozenset) else str(value)


def write_cursor(version: str, query: int, served: list[str], rows: Rows, catalogue: Catalogue) -> str:
    """Of the ids `served` before and these rows. A trained item goes by its row, which is shorter."""
    items: list[int | str] = list(map(catalogue.trained.row_of.get, served, served))
    items += [row if row < catalogue.split else catalogue.reader("item_id")(row) for row in rows.tolist()]
    return urlsafe_b64encode(orjson.dumps([version, query, items])).decode()


def read_cursor(cursor: str, version: str, query: int, catalogue: Catalogue) -> list[str]:
    """The ids already served."""
    again = "Ask again without the cursor."
    try:
        its_version, its_query, served = orjson.loads(urlsafe_b64decode(cursor))
        if its_version != version:
            raise CursorError("cursor", f"The model has changed since this cursor was given. {again}")
        ids = [item if isinstance(item, str) else catalogue.trained.ids[item] for item in served]
    except (ValueError, TypeError, IndexError, binascii.Error):
        raise CursorError("cursor", f"This is not a value of next_cursor. {again}") from None
    if its_query != query:
        raise CursorError(
            "cursor", "This cursor belongs to another query. Repeat that query, or drop the cursor."
        )
    return ids
