"""Terms of a user's column and an item's together: how far apart they are, or whether they share a value."""

from abc import abstractmethod
from collections.abc import Callable
from itertools import product
from typing import Self

import numpy as np
import polars as pl
from scipy import sparse
from scipy.spatial import KDTree

from causpref.arrays import Floats, Rows
from causpref.data.cleaning import category_key
from causpref.data.columns import Column, place_columns
from causpref.data.places import points_of
from causpref.data.schema import TermSpec
from causpref.scoring.terms.distance import log_distance
from causpref_training.backtest.intervals import standard_error
from causpref_training.data.interactions import Interactions
from causpref_training.terms.base import TermTrainer

_TESTED = 20_000  # events
_CLEAR = 4.0  # standard errors
_FLAGS = {"yes", "no", "y", "n", "0", "1"}  # two flags share these by their type, not by their meaning
_MOST_MATCHES = 8
_WIDER = 10

Expected = Callable[[Rows, Rows], Floats]  # of places among the users drawn for, and items


class PairTrainer(TermTrainer):
    @abstractmethod
    def closeness(self, users: Rows, items: Rows) -> Floats:
        """For each pair, the more the closer; NaN where it is not known."""

    @abstractmethod
    def draw(self, users: Rows, count: int, rng: np.random.Generator) -> tuple[Rows, Expected]:
        """Items close to each user [users, a few; -1: none], and how often a pair is expected among them."""

    def evidence(self, data: Interactions, rng: np.random.Generator) -> float:
        """By how many standard errors users are closer to their own items than to other users' items."""
        users = rng.permutation(data.user_count)[:_TESTED].repeat(max(min(_TESTED // data.user_count, 8), 1))
        items = data.item_indices[data.starts[users] + rng.integers(data.lengths[users])]
        gains = np.nan_to_num(self.closeness(users, items) - self.closeness(users, rng.permutation(items)))
        by_user = np.bincount(np.unique(users, return_inverse=True)[1], gains).astype(np.float64)
        return float(by_user.mean() / max(standard_error(by_user), 1e-9))


class DistanceTrainer(PairTrainer):
    def __init__(self, data: Interactions, theirs: tuple[str, str], its: tuple[str, str]) -> None:
        self.spec = TermSpec(
            kind="distance", user_columns=theirs, item_columns=its, settings={"node": data.schema.place_node}
        )
        self.homes = points_of(data.users, theirs)
        self.places = points_of(data.items, its)

    @classmethod
    def propose(cls, data: Interactions, rng: np.random.Generator) -> list[Self]:
        theirs = place_columns(data.schema.user_columns)
        its = place_columns(data.schema.item_columns)
        return [
            term
            for term in ([cls(data, theirs, its)] if theirs and its else [])
            if term.evidence(data, rng) > _CLEAR
        ]

    def closeness(self, users: Rows, items: Rows) -> Floats:
        return -log_distance(np.einsum("ij,ij->i", self.homes[users], self.places[items]))

    def draw(self, users: Rows, count: int, rng: np.random.Generator) -> tuple[Rows, Expected]:
        """The nearest items, and an even sample of many more."""
        homes = self.homes[users]
        located = np.flatnonzero(~np.isnan(self.places[:, 0]))
        at_home = ~np.isnan(homes[:, 0])
        count = min(count, len(located))
        step = min(_WIDER, len(located) // count)
        ranks = np.r_[1 : count + 1, step : step * count + 1 : step]
        chords, nearest = KDTree(self.places[located]).query(homes[at_home], ranks.tolist(), workers=-1)
        drawn = np.full((len(at_home), 2 * count), -1)
        reach = np.zeros((len(at_home), 2))
        drawn[at_home] = located[nearest]
        reach[at_home] = np.asarray(chords)[:, [count - 1, -1]] + 1e-12

        def expected(own: Rows, items: Rows) -> Floats:
            apart = np.linalg.norm(homes[own] - self.places[items], axis=1)
            return np.asarray((apart[:, None] <= reach[own]) @ [1, 1 / step])

        return drawn, expected


class VisitedTrainer(TermTrainer):
    spec = TermSpec(kind="visited")

    @classmethod
    def propose(cls, data: Interactions, rng: np.random.Generator) -> list[Self]:
        return [cls()] if place_columns(data.schema.item_columns) and (data.lengths > 1).any() else []


class MatchTrainer(PairTrainer):
    def __init__(
        self, data: Interactions, theirs: pl.DataFrame, its: pl.DataFrame, names: tuple[str, str]
    ) -> None:
        self.spec = TermSpec(kind="match", user_columns=names[:1], item_columns=names[1:])
        shared = (
            theirs.select("key").unique().join(its, on="key", how="semi").sort("key").with_row_index("code")
        )
        self.keys: list[str] = shared["key"].to_list()
        self.users, self.items = (
            sparse.csr_array(
                (np.ones(len(cells)), cells.select("index", "code").to_numpy().T), (count, len(shared))
            )
            for cells, count in (
                (theirs.join(shared, on="key"), data.user_count),
                (its.join(shared, on="key"), data.item_count),
            )
        )

    @classmethod
    def propose(cls, data: Interactions, rng: np.random.Generator) -> list[Self]:
        sides = ((data.users, data.schema.user_columns), (data.items, data.schema.item_columns))
        theirs, its = (
            {c.name: _keys(table[c.name]) for c in columns if _can_match(c)} for table, columns in sides
        )
        terms = (cls(data, theirs[a], its[b], (a, b)) for a, b in product(theirs, its))
        tested = [(term.evidence(data, rng), term) for term in terms if len({*term.keys} - _FLAGS) > 1]
        clear = sorted((pair for pair in tested if pair[0] > _CLEAR), key=lambda pair: -pair[0])
        return [term for _, term in clear[:_MOST_MATCHES]]

    def closeness(self, users: Rows, items: Rows) -> Floats:
        return np.asarray(self.users[users].multiply(self.items[items]).sum(1))

    def draw(self, users: Rows, count: int, rng: np.random.Generator) -> tuple[Rows, Expected]:
        """One of the user's values at random, and then an item that has it."""
        holders = sparse.csr_array(self.items.T)
        held = self.users[users]
        theirs = np.diff(held.indptr)
        sizes = np.diff(holders.indptr)
        drawn = np.full((len(theirs), count), -1)
        offsets = rng.integers(theirs[theirs > 0, None], size=(np.count_nonzero(theirs), count))
        values = held.indices[held.indptr[:-1][theirs > 0, None] + offsets]
        drawn[theirs > 0] = holders.indices[holders.indptr[values] + rng.integers(sizes[values])]

        def expected(own: Rows, items: Rows) -> Floats:
            return np.asarray(held[own].multiply(self.items[items]) @ (count / sizes) / theirs[own].clip(1))

        return drawn, expected


def _can_match(column: Column) -> bool:
    return column.type in ("category", "list") and column.role == "feature"


def _keys(values: pl.Series) -> pl.DataFrame:
    """`index` and `key`, for each value of each row."""
    cells = pl.DataFrame({"value": values}).with_row_index()
    cells = (cells.explode("value") if isinstance(values.dtype, pl.List) else cells).drop_nulls()
    spellings = cells["value"].unique()
    keys = [category_key(text) for text in spellings]
    return cells.select("index", key=pl.col("value").replace_strict(spellings, keys, return_dtype=pl.String))
