"""The three tables, cleaned and typed: what readers and the database hand to training."""

from dataclasses import dataclass, field

import polars as pl
from pydantic import BaseModel, ConfigDict

from causpref.data.cleaning import category_key
from causpref.data.columns import Column

EVENT_DTYPES: dict[str, pl.DataType] = {
    "user_id": pl.String(),
    "item_id": pl.String(),
    "timestamp": pl.Float64(),  # seconds since the epoch, UTC
    "position": pl.Float64(),
    "rating": pl.Float64(),
    "event": pl.String(),
    "event_id": pl.String(),
}


class PositiveRule(BaseModel):
    """Which events count as a liking. An event without the field that a test reads passes it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    min_rating: float | None = None
    positive_events: tuple[str, ...] | None = None

    def accepts(self, rating: float | None, event: str | None) -> bool:
        if self.min_rating is not None and rating is not None and rating < self.min_rating:
            return False
        if self.positive_events is None or event is None:
            return True
        return category_key(event) in map(category_key, self.positive_events)

    def mask(self, events: pl.DataFrame) -> pl.Series:
        """`accepts` for every row."""
        passes = pl.repeat(True, events.height, eager=True)
        if self.min_rating is not None and "rating" in events.columns:
            passes &= (events["rating"] >= self.min_rating).fill_null(True)
        if self.positive_events is not None and "event" in events.columns:
            liked = [name for name in events["event"].drop_nulls().unique() if self.accepts(None, name)]
            passes &= events["event"].is_in(liked).fill_null(True)
        return passes

    def __str__(self) -> str:
        tests = []
        if self.min_rating is not None:
            tests.append(f"rating is at least {self.min_rating:g}")
        if self.positive_events is not None:
            tests.append(f"event is one of {', '.join(self.positive_events)}")
        return (
            f"an event is positive if its {' and its '.join(tests)}" if tests else "every event is positive"
        )


@dataclass(frozen=True)
class Dataset:
    """Users, items and events.

    `users` has a unique `user_id`, then one column for each of `user_columns`, typed as
    `columns.DTYPES` says; likewise `items`. Every id in `events` has a row there, if need be one
    without values. `events` has `user_id`, `item_id` and any of the rest of `EVENT_DTYPES`; each
    user's rows are in the order they happened.
    """

    users: pl.DataFrame
    items: pl.DataFrame
    events: pl.DataFrame
    user_columns: tuple[Column, ...] = ()
    item_columns: tuple[Column, ...] = ()
    rule: PositiveRule = field(default_factory=PositiveRule)
