"""Whether users come back for an item, and for which items they do."""

from typing import Self

import numpy as np

from causpref.data.schema import TermSpec
from causpref.scoring.terms.trend_events import DAY
from causpref_training.data.interactions import Interactions
from causpref_training.terms.base import Draft, TermTrainer

_LEAST_SHARE = 0.01  # of events, for repeats to be worth a term
_PRIOR_USERS = 5  # an item's own rate of return counts half with this many users


class RepeatTrainer(TermTrainer):
    def __init__(self, data: Interactions) -> None:
        newest = np.fmax.reduceat(data.timestamps, data.starts[:-1])[data.user_of_event]
        days = (newest - data.timestamps)[newest > data.timestamps] / DAY
        self.spec = TermSpec(kind="repeat", settings={"days": float(np.median(days)) if len(days) else 1.0})

    @classmethod
    def propose(cls, data: Interactions, rng: np.random.Generator) -> list[Self]:
        return [cls(data)] if data.repeat_share >= _LEAST_SHARE else []

    def draft(self, data: Interactions) -> Draft:
        pairs, counts = np.unique(
            data.user_of_event * data.item_count + data.item_indices, return_counts=True
        )
        users = np.r_[data.item_user_counts, 0]
        returned = np.bincount(pairs[counts > 1] % data.item_count, minlength=len(users))
        loyalty = (returned + _PRIOR_USERS * (returned.sum() + 1) / users.sum()) / (users + _PRIOR_USERS)
        return Draft(self.spec, {"items": np.column_stack([loyalty, (users + 1) / data.user_count])})
