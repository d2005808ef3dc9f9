"""Which item columns, and whether the items' words, carry over from one of a user's items to the next."""

from typing import Self

import numpy as np
from scipy import sparse

from causpref.arrays import Floats, Rows
from causpref.data.schema import TermSpec
from causpref.scoring.terms.item_values import rarities, unit_rows, value_matrix
from causpref_training.backtest.comparison import clearly_positive
from causpref_training.data.interactions import Interactions
from causpref_training.terms.base import TermTrainer

_MOST_TESTED = 20_000  # steps from one item to the next
_MOST_TERMS = 3  # each costs a request a pass over the items' values


class AffinityTrainer(TermTrainer):
    def __init__(self, column: str | None) -> None:
        """With no column, it is for the words."""
        self.spec = TermSpec(kind="affinity", item_columns=() if column is None else (column,))

    @classmethod
    def propose(cls, data: Interactions, rng: np.random.Generator) -> list[Self]:
        """Those in which an item is clearly more like the one before it than like another user's."""
        is_step = (np.diff(data.user_of_event) == 0) & (np.diff(data.item_indices) != 0)
        steps = rng.permutation(np.flatnonzero(is_step))[:_MOST_TESTED]
        before = data.item_indices[steps]
        after = data.item_indices[steps + 1]
        by_chance = rng.permutation(after)
        matrices: dict[str | None, sparse.csr_array] = {
            column.name: value_matrix(data.items[column.name])[0]
            for column in data.schema.item_columns
            if column.type in ("category", "list") and column.role == "feature"
        }
        if data.schema.vocabulary is not None:
            matrices[None] = unit_rows(data.schema.vocabulary.weigh(data.items))
        advantages = {}
        for column, matrix in matrices.items():
            gains = _likeness(matrix, before, after) - _likeness(matrix, before, by_chance)
            gains = gains[before != by_chance]
            if clearly_positive(gains, data.user_of_event[steps][before != by_chance], tests=len(matrices)):
                advantages[column] = gains.mean() / max(gains.std(), 1e-9)
        return [cls(column) for column in sorted(advantages, key=advantages.__getitem__)[::-1][:_MOST_TERMS]]


def _likeness(matrix: sparse.csr_array, first: Rows, second: Rows) -> Floats:
    return np.asarray(matrix[first].multiply(matrix[second]) @ rarities(matrix)[:-1])
