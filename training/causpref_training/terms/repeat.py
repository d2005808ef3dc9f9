"""Whether users come back for an item, and for which items they do."""

import math
from typing import Self

import numpy as np

from causpref.data.schema import Fallback, TermSpec
from causpref.scoring.terms.trend_events import DAY
from causpref_training.backtest.questions import seen_items_compete
from causpref_training.backtest.validation import MOST_REBOUGHT, Baseline
from causpref_training.data.interactions import Interactions
from causpref_training.terms.base import Draft, TermTrainer

_PRIOR_USERS = 5  # an item's own rate of return counts half with this many users
_ADVISED_FROM = 0.1  # the share of repeats from which a list without seen items is plainly the poorer


class RepeatTrainer(TermTrainer):
    def __init__(self, data: Interactions) -> None:
        newest = np.fmax.reduceat(data.timestamps, data.starts[:-1])[data.user_of_event]
        days = (newest - data.timestamps)[newest > data.timestamps] / DAY
        self.spec = TermSpec(kind="repeat", settings={"days": float(np.median(days)) if len(days) else 1.0})
        self._share = data.repeat_share

    @classmethod
    def propose(cls, data: Interactions, rng: np.random.Generator) -> list[Self]:
        return [cls(data)] if seen_items_compete(data) else []

    def draft(self, data: Interactions) -> Draft:
        """For each item, and last for a new one: the share of its users who came back, and its reach."""
        pair_of_event = data.user_of_event * data.item_count + data.item_indices
        pairs, times_chosen = np.unique(pair_of_event, return_counts=True)
        users = np.r_[data.item_user_counts, 0]
        returned = np.bincount(pairs[times_chosen > 1] % data.item_count, minlength=len(users))
        usual_rate = (returned.sum() + 1) / users.sum()
        return_rate = (returned + _PRIOR_USERS * usual_rate) / (users + _PRIOR_USERS)
        reach = (users + 1) / data.user_count
        return Draft(self.spec, {"items": np.column_stack([return_rate, reach])})

    def fallback(self, baseline: Baseline) -> Fallback | None:
        return Fallback(term=self.spec.name, signal="count") if baseline.name == MOST_REBOUGHT else None

    def notes(self) -> list[str]:
        if self._share < _ADVISED_FROM:
            return []
        return [
            f"{self._share:.0%} of events repeat an item that the user had chosen before. "
            "Send exclude_seen: false, or set exclude_seen = false, so that lists can offer those again."
        ]


class SeenTrainer(TermTrainer):
    """Repeats are too few here to fit curves to, so all that is learned is how rare they are."""

    IS_FITTED = False

    def __init__(self, data: Interactions) -> None:
        chances = len(data.item_indices) - data.user_count  # the events that follow another
        repeats = len(data.item_indices) - data.choices.nnz
        log_odds = math.log((repeats + 0.5) / (chances - repeats + 0.5))
        self.spec = TermSpec(kind="seen", settings={"log_odds": min(log_odds, 0.0)})

    @classmethod
    def propose(cls, data: Interactions, rng: np.random.Generator) -> list[Self]:
        return [] if seen_items_compete(data) or not (data.lengths > 1).any() else [cls(data)]
