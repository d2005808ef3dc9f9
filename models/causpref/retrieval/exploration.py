"""Exploration: a random draw among the items that little is known of, the more promising the likelier."""

from typing import NamedTuple

import numpy as np

from causpref.arrays import DECIMALS, Floats, Mask, Rows
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.eligibility import Eligibility
from causpref.retrieval.ranker import Scores

FAIR_CHANCE = 200  # users beyond the catalogue's lower quartile, at which an item is explored no more
_OPTIMISM = 2.0  # standard deviations of its click rate, which an item gains in a draw
_SAMPLE = 256  # items scored for a draw: so many of the fresh ones, and so many of the rest


class Uncertainty(NamedTuple):
    """What showings tell of each item's click rate. The arrays are by row."""

    deviations: Floats  # standard ones, of the log-odds
    is_settled: Mask  # whether the item has been shown enough
    covers_training: bool  # whether the training log had impressions too


class ExplorationPool:
    """The items that have not been shown enough.

    Where training had no impressions to tell that by, they are the new items and the quarter of the others
    that had fewest users. Either way an item leaves once enough users have chosen it.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        confidence_when_new: float,
        live_counts: Floats | None,
        uncertainty: Uncertainty | None,
    ) -> None:
        def users(confidence: Floats) -> Floats:
            """Confidence is m² / (m² + h²), where m is an item's number of users plus one."""
            odds = confidence / (1 - confidence).clip(1e-7)
            counts: Floats = np.sqrt(odds * (1 / confidence_when_new - 1)).round() - 1
            return counts

        quartile = catalogue.trained.low_confidence
        is_open = catalogue.confidence(slice(0, catalogue.size)) <= quartile
        if uncertainty is not None:
            is_open = (is_open | uncertainty.covers_training) & ~uncertainty.is_settled
        rows = np.flatnonzero(is_open)
        live = np.zeros(len(rows)) if live_counts is None else live_counts[rows]
        untried = users(catalogue.confidence(rows)) + live < users(np.array([quartile])) + FAIR_CHANCE
        self._rows = rows[untried]
        self._bonuses: Floats = np.zeros(len(self._rows))
        if uncertainty is not None:
            self._bonuses = _OPTIMISM * uncertainty.deviations[self._rows]
        # Sampled apart, so that a large catalogue's long tail cannot crowd out what is new or being chosen.
        self._fresh = ((catalogue.serials(rows) >= catalogue.split) | (live > 0))[untried]

    def draw(
        self, scores: Scores, eligible: Eligibility, slots: int, rng: np.random.Generator
    ) -> tuple[Rows, Floats]:
        """One user's items and scores, in an order drawn in proportion to exp(score + bonus).

        A score includes the trend and the live click rate, so an item that is taken is drawn more often.
        """
        allowed = eligible.passes(self._rows)
        size = max(_SAMPLE, 2 * slots)
        groups = (np.flatnonzero(allowed & self._fresh), np.flatnonzero(allowed & ~self._fresh))
        sample = np.concatenate([g if len(g) <= size else rng.choice(g, size, replace=False) for g in groups])
        sample = sample[eligible.admitted(self._rows[sample][None])[0] >= 0]
        rows = self._rows[sample]
        if not len(rows):
            return rows, np.zeros(0)
        (values,) = scores.values(rows[None]).round(DECIMALS)
        order = np.argsort(-values - self._bonuses[sample] - rng.gumbel(size=len(rows)))
        return rows[order], values[order]
