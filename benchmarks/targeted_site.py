"""A simulated site whose visitors' tastes are known, and whose old recommender has habits of its own."""

import numpy as np
import polars as pl

from causpref.arrays import Floats, Mask, Rows
from causpref.data.columns import Column
from causpref.data.dataset import Dataset


class TargetedSite:
    """Spend moves price and age moves style. The site shows garden goods to women, and pushes some items.

    A visitor takes each listed item with a chance that follows their taste and falls with its slot.
    """

    TRUE_EDGES = frozenset({("spend", "price"), ("age", "style")})
    SLOT_BIAS = 0.6  # log-odds lost for each unit of the slot's logarithm

    def __init__(self, seed: int, users: int, items: int, listed: int = 20) -> None:
        self.rng = np.random.default_rng(seed)
        self.items = pl.DataFrame(
            {
                "item_id": [f"i{n:04}" for n in range(items)],
                "price": self.rng.normal(50, 12, items).round(),
                "style": self.rng.choice(["bold", "plain"], items),
                "aisle": self.rng.choice(["garden", "kitchen", "tools"], items),
            }
        )
        self.appeal = self.rng.normal(0, 0.6, items)
        self._visitors = 0
        self.users = self.new_visitors(users)
        pushed = 2.0 * np.outer(self.users["gender"] == "f", self.items["aisle"] == "garden")
        pushed += self.rng.normal(size=items)
        self.lists = np.argsort(-pushed - self.rng.gumbel(size=pushed.shape), axis=1)[:, :listed]
        self.log = self.dataset(self.users, self.visit(self.users, self.lists))

    def new_visitors(self, count: int) -> pl.DataFrame:
        self._visitors += count
        return pl.DataFrame(
            {
                "user_id": [f"u{n:06}" for n in range(self._visitors - count, self._visitors)],
                "age": self.rng.uniform(18, 70, count).round(),
                "spend": self.rng.normal(60, 15, count).round(),
                "gender": self.rng.choice(["f", "m"], count),
                "region": self.rng.choice(["north", "south", "west"], count),
            }
        )

    def true_scores(self, users: pl.DataFrame) -> Floats:
        """[users, items]: the log-odds of being taken in the first slot."""
        by_price = np.outer((users["spend"] - 60) / 15, (self.items["price"] - 50) / 12)
        by_style = np.outer((users["age"] - 44) / 15, 2 * (self.items["style"] == "bold").to_numpy() - 1)
        scores: Floats = 0.5 * by_price - 0.5 * by_style + self.appeal - 2
        return scores

    def chances(self, users: pl.DataFrame, lists: Rows) -> Floats:
        """[users, slots]: of each listed item's being taken."""
        slots = np.arange(1, lists.shape[1] + 1)
        log_odds = np.take_along_axis(self.true_scores(users), lists, 1) - self.SLOT_BIAS * np.log(slots)
        chances: Floats = 1 / (1 + np.exp(-log_odds))
        return chances

    def visit(self, users: pl.DataFrame, lists: Rows) -> pl.DataFrame:
        """A row for each showing, whose `weight` is its label."""
        taken: Mask = self.rng.random(lists.shape) < self.chances(users, lists)
        return pl.DataFrame(
            {
                "user_id": users["user_id"].gather(np.repeat(np.arange(users.height), lists.shape[1])),
                "item_id": self.items["item_id"].gather(lists.ravel()),
                "slot": np.tile(np.arange(1, lists.shape[1] + 1), users.height),
                "weight": taken.ravel().astype(float),
            }
        )

    def dataset(self, users: pl.DataFrame, events: pl.DataFrame) -> Dataset:
        return Dataset(users, self.items, events, _columns(users), _columns(self.items))


def _columns(table: pl.DataFrame) -> tuple[Column, ...]:
    features = list(table.schema.items())[1:]
    return tuple(
        Column(name=name, type="number" if dtype.is_numeric() else "category") for name, dtype in features
    )
