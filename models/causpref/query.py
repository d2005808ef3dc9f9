"""What a caller asks: the one object that HTTP, Python and batches hand to the pipeline."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from numbers import Integral, Real
from typing import Any, NamedTuple

from causpref.errors import QueryError
from causpref.steering import (
    MOST_BOOSTS_IN_ALL,
    Boosts,
    Filter,
    Pins,
    check_boosts,
    check_caps,
    check_fields,
    check_keys,
    check_relevance,
    check_share,
    is_number,
    is_whole,
)

Features = Mapping[str, object]
Ids = Iterable[str | int]
Past = Iterable[str | int | Mapping[str, Any]]
Time = float | str | datetime

MOST_POPULARITY = 1000.0
MOST_BASKET = 500
RECENT_EVENTS = 256  # of a history. Of older events only each item's count and latest time matter
_MILLISECONDS_FROM = 1e11  # as seconds this is the year 5138
_TIME_REMEDY = "Send seconds since 1970 as a number, or a time such as 2025-01-31T18:30:00Z."


class Event(NamedTuple):
    """An entry of a history. It stands for `repeats` like events, the latest at `timestamp`."""

    item_id: str
    timestamp: float | None = None
    event: str | None = None
    rating: float | None = None
    weight: float | None = None
    repeats: int = 1


@dataclass(slots=True)
class Query:
    """The fields of `POST /recommend`, with a stored user's features and events filled in.

    `causpref.recipes.layered` makes one from a request.
    """

    features: Features = field(default_factory=dict)
    history: Sequence[str | Event] = ()  # oldest first; the model's rule says what each is worth
    k: int = 10
    filter: Filter | None = None
    candidates: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    exclude_seen: bool = True
    popularity: float = 1.0
    exhaustive: bool = False
    cursor: str | None = None
    timestamp: float | None = None  # None is now
    basket: Sequence[str] = ()
    only_seen: bool = False
    near: Mapping[str, float] | None = None
    boost: Boosts | None = None
    max_per: Mapping[str, int] | None = None
    explore: float | None = None
    fields: Sequence[str] | None = None
    recipe: str = "for-you"  # its defaults are already in the other fields
    fatigue: bool = False
    pin: Pins = ()  # of two that name one rank or one item, the first wins
    relevance: Mapping[str, float] | None = None
    reasons: bool = False

    # No request sends these: they come from a placement or a recipe.
    placement_filters: Sequence[Filter] = ()  # each must hold, as well as `filter`
    every_candidate: bool = False  # rejected and unknown candidates are listed too
    only_purchases: bool = False  # of the history
    by_due_date: bool = False
    latest_events: int | None = None  # the scores read only so many of the history's; None is all
    levelled: int = 0  # so many of the most popular items count as equally popular

    def __post_init__(self) -> None:
        if not is_whole(self.k) or self.k < 1:
            raise QueryError("k", f"{self.k!r} is not a number of items. Give a whole number from 1 up.")
        if not isinstance(self.popularity, float | Real) or not 0 <= self.popularity <= MOST_POPULARITY:
            raise QueryError("popularity", f"Give a number from 0 to {MOST_POPULARITY:g}; 1 is the default.")
        if len(self.basket) > MOST_BASKET:
            raise QueryError("basket", f"A basket holds at most {MOST_BASKET} items. Send the latest ones.")
        if self.near is not None:
            _check_near(self.near)
        if self.boost is not None:
            check_boosts(self.boost, MOST_BOOSTS_IN_ALL)
        if self.relevance is not None:
            check_relevance(self.relevance, self.candidates)
        if self.max_per is not None:
            check_caps(self.max_per)
        if self.explore is not None:
            check_share(self.explore)
        if self.fields is not None:
            check_fields(self.fields)

    @classmethod
    def of(
        cls,
        features: Features | None,
        history: Past,
        candidates: Ids | None,
        exclude: Ids,
        basket: Ids,
        timestamp: Time | None,
        **options: Any,
    ) -> "Query":
        """From a Python caller's arguments, whose ids may be integers and come in any iterable."""
        lists = {"history": history, "candidates": candidates, "exclude": exclude, "basket": basket}
        return cls(**from_python(features=features, timestamp=timestamp, **lists, **options))


def from_python(**arguments: Any) -> dict[str, Any]:
    """A Python caller's arguments as a query's fields, without those that are None.

    Ids may be integers and come in any iterable, and times may be text or datetimes.
    """
    fields = {name: value for name, value in arguments.items() if value is not None}
    for name in ("candidates", "exclude", "basket"):
        if name in fields:
            fields[name] = item_ids(name, fields[name])
    if "history" in fields:
        fields["history"] = [_entry(entry) for entry in _listed("history", fields["history"])]
    if "timestamp" in fields:
        fields["timestamp"] = checked_time("timestamp", fields["timestamp"])
    if isinstance(fields.get("relevance"), Mapping):
        fields["relevance"] = {item_id("relevance", item): by for item, by in fields["relevance"].items()}
    return fields


def item_ids(field: str, values: Ids | None) -> list[str]:
    """Ids as text; an integer is taken as its digits."""
    return [value if type(value) is str else item_id(field, value) for value in _listed(field, values)]


def item_id(field: str, value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | Integral):
        raise QueryError(field, f"{value!r} is not an id. Give text or an integer.")
    return str(value)


def seconds(raw: object) -> float:
    """A time as seconds since 1970. One without a zone is in UTC. Raises ValueError, with the remedy."""
    if isinstance(raw, str):
        if raw.isdigit() and len(raw) > len("20250131"):  # "1701011200000" would pass for 12 January 1701
            raise ValueError(_TIME_REMEDY)
        try:
            raw = datetime.fromisoformat(raw)
        except ValueError:
            raise ValueError(_TIME_REMEDY) from None
    if isinstance(raw, datetime):
        return (raw if raw.tzinfo else raw.replace(tzinfo=UTC)).timestamp()
    if isinstance(raw, bool) or not isinstance(raw, int | float | Real):
        raise ValueError(_TIME_REMEDY)
    for unit in (1, 1e3, 1e6, 1e9):
        if abs(raw) < _MILLISECONDS_FROM * unit:  # type: ignore[operator]
            return float(raw) / unit
    raise ValueError("This time is too far away; send seconds since 1970.")


def checked_time(field: str, raw: object) -> float | None:
    try:
        return None if raw is None else seconds(raw)
    except ValueError as error:
        raise QueryError(field, str(error)) from None


def checked_event(field: str, entry: Mapping[str, Any]) -> Event:
    name = entry.get("event")
    if name is not None and not isinstance(name, str):
        raise QueryError(f"{field}.event", f"{name!r} is not an event's name. Give text, such as 'view'.")
    for key in ("rating", "weight"):
        if entry.get(key) is not None and not is_number(entry[key]):
            raise QueryError(f"{field}.{key}", f"{entry[key]!r} is not a number. Give one, or leave it out.")
    item = item_id(f"{field}.item_id", entry.get("item_id"))
    time = entry.get("timestamp")
    return Event(
        item, checked_time(f"{field}.timestamp", time), name, entry.get("rating"), entry.get("weight")
    )


def _entry(entry: object) -> str | Event:
    if type(entry) is str or isinstance(entry, Event):
        return entry
    if not isinstance(entry, Mapping):
        return item_id("history", entry)
    check_keys("history", entry, Event._fields[:-1])
    return checked_event("history", entry)


def _listed(field: str, values: Iterable[Any] | None) -> Iterable[Any]:
    if isinstance(values, str | Mapping) or not (values is None or hasattr(values, "__iter__")):
        raise QueryError(field, f"Give a list of item ids, such as [{values!r}].")
    return () if values is None else values


def _check_near(near: Mapping[str, float]) -> None:
    if not isinstance(near, Mapping) or "km" not in near:
        raise QueryError("near", 'Give a distance, such as {"km": 5}.')
    ranges = {"km": (0, 20_100), "latitude": (-90, 90), "longitude": (-180, 180)}
    check_keys("near", near, ranges)
    for name, value in near.items():
        low, high = ranges[name]
        if not (is_number(value) and low <= value <= high):
            raise QueryError(f"near.{name}", f"Give a number from {low} to {high:,}.")
    if ("latitude" in near) != ("longitude" in near):
        raise QueryError("near", "Give both latitude and longitude, or neither to use the user's location.")
