"""Cursors. One lists the items already served, so no change of catalogue or history repeats an item."""

import binascii
from base64 import urlsafe_b64decode, urlsafe_b64encode
from zlib import crc32

import orjson

from causpref.arrays import Rows
from causpref.data.profile import Profile
from causpref.errors import CursorError
from causpref.query import Query
from causpref.recipes import DEFAULT_RECIPE
from causpref.retrieval.catalogue import Catalogue

BYTES_PER_ID = 6  # about


def fingerprint(query: Query, profile: Profile) -> int:
    """A checksum of what must stay the same from page to page.

    A field counts only if it is used, so a cursor outlives an upgrade that adds fields.
    """
    fixed: list[object] = [
        profile.values,
        profile.environment,
        query.filter or {},
        query.candidates,
        float(query.popularity),
    ]
    if query.basket or query.only_seen or query.near:
        fixed += [sorted(query.basket), query.only_seen, query.near]
    if query.boost or query.max_per or query.explore:
        boosts = [(boost["filter"], float(boost["by"])) for boost in query.boost or ()]
        fixed += [boosts, query.max_per or {}, float(query.explore or 0)]
    if query.relevance or query.recipe != DEFAULT_RECIPE:
        fixed += [query.relevance or {}, query.recipe]
    try:
        return crc32(orjson.dumps(fixed, default=_plain, option=orjson.OPT_SORT_KEYS))
    except TypeError:  # integers beyond 64 bits, and text that is not Unicode
        return crc32(ascii(tuple(fixed)).encode())


def _plain(value: object) -> object:
    return sorted(map(str, value)) if isinstance(value, set | frozenset) else str(value)


def write_cursor(version: str, query: int, served: list[str], rows: Rows, catalogue: Catalogue) -> str:
    """A cursor that lists the ids `served` before, and these rows. A trained item is written as its row."""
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
