"""Exploration: a random draw among the items with little evidence, the more promising the likelier."""

import numpy as np

from causpref.arrays import DECIMALS, Floats, Rows
from causpref.retrieval.catalogue import Catalogue
from causpref.retrieval.eligibility import Eligibility
from causpref.retrieval.ranker import Scores

FAIR_CHANCE = 200  # users beyond the catalogue's lower quartile, at which an item is explored no more
_SAMPLE = 256  # items scored for a draw: so many of the fresh ones, and so many of the rest


class ExplorationPool:
    """The quarter of the items that had fewest users in training and any new ones, until they gain enough."""

    def __init__(self, catalogue: Catalogue, confidence_when_new: float, live_counts: Floats | None) -> None:
        def users(confidence: Floats) -> Floats:
            """Confidence is m² / (m² + h²), where m is an item's number of users plus one."""
            odds = confidence / (1 - confidence).clip(1e-7)
            counts: Floats = np.sqrt(odds * (1 / confidence_when_new - 1)).round() - 1
            return counts

        bar = catalogue.trained.low_confidence
        rows = np.flatnonzero(catalogue.confidence(slice(0, catalogue.size)) <= bar)
        live = np.zeros(len(rows)) if live_counts is None else live_counts[rows]
        evidence = users(catalogue.confidence(rows)) + live
        untried = evidence < users(np.array([bar])) + FAIR_CHANCE
        self._rows = rows[untried]
        # Sampled apart, so that a large catalogue's long tail cannot crowd out what is new or being chosen.
        self._fresh = ((catalogue.trained_rows(rows) < 0) | (live > 0))[untried]

    def draw(
        self, scores: Scores, eligible: Eligibility, places: int, rng: np.random.Generator
    ) -> tuple[Rows, Floats]:
        """One user's items and scores, in an order drawn in proportion to exp(score).

        A score is a log-probability and includes the trend, so an item that is chosen is drawn more often.
        """
        allowed = eligible.passes(self._rows)
        size = max(_SAMPLE, 2 * places)
        groups = (np.flatnonzero(allowed & self._fresh), np.flatnonzero(allowed & ~self._fresh))
        sample = np.concatenate([g if len(g) <= size else rng.choice(g, size, replace=False) for g in groups])
        sample = sample[eligible.admitted(self._rows[sample][None])[0] >= 0]
        rows = self._rows[sample]
        if not len(rows):
            return rows, np.zeros(0)
        (values,) = scores.values(rows[None]).round(DECIMALS)
        order = np.argsort(-values - rng.gumbel(size=len(rows)))
        return rows[order], values[order]
