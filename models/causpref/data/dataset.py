"""The three tables, cleaned and typed: what readers and the database hand to training."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, Literal, Self, get_args

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict

from causpref.arrays import Floats
from causpref.data.cleaning import category_key
from causpref.data.columns import Column
from causpref.data.event_names import default_weight, event_kind, kind_taken_back, names_an_impression

EVENT_DTYPES: dict[str, pl.DataType] = {
    "user_id": pl.String(),
    "item_id": pl.String(),
    "timestamp": pl.Float64(),  # seconds since the epoch, UTC
    "position": pl.Float64(),
    "rating": pl.Float64(),
    "event": pl.String(),
    "event_id": pl.String(),
    "weight": pl.Float64(),  # as given, such as a quantity; `PositiveRule` damps it
    "basket_id": pl.String(),
    "slot": pl.Int64(),  # where the item was shown, from 1
    "value": pl.Float64(),  # money; negative for a refund. It is no weight.
    "recommendation_id": pl.String(),
}
# A context column may have the name of any other field, which its dataset then goes without.
RESERVED_EVENT_NAMES = frozenset(EVENT_DTYPES) - {"slot", "value", "recommendation_id"}
MAX_MET_EVENTS = 1_000
MAX_SLOT = 1_000_000
MAX_VALUE = 1e15  # either side of 0
MAX_DAMPED = 10.0  # an event's own weight w counts as 1 + ln w above 1, and never as more than this

# In the order in which they are given up, where they would leave nothing positive.
Default = Literal["neutral_names", "zero_rating", "weights", "negative_ratings", "negative_names"]


class PositiveRule(BaseModel):
    """What each event weighs. An event without the field that a test reads passes it.

    Above 0 it is a liking, at 0 it is seen and teaches nothing, and below 0 it is a negative event.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    min_rating: float | None = None
    positive_events: tuple[str, ...] | None = None
    event_weights: dict[str, float] | None = None  # by name; these come before `positive_events`
    defaults: tuple[Default, ...] | None = None  # those that `resolved` found to suit the training events
    met_events: tuple[str, ...] | None = None  # the `category_key`s of their commonest names

    def resolved(self, events: pl.DataFrame) -> Self:
        """With the defaults for what is plainly no liking, less the fewest that would leave no liking."""
        ratings = _numbers(events, "rating")
        has_neutral_zero = (ratings < 0).any() or (ratings.count() > 0 and (ratings <= 1).all())
        wanted = [name for name in get_args(Default) if name != "zero_rating" or has_neutral_zero]
        met = self.model_copy(update={"met_events": _commonest_names(events)})
        rules = [
            met.model_copy(update={"defaults": tuple(name for name in wanted if name not in dropped)})
            for count in range(len(wanted) + 1)
            for dropped in combinations(wanted, count)
        ]
        parts = list(events.iter_slices(100_000))  # the first usually settles it
        return next((rule for rule in rules if any(rule.mask(part).any() for part in parts)), rules[0])

    def with_usual_defaults(self) -> Self:
        """As `resolved` is for an ordinary log. For events that are too few to resolve it on."""
        usual = tuple(name for name in get_args(Default) if name != "zero_rating")
        return self.model_copy(update={"defaults": usual})

    def weight(self, rating: float | None, event: str | None, weight: float | None = None) -> float:
        """The name's weight times the event's own, damped. One negative sign or several make it negative."""
        by_name = self.name_weight(event)
        by_rating = self._rating_sign(rating)
        given = 1.0 if weight is None or math.isnan(weight) or not self._follows("weights") else weight
        damped = abs(given) if abs(given) <= 1 else min(1 + math.log(abs(given)), MAX_DAMPED)
        size = abs(by_name) * damped
        return 0.0 - size if min(by_name, by_rating, given) < 0 else size * by_rating

    def weights(self, events: pl.DataFrame) -> pl.Series:
        """`weight` for every row."""
        by_name = _each_distinct(events, "event", self.name_weight)
        by_rating = _each_distinct(events, "rating", self._rating_sign)
        given = np.ones(events.height)
        if self._follows("weights"):
            given = _numbers(events, "weight").fill_null(1.0).to_numpy()
        damped = np.minimum(np.abs(given), np.minimum(1 + np.log(np.maximum(np.abs(given), 1)), MAX_DAMPED))
        size = np.abs(by_name) * damped
        is_negative = (by_name < 0) | (by_rating < 0) | (given < 0)
        return pl.Series("weight", np.where(is_negative, 0.0 - size, size * by_rating))

    def accepts(self, rating: float | None, event: str | None, weight: float | None = None) -> bool:
        return self.weight(rating, event, weight) > 0

    def mask(self, events: pl.DataFrame) -> pl.Series:
        """`accepts` for every row."""
        return self.weights(events) > 0

    def is_impression(self, rating: float | None, event: str | None, weight: float | None = None) -> bool:
        """Whether the item was only shown, by the event's name or by a label of 0, which is its weight.

        An impression always weighs 0. A low rating weighs 0 too, but is no impression.
        """
        if self.weight(rating, event, weight) != 0:
            return False
        if event is None:
            return weight == 0
        return names_an_impression(event) or (weight == 0 and default_weight(event) > 0)

    def impressions(self, events: pl.DataFrame) -> pl.Series:
        """`is_impression` for every row."""
        is_named = _each_distinct(events, "event", names_an_impression, absent=0.0) > 0
        may_be_liking = _each_distinct(events, "event", default_weight) > 0
        is_labelled = (_numbers(events, "weight") == 0).fill_null(False).to_numpy()
        weighs_nothing = self.weights(events).to_numpy() == 0
        return pl.Series("impression", weighs_nothing & (is_named | (is_labelled & may_be_liking)))

    def weightless_items(self, events: pl.DataFrame) -> pl.Series:
        """The ids whose events all weigh 0. One that was rated is an item, however low its rating."""
        counts = (self.weights(events) != 0) | _numbers(events, "rating").is_not_null()
        items = pl.DataFrame({"item_id": events["item_id"], "counts": counts})
        return items.group_by("item_id").agg(pl.col("counts").any()).filter(~pl.col("counts"))["item_id"]

    def takes_back(self, event: str | None) -> str | None:
        """The `event_kind` that this name takes back, unless this rule makes the name a liking."""
        if event is None or (kind := kind_taken_back(event)) is None or self.name_weight(event) > 0:
            return None
        return kind

    def taken_back_among(self, items: Sequence[Hashable], names: Sequence[str | None]) -> list[bool]:
        """For each of one user's events, oldest first: whether a later one, such as `unlike`, undoes it."""
        undone: set[tuple[Hashable, str]] = set()
        flags = []
        for item, name in zip(reversed(items), reversed(names), strict=True):
            flags.append(name is not None and (item, event_kind(name)) in undone)
            if (kind := self.takes_back(name)) is not None:
                undone.add((item, kind))
        return flags[::-1]

    def taken_back(self, events: pl.DataFrame) -> pl.Series:
        """`taken_back_among` for every row, where each user's rows are in the order they happened."""
        names = events["event"].drop_nulls().unique().to_list() if "event" in events.columns else []
        undoing = {name: kind for name in names if (kind := self.takes_back(name)) is not None}
        if not undoing:
            return pl.repeat(False, events.height, eager=True).alias("taken_back")
        kinds = {name: event_kind(name) for name in names} | undoing
        kind_of_row = pl.col("event").replace_strict(kinds, default=None, return_dtype=pl.String)
        undoes = pl.col("event").is_in(list(undoing))
        rows = events.select("user_id", "item_id", kind=kind_of_row, undoes=undoes).with_row_index("row")
        keys = ["user_id", "item_id", "kind"]
        latest = rows.filter("undoes").group_by(keys).agg(latest=pl.col("row").max())
        rows = rows.join(latest, on=keys, how="left", maintain_order="left")
        return ((rows["row"] < rows["latest"]) & ~rows["undoes"]).fill_null(False).alias("taken_back")

    def has_rule_for(self, event: str) -> bool:
        """Whether the settings list this name, or training met it, or it is by default no liking."""
        key = category_key(event)
        listed = map(category_key, (*(self.event_weights or ()), *(self.positive_events or ())))
        return key in (self.met_events or ()) or key in listed or default_weight(event) != 1

    def name_weight(self, event: str | None) -> float:
        if event is None:
            return 1.0
        key = category_key(event)
        for name, weight in (self.event_weights or {}).items():
            if category_key(name) == key:
                return weight
        if self.positive_events is not None:
            return float(key in map(category_key, self.positive_events))
        usual = default_weight(event)
        return usual if self._follows("negative_names" if usual < 0 else "neutral_names") else 1.0

    def _rating_sign(self, rating: float | None) -> float:
        if rating is None:
            return 1.0
        if self.min_rating is not None:
            return 0.0 if rating < self.min_rating else 1.0
        if rating < 0 and self._follows("negative_ratings"):
            return -1.0
        return 0.0 if rating == 0 and self._follows("zero_rating") else 1.0

    def _follows(self, default: Default) -> bool:
        """Until it is resolved, a rule follows only what it and the events state."""
        return default == "weights" if self.defaults is None else default in self.defaults

    def __str__(self) -> str:
        tests = []
        if self.min_rating is not None:
            tests.append(f"rating is at least {self.min_rating:g}")
        elif self._follows("zero_rating"):
            tests.append("rating is above 0" if self._follows("negative_ratings") else "rating is not 0")
        if self.positive_events is not None:
            tests.append(f"event is one of {', '.join(self.positive_events)}")
        text = (
            f"an event is positive if its {' and its '.join(tests)}" if tests else "every event is positive"
        )
        if self.event_weights:
            weights = ", ".join(f"{name} {weight:g}" for name, weight in self.event_weights.items())
            return f"{text}, but for these weights: {weights}"
        return f"{text} unless it is plainly no liking" if self.defaults and not tests else text


def _commonest_names(events: pl.DataFrame) -> tuple[str, ...]:
    if "event" not in events.columns:
        return ()
    counts = events["event"].drop_nulls().value_counts().sort("count", "event", descending=True)
    return tuple(sorted(set(map(category_key, counts["event"].head(MAX_MET_EVENTS)))))


def _numbers(events: pl.DataFrame, name: str) -> pl.Series:
    absent = pl.Series(name, dtype=pl.Float64).clear(events.height)
    return events.get_column(name, default=absent).cast(pl.Float64).fill_nan(None)


def _each_distinct(
    events: pl.DataFrame, name: str, factor: Callable[[Any], float], absent: float = 1.0
) -> Floats:
    """`factor` of each row's value, and `absent` where there is none."""
    if name not in events.columns or (distinct := events[name].drop_nulls().unique()).is_empty():
        return np.full(events.height, absent)
    factors = pl.Series([float(factor(value)) for value in distinct], dtype=pl.Float64)
    return events[name].replace_strict(distinct, factors, default=absent).to_numpy()


@dataclass(frozen=True)
class Dataset:
    """Users, items and events.

    `users` has a unique `user_id`, then one column for each of `user_columns`, typed as
    `columns.DTYPES` says; likewise `items`. Every id in `events` has a row there, if need be one
    without values. `events` has `user_id`, `item_id` and any of the rest of `EVENT_DTYPES`, then
    one column for each of `context_columns`; each user's rows are in the order they happened.
    """

    users: pl.DataFrame
    items: pl.DataFrame
    events: pl.DataFrame
    user_columns: tuple[Column, ...] = ()
    item_columns: tuple[Column, ...] = ()
    rule: PositiveRule = field(default_factory=PositiveRule)
    context_columns: tuple[Column, ...] = ()

    @property
    def event_fields(self) -> list[str]:
        """The columns of `events` that are fields of `EVENT_DTYPES`, and not context of the same name."""
        context = {column.name for column in self.context_columns}
        return [name for name in EVENT_DTYPES if name in self.events.columns and name not in context]
