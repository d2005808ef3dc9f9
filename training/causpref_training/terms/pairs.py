"""Terms that compare a user's column with an item's: by distance, or by whether they share a value."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from causpref.arrays import Floats, Rows
from causpref_training.backtest.comparison import clearly_positive
from causpref_training.data.interactions import Interactions
from causpref_training.terms.base import TermTrainer

_MOST_TESTED = 20_000  # events
# A pair changes what NeuMF learns from, and one that validation drops costs a second training. So it is
# proposed only if it would stand out among this many pairs tried.
_TESTS = 1000

# From indices into the users that were drawn for, and items: how often each pair is expected among the draws.
Expected = Callable[[Rows, Rows], Floats]


class PairTrainer(TermTrainer):
    """NeuMF's edges are tested against the choices that such terms alone would give: see `exposure.py`."""

    CHANGES_NEUMF = True

    @abstractmethod
    def closeness(self, users: Rows, items: Rows) -> Floats:
        """For each pair of a user and an item, the more the closer; NaN where it is not known."""

    @abstractmethod
    def draw(self, users: Rows, count: int, rng: np.random.Generator) -> tuple[Rows, Expected]:
        """Items close to each user [users, a few; -1: none], and how often a pair is expected among them."""

    def advantage(self, data: Interactions, rng: np.random.Generator) -> float:
        """How much closer users are to their own items than to other users', as an effect size.

        It is 0 unless they clearly are closer.
        """
        events_a_user = max(min(_MOST_TESTED // data.user_count, 8), 1)
        users = rng.permutation(data.user_count)[:_MOST_TESTED].repeat(events_a_user)
        items = data.item_indices[data.starts[users] + rng.integers(data.lengths[users])]
        gains = np.nan_to_num(self.closeness(users, items) - self.closeness(users, rng.permutation(items)))
        if not clearly_positive(gains, users, tests=_TESTS):
            return 0.0
        return float(gains.mean() / max(gains.std(), 1e-9))
