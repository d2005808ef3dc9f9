"""Matches: a user's column and an item's that share values, such as a language."""

from itertools import product
from typing import Self

import numpy as np
import polars as pl
from scipy import sparse

from causpref.arrays import Floats, Rows
from causpref.data.cleaning import category_key
from causpref.data.columns import Column
from causpref.data.schema import TermSpec
from causpref_training.data.interactions import Interactions
from causpref_training.terms.pairs import Expected, PairTrainer

_FLAGS = {"yes", "no", "y", "n", "0", "1"}  # two flags share these by their type, not by their meaning
_MOST_MATCHES = 8


class MatchTrainer(PairTrainer):
    def __init__(
        self, data: Interactions, names: tuple[str, str], user_cells: pl.DataFrame, item_cells: pl.DataFrame
    ) -> None:
        """`names` are those of the user column and the item column, and the cells come from `_cells`."""
        self.spec = TermSpec(kind="match", user_columns=names[:1], item_columns=names[1:])
        shared = user_cells.select("key").unique().join(item_cells, on="key", how="semi")
        shared = shared.sort("key").with_row_index("code")
        self._shared_keys = set(shared["key"])
        self._user_values = _matrix(user_cells, shared, data.user_count)
        self._item_values = _matrix(item_cells, shared, data.item_count)

    @classmethod
    def propose(cls, data: Interactions, rng: np.random.Generator) -> list[Self]:
        of_users = {c.name: _cells(data.users[c.name]) for c in data.schema.user_columns if _can_match(c)}
        of_items = {c.name: _cells(data.items[c.name]) for c in data.schema.item_columns if _can_match(c)}
        advantages = {}
        for user_column, item_column in product(of_users, of_items):
            trainer = cls(data, (user_column, item_column), of_users[user_column], of_items[item_column])
            if len(trainer._shared_keys - _FLAGS) > 1 and (advantage := trainer.advantage(data, rng)):
                advantages[trainer] = advantage
        return sorted(advantages, key=advantages.__getitem__, reverse=True)[:_MOST_MATCHES]

    def closeness(self, users: Rows, items: Rows) -> Floats:
        return np.asarray(self._user_values[users].multiply(self._item_values[items]).sum(1))

    def draw(self, users: Rows, count: int, rng: np.random.Generator) -> tuple[Rows, Expected]:
        """One of the user's values at random, and then an item that has it."""
        holders = sparse.csr_array(self._item_values.T)
        items_a_value = np.diff(holders.indptr)
        held = self._user_values[users]
        values_a_user = np.diff(held.indptr)
        has_any = values_a_user > 0
        offsets = rng.integers(values_a_user[has_any, None], size=(np.count_nonzero(has_any), count))
        values = held.indices[held.indptr[:-1][has_any, None] + offsets]
        drawn = np.full((len(users), count), -1)
        drawn[has_any] = holders.indices[holders.indptr[values] + rng.integers(items_a_value[values])]

        def expected(indices: Rows, items: Rows) -> Floats:
            in_common = held[indices].multiply(self._item_values[items])
            return np.asarray(in_common @ (count / items_a_value) / values_a_user[indices].clip(1))

        return drawn, expected


def _can_match(column: Column) -> bool:
    return column.type in ("category", "list") and column.role == "feature"


def _cells(values: pl.Series) -> pl.DataFrame:
    """`index` and `key`, for each value of each row."""
    cells = pl.DataFrame({"value": values}).with_row_index()
    cells = (cells.explode("value") if isinstance(values.dtype, pl.List) else cells).drop_nulls()
    spellings = cells["value"].unique()
    keys = [category_key(text) for text in spellings]
    return cells.select("index", key=pl.col("value").replace_strict(spellings, keys, return_dtype=pl.String))


def _matrix(cells: pl.DataFrame, shared: pl.DataFrame, height: int) -> sparse.csr_array:
    """[rows, shared values]"""
    rows, codes = cells.join(shared, on="key").select("index", "code").to_numpy().T
    return sparse.csr_array((np.ones(len(rows)), (rows, codes)), (height, len(shared)))
