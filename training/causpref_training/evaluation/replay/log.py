"""A log cut at a moment, and the visits after it that every model is asked about."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from causpref.data.dataset import Dataset
from causpref.errors import DataError
from causpref.scoring.terms.trend_events import DAY
from causpref_training.data.interactions import rows_of
from causpref_training.evaluation.task import MOST_ASKED

TRAINED_SHARE = 0.8
_COMMON_REPEATS = 0.1  # from this share of the training events on, lists may offer an item again
_LEAST_VISITS = 10
_EVENT_FIELDS = ("item_id", "timestamp", "event", "rating", "weight")


@dataclass(frozen=True)
class ReplayVisit:
    """A user's day, asked about at its first positive event, in the context of its first wanted one."""

    user: int  # a row of the users
    place: int  # of that wanted event in the log
    time: float
    known: int  # how many of the log's events came before that time
    wanted: set[str]
    is_new: bool


@dataclass(frozen=True)
class ReplayLog:
    dataset: Dataset  # the events that have a time, in its order; the items, in the order of their first
    likings: pl.DataFrame  # the positive events: `place` in the log, `user` and `item` rows, `timestamp`
    firsts: pl.Series  # for each item, the place of its first event
    moment: float
    cut: int  # how many events came before the moment

    @classmethod
    def of(cls, dataset: Dataset) -> "ReplayLog":
        if "timestamp" not in dataset.events.columns or dataset.events["timestamp"].is_null().all():
            raise DataError(
                "--shift replay needs a timestamp column in the interactions. Add one, or use "
                "--shift time-gap, which needs only each user's order."
            )
        events = dataset.events.drop_nulls("timestamp").sort("timestamp", maintain_order=True)
        rule = dataset.rule.resolved(events)
        placed = events.select("item_id").with_row_index("place")
        firsts = placed.unique("item_id", keep="first", maintain_order=True)
        items = dataset.items[rows_of(firsts["item_id"], dataset.items["item_id"])]
        likings = pl.DataFrame(
            {
                "place": placed["place"],
                "user": rows_of(events["user_id"], dataset.users["user_id"]),
                "item": rows_of(events["item_id"], items["item_id"]),
                "timestamp": events["timestamp"],
            }
        ).filter(rule.mask(events))
        times = likings["timestamp"]
        if times.n_unique() < 2:
            raise DataError(
                f"--shift replay needs positive events at several times ({rule}). "
                "Check how `causpref inspect` reads the interactions."
            )
        moment = max(times[int(TRAINED_SHARE * len(times))], times.filter(times > times[0])[0])
        cut = events["timestamp"].search_sorted(moment, "left")
        return cls(replace(dataset, items=items, events=events), likings, firsts["place"], moment, cut)

    def training(self) -> Dataset:
        """Nothing that first appears later, not even a user's or an item's features."""
        whole = self.dataset
        events = self.dataset.events.head(self.cut)
        users = whole.users.filter(pl.col("user_id").is_in(events["user_id"].implode()))
        return replace(whole, users=users, items=whole.items.head(self.listed(self.cut)), events=events)

    def listed(self, known: int) -> int:
        """How many items have appeared among the first `known` events."""
        return self.firsts.search_sorted(known, "left")

    def allows_repeats(self) -> bool:
        days = self.likings.filter(pl.col("place") < self.cut).select(
            "user", "item", pl.col("timestamp") // DAY
        )
        return 1 - days.n_unique(["user", "item"]) / days.n_unique() >= _COMMON_REPEATS

    def visits(self, repeats: bool) -> list[ReplayVisit]:
        """In time order. An item that had not appeared when the visit began is wanted by nobody."""
        when = pl.col("timestamp")
        firsts = self.firsts.to_numpy()
        likings = self.likings.with_columns(
            day=when // DAY, user_since=when.min().over("user"), liked_since=when.min().over("user", "item")
        ).filter(when >= self.moment)
        likings = likings.with_columns(time=when.min().over("user", "day"))
        known = self.dataset.events["timestamp"].search_sorted(likings["time"], "left")
        likings = likings.with_columns(known=known, is_new=pl.col("user_since") == pl.col("time")).filter(
            pl.Series(firsts[likings["item"]]) < known, (pl.col("liked_since") >= pl.col("time")) | repeats
        )
        days = likings.group_by("user", "time", "known", "is_new", maintain_order=True).agg(
            pl.col("place").min(), "item"
        )
        days = days.filter(pl.int_range(pl.len()).shuffle(seed=0).over("is_new") < MOST_ASKED)
        days = days.filter(pl.len().over("is_new") >= _LEAST_VISITS).sort("time", "user")
        if days.is_empty():
            raise DataError(
                f"The last {1 - TRAINED_SHARE:.0%} of the log has too few visits to replay: {_LEAST_VISITS} "
                "by newcomers or by returning users are needed. Use a longer log."
            )
        ids = self.dataset.items["item_id"]
        return [
            ReplayVisit(user, place, time, known, set(ids.gather(np.unique(items))), is_new)
            for user, time, known, is_new, place, items in days.rows()
        ]

    def histories(self, visits: list[ReplayVisit]) -> list[list[dict[str, Any]]]:
        """Each visitor's earlier events, of whatever kind, as a request would send them."""
        events = self.dataset.events
        ids = self.dataset.users["user_id"].gather([v.user for v in visits])
        fields = [name for name in _EVENT_FIELDS if name in events.columns]
        theirs = events.select("user_id", *fields).filter(pl.col("user_id").is_in(ids.implode()))
        by_user = theirs.rows_by_key("user_id", named=True)
        return [
            [event for event in by_user[user] if event["timestamp"] < visit.time]
            for user, visit in zip(ids, visits, strict=True)
        ]
