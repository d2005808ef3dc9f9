"""How much less likely a showing is to be taken after earlier ones, and how soon that wears off."""

from typing import Self

import numpy as np
from scipy.special import expit, log_expit

from causpref.arrays import Floats, Mask, Rows
from causpref.data.schema import TermSpec
from causpref.scoring.terms.fatigue import USUAL_HALF_LIFE, USUAL_STRENGTH, FatigueTerm, tiredness
from causpref.scoring.terms.trend_events import DAY
from causpref_training.data.click_model import fit_click_model
from causpref_training.data.impressions import Impressions
from causpref_training.data.interactions import Interactions
from causpref_training.terms.base import Draft, TermTrainer

_LEAST_REPEATS = 300  # showings of an item that the viewer had passed over
_MOST_SHOWINGS = 300_000
_MOST_COUNT = 30  # a viewer who passes an item over more often than this is no person
_HALF_LIVES = USUAL_HALF_LIFE * 3.0 ** np.arange(-3, 3)
_CLEAR_GAIN = 2.0  # in log-likelihood, for a half-life other than the usual
_STRENGTH_VARIANCE = 0.3**2  # about the usual strength
_LEAST_STRENGTH = 0.15  # a request for fatigue must move the list, even where repeats do no harm
_LEVEL_VARIANCE = 0.5
_ROUNDS = 6


class FatigueTrainer(TermTrainer):
    IS_FITTED = False

    def __init__(self) -> None:
        self.spec = TermSpec(kind=FatigueTerm.KIND)

    @classmethod
    def propose(cls, data: Interactions, rng: np.random.Generator) -> list[Self]:
        shown = data.impressions
        if not shown.taken.any():
            return []
        counts, _ = _earlier_passes(shown)
        return [cls()] if np.count_nonzero(counts) >= _LEAST_REPEATS else []

    def draft(self, data: Interactions) -> Draft:
        shown = data.impressions
        shown = shown.at(shown.viewers % (shown.size // _MOST_SHOWINGS + 1) == 0)
        counts, days = _earlier_passes(shown)
        kept = counts <= _MOST_COUNT
        shown = shown.at(kept)
        offsets = fit_click_model(data).log_odds(shown)
        levels = _levels_so_far(shown, offsets)
        fits = []
        for half_life in _HALF_LIVES.tolist():
            amounts = tiredness(counts[kept], days[kept], half_life)
            likelihood, strength = _fit_strength(shown.taken, offsets, levels, amounts)
            fits.append((likelihood + _CLEAR_GAIN * (half_life == USUAL_HALF_LIFE), strength, half_life))
        _, strength, half_life = max(fits)
        settings = {"strength": max(strength, _LEAST_STRENGTH), "half_life": half_life}
        return Draft(self.spec.model_copy(update={"settings": settings}), {})


def _earlier_passes(shown: Impressions) -> tuple[Rows, Floats]:
    """[showings]: the viewer's passes of the item since taking it, and the days since the last one."""
    order = np.lexsort((shown.items, shown.viewers))  # stable, so still by time
    viewers = shown.viewers[order]
    items = shown.items[order]
    continues = (viewers[1:] == viewers[:-1]) & (items[1:] == items[:-1]) & ~shown.taken[order][:-1]
    indices = np.arange(shown.size)
    counts = np.empty(shown.size, np.int64)
    days = np.empty(shown.size)
    counts[order] = indices - np.maximum.accumulate(indices * ~np.r_[False, continues])
    days[order] = np.diff(shown.timestamps[order], prepend=np.nan) / DAY
    return counts, days


def _levels_so_far(shown: Impressions, offsets: Floats) -> Floats:
    """[showings]: how much more than usual the viewer had taken until then, in log-odds.

    Those who take little are shown more repeats, which must not be read as fatigue.
    """
    chances = expit(offsets)
    firsts = shown.viewers.searchsorted(shown.viewers)

    def before(values: Floats) -> Floats:
        totals: Floats = values.cumsum() - values
        return totals - totals[firsts]

    return before(shown.taken - chances) / (before(chances * (1 - chances)) + 1 / _LEVEL_VARIANCE)


def _fit_strength(taken: Mask, offsets: Floats, levels: Floats, amounts: Floats) -> tuple[float, float]:
    """The log-posterior and the strength, by a logistic regression."""
    design = np.column_stack([np.ones(len(amounts)), levels, -amounts])
    usual = np.array([0, 1, USUAL_STRENGTH])
    prior = np.diag([1, 1, 1 / _STRENGTH_VARIANCE])
    slopes = np.zeros(3)
    for _ in range(_ROUNDS):
        chances = expit(offsets + design @ slopes)
        curvature = design.T @ (design * (chances * (1 - chances))[:, None]) + prior
        slopes += np.linalg.solve(curvature, (taken - chances) @ design - prior @ (slopes - usual)).clip(
            -1, 1
        )
    log_odds = offsets + design @ slopes
    penalty = (slopes - usual) @ prior @ (slopes - usual) / 2
    return float(log_expit(np.where(taken, log_odds, -log_odds)).sum() - penalty), float(slopes[-1])
