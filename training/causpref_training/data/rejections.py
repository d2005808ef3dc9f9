"""Negative events: the items on which a user's last word was a dislike, a return or the like."""

from typing import NamedTuple

import numpy as np
import polars as pl

from causpref.arrays import Floats, Mask, Rows
from causpref.data.dataset import Dataset


class Rejections(NamedTuple):
    users: Rows  # -1 for someone who has no positive event
    items: Rows
    weights: Floats  # above 0
    timestamps: Floats

    def at(self, kept: Mask) -> "Rejections":
        return Rejections(self.users[kept], self.items[kept], self.weights[kept], self.timestamps[kept])

    def of_users(self, users: Mask) -> "Rejections":
        """Those of these users, numbered anew, and of those who have no positive event."""
        kept = self.at(np.r_[users, True][self.users])
        return kept._replace(users=np.r_[users.cumsum() - 1, -1][kept.users])

    def of_items(self, items: Mask) -> "Rejections":
        kept = self.at(items[self.items])
        return kept._replace(items=(items.cumsum() - 1)[kept.items])


def standing_weights(dataset: Dataset) -> pl.Series:
    """Each event's weight, or 0 if a later one such as `unlike` took it back.

    Where every liking was taken back they all count, as there would be nothing else to learn from.
    """
    weights = dataset.rule.weights(dataset.events)
    standing = weights * ~dataset.rule.taken_back(dataset.events)
    return standing if (standing > 0).any() else weights


def likings_and_rejections(events: pl.DataFrame, weights: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Two masks. A user's last word on an item stands, so a return undoes the purchase.

    Where every liking was undone they all count, as there would be nothing else to learn from.
    """
    if not (weights < 0).any():
        return weights > 0, weights < 0
    weight = pl.col("weight")
    index = pl.col("index")
    table = events.select("user_id", "item_id", weight=weights).with_row_index()
    last = table.select(index.filter(weight != 0).max().over("user_id", "item_id").fill_null(index))["index"]
    liked = (weights > 0) & (weights.gather(last) > 0)
    return liked if liked.any() else weights > 0, (weights < 0) & (last == table["index"])
