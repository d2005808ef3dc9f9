"""Impressions: what each user was shown, and which liking, if any, came of it."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from causpref.arrays import Floats, Mask, Rows
from causpref.data.dataset import Dataset
from causpref.scoring.terms.trend_events import DAY

OUTCOME_SECONDS = 3600  # how soon a liking must follow an impression to be its outcome
MOSTLY_SHOWN = 0.5  # above this `shown_share`, choices among the whole catalogue settle nothing
_MOST_UNLOGGED = 500


class Impressions(NamedTuple):
    """A row for each showing, whether taken or passed over: viewer by viewer, oldest first."""

    viewers: Rows  # a number for each person, including those who have no positive event
    users: Rows  # the viewer's row in `Interactions`; -1 for someone who has no positive event
    items: Rows
    timestamps: Floats  # NaN where there is none
    slots: Rows  # from 1; 0 where it is not known
    contexts: Rows  # equal where the context columns have equal values
    outcomes: Rows  # the event of `Interactions` that took the item; -1 if it was passed over

    @classmethod
    def none(cls) -> "Impressions":
        rows = np.zeros(0, np.int64)
        return cls(rows, rows, rows, np.zeros(0), rows, rows, rows)

    @property
    def size(self) -> int:
        return len(self.items)

    @property
    def taken(self) -> Mask:
        return self.outcomes >= 0

    def at(self, kept: Mask | Rows | slice) -> "Impressions":
        columns: list[Any] = [column[kept] for column in self]
        return Impressions(*columns)

    def with_only(self, events: Mask, users: Mask) -> "Impressions":
        """Renumbered for a log of these events and users. A showing goes if its outcome does."""
        if not self.size:
            return self
        kept = self.at(np.r_[events, True][self.outcomes])
        return kept._replace(
            users=_renumbered(users)[kept.users], outcomes=_renumbered(events)[kept.outcomes]
        )

    def of_items(self, items: Mask) -> "Impressions":
        kept = self.at(items[self.items])
        return kept._replace(items=_renumbered(items)[kept.items])

    def daily(self) -> tuple["Impressions", Rows]:
        """One showing for each viewer, item, day and context, and each original's index among those.

        It is taken if any of the originals was, and has their highest slot. So a page that is reloaded a
        hundred times counts once.
        """
        keys = {"viewer": self.viewers, "item": self.items, "context": self.contexts}
        table = pl.DataFrame(keys | {"day": np.nan_to_num(self.timestamps // DAY)}).with_row_index()
        firsts = table.select(pl.col("index").min().over(*keys, "day")).to_series().to_numpy()
        is_first = firsts == np.arange(self.size)
        indices = _renumbered(is_first)[firsts]
        merged = self.at(is_first)
        np.maximum.at(merged.outcomes, indices, self.outcomes)
        known = self.slots > 0
        np.maximum.at(merged.slots, indices, self.slots)
        np.minimum.at(merged.slots, indices[known], self.slots[known])
        return merged, indices


class DailyShowings(NamedTuple):
    showings: Impressions
    of_event: Rows  # [events]: the showing that each liking came of; -1 if the user found the item themselves


def shown_share(shown: float, unlogged: float, likings: float) -> float:
    """The share of the likings that came of showings. Those from before logging began count for little."""
    return shown / (likings - unlogged + min(unlogged, _MOST_UNLOGGED))


def _renumbered(kept: Mask) -> Rows:
    """Each kept entry's new index, and -1 for the others. The extra last entry maps -1 to itself."""
    return np.append(np.where(kept, kept.cumsum() - 1, -1), -1)


def showings(dataset: Dataset, liked: pl.Series) -> pl.DataFrame:
    """The `row` of each showing among the events, and the row of its `outcome` or null, by `row`.

    A liking is the outcome of the user's latest impression of the item, if that came soon before and has no
    other. Where the log has impressions, a liking that follows none is a showing of its own if it has a slot
    or a label of 1. Every other liking is one that the user found themselves.
    """
    events = dataset.events
    shown = dataset.rule.impressions(events)
    if not shown.any():
        return pl.DataFrame(schema={"row": pl.Int64, "outcome": pl.Int64})
    fields = events.select(dataset.event_fields)
    absent = pl.repeat(None, events.height, eager=True)
    table = fields.select(
        "user_id",
        "item_id",
        row=pl.int_range(events.height),
        shown=shown,
        time=fields.get_column("timestamp", default=absent).cast(pl.Float64).fill_nan(None),
        name=fields.get_column("event", default=absent).cast(pl.String).fill_null(""),
        label=fields.get_column("weight", default=absent).cast(pl.Float64),
        has_slot=fields.get_column("slot", default=absent).is_not_null(),
    ).filter(shown | liked)

    # At one moment the impression comes first, whichever was logged first.
    without_time = pl.when(pl.col("time").is_null()).then("row")
    table = table.sort("user_id", "item_id", "time", without_time, ~pl.col("shown"), "row")
    same_pair = (pl.col("user_id") == pl.col("user_id").shift()) & (
        pl.col("item_id") == pl.col("item_id").shift()
    )
    soon = (pl.col("time").diff() <= OUTCOME_SECONDS).fill_null(True)
    follows_soon = (same_pair & soon).fill_null(False)
    is_outcome = follows_soon & pl.col("shown").shift(fill_value=False) & ~pl.col("shown")
    outcome = pl.when(is_outcome).then("row").shift(-1)

    labelled_names = table.filter(pl.col("shown") & (pl.col("label") == 0))["name"].unique()
    is_labelled = pl.col("label").is_not_null() & pl.col("name").is_in(labelled_names.implode())
    logging_began = pl.col("time").filter("shown").min()
    was_logged = (pl.col("time") >= logging_began).fill_null(True)
    is_own_showing = ~pl.col("shown") & ~follows_soon & (pl.col("has_slot") | is_labelled) & was_logged
    table = table.with_columns(outcome=pl.when(is_own_showing).then("row").otherwise(outcome))
    return (
        table.filter(pl.col("shown") | pl.col("outcome").is_not_null()).select("row", "outcome").sort("row")
    )
