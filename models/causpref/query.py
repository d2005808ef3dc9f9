"""Checks on a query's plain arguments, for callers that come without a request model."""

from collections.abc import Iterable
from numbers import Integral, Real

from causpref.errors import QueryError

MOST_POPULARITY = 1000.0


def item_ids(field: str, values: Iterable[str | int] | None) -> list[str]:
    """Ids as text; an integer is taken as its digits."""
    if values is None:
        return []
    if isinstance(values, str) or not hasattr(values, "__iter__"):
        raise QueryError(field, f"Give a list of item ids, such as [{values!r}].")
    return [value if type(value) is str else item_id(field, value) for value in values]


def item_id(field: str, value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | Integral):
        raise QueryError(field, f"{value!r} is not an item id. Give text or an integer.")
    return str(value)


def check_k(k: int) -> None:
    if (type(k) is not int and (isinstance(k, bool) or not isinstance(k, Integral))) or k < 1:
        raise QueryError("k", f"{k!r} is not a number of items. Give a whole number from 1 up.")


def check_popularity(popularity: float) -> None:
    if (
        type(popularity) is not float and not isinstance(popularity, Real)
    ) or not 0 <= popularity <= MOST_POPULARITY:
        raise QueryError("popularity", f"Give a number from 0 to {MOST_POPULARITY:g}; 1 is the default.")
