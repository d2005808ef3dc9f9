"""What a caller asks: the one object that HTTP, Python and batches hand to the pipeline."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from causpref.errors import QueryError

Features = Mapping[str, object]
Filter = Mapping[str, Mapping[str, Any]]
Ids = Iterable[str | int]
MOST_POPULARITY = 1000.0


@dataclass(slots=True)
class Query:
    """The fields of `POST /recommend`, with a stored user's features and events filled in."""

    features: Features = field(default_factory=dict)
    history: Sequence[str] = ()  # oldest first
    k: int = 10
    filter: Filter | None = None
    candidates: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    exclude_seen: bool = True
    popularity: float = 1.0
    exhaustive: bool = False
    cursor: str | None = None

    def __post_init__(self) -> None:
        k, popularity = self.k, self.popularity
        if isinstance(k, bool) or not isinstance(k, int | Integral) or k < 1:
            raise QueryError("k", f"{k!r} is not a number of items. Give a whole number from 1 up.")
        if not isinstance(popularity, float | Real) or not 0 <= popularity <= MOST_POPULARITY:
            raise QueryError("popularity", f"Give a number from 0 to {MOST_POPULARITY:g}; 1 is the default.")

    @classmethod
    def of(
        cls, features: Features | None, history: Ids, candidates: Ids | None, exclude: Ids, **options: Any
    ) -> "Query":
        """From a Python caller's arguments, whose ids may be integers and come in any iterable."""
        only = None if candidates is None else item_ids("candidates", candidates)
        seen, excluded = item_ids("history", history), item_ids("exclude", exclude)
        return cls(features or {}, seen, candidates=only, exclude=excluded, **options)

    @property
    def excluded(self) -> list[str]:
        return [*self.exclude, *self.history] if self.exclude_seen else [*self.exclude]


def item_ids(field: str, values: Ids | None) -> list[str]:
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
