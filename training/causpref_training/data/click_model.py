"""How likely a showing is to be taken, from who saw it, which item it was and where it stood.

The log-odds are a sum: the viewer's level, the slot's effect and the item's. Levels are shrunk toward their
mean, and items toward a regression on their features, each by a variance that is estimated too.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from causpref.arrays import Floats, Rows
from causpref.data.slots import USUAL_SLOT_EFFECTS, slot_bands
from causpref_training.data.impressions import Impressions
from causpref_training.data.interactions import Interactions

_ROUNDS = 12
_SLOT_VARIANCE = 0.5**2  # about the usual effects. It decides only where items never change their slots
_FEATURE_VARIANCE = 0.3**2  # of the weight of an encoded column
_LEAST_VARIANCE = 0.05**2
_MOST_VARIANCE = 3.0**2
_LONGEST_STEP = 1.5  # of Newton's method, in log-odds


class ClickModel(NamedTuple):
    slots: Floats  # [bands]: log-odds, including the overall level
    items: Floats  # [items]: log-odds
    estimates: Floats  # [items]: the same from each item's showings alone
    precisions: Floats  # [items]: of those estimates; 0 for an item that was never shown
    variance: float  # of the items' log-odds, about what their features predict

    def log_odds(self, shown: Impressions) -> Floats:
        """[showings]: for a usual viewer."""
        log_odds: Floats = self.slots[slot_bands(shown.slots)] + self.items[shown.items]
        return log_odds


def fit_click_model(
    data: Interactions, lifts: Floats | float = 0.0, summed: Callable[[Floats], Floats] = np.asarray
) -> ClickModel:
    """`lifts` are known parts of the log-odds of `data.daily_showings`.

    `summed` adds other processes' sums to this one's, where each has its own viewers.
    """
    shown = data.daily_showings.showings
    size = data.item_count
    bands = slot_bands(shown.slots)
    band_count = len(USUAL_SLOT_EFFECTS)
    _, viewers = np.unique(shown.viewers, return_inverse=True)
    taken, total = summed(np.array([shown.taken.sum(), shown.size], float))
    slots = USUAL_SLOT_EFFECTS + np.log((taken + 1) / (total - taken + 1))
    levels = np.zeros(viewers.max(initial=-1) + 1)
    items: Floats = np.zeros(size)
    from_features = estimates = precisions = items
    level_variance = item_variance = 0.5
    # The slots' prior leaves their common level free.
    slot_precision = (np.eye(band_count) - 1 / band_count) / _SLOT_VARIANCE + 1e-3 * np.eye(band_count)

    def totals(groups: Rows, values: Floats, count: int) -> Floats:
        return summed(np.bincount(groups, values, count).astype(np.float64))

    def misses_and_weights() -> tuple[Floats, Floats]:
        chances = expit(levels[viewers] + slots[bands] + items[shown.items] + lifts)
        return shown.taken - chances, chances * (1 - chances) + 1e-9

    for _ in range(_ROUNDS):
        misses, weights = misses_and_weights()
        level_precisions = np.bincount(viewers, weights) + 1 / level_variance
        levels += _limited((np.bincount(viewers, misses) - levels / level_variance) / level_precisions)
        determined = 1 - 1 / (level_precisions * level_variance)
        level_variance = _variance(*summed(np.array([levels @ levels, determined.sum()])))

        # Slots and items take one step together, since a site tends to keep an item in one slot.
        misses, weights = misses_and_weights()
        cells = totals(shown.items * band_count + bands, weights, size * band_count).reshape(size, band_count)
        item_misses = totals(shown.items, misses, size)
        item_slopes = item_misses - (items - from_features) / item_variance
        item_precisions = cells.sum(1) + 1 / item_variance
        slot_slopes = totals(bands, misses, band_count)
        slot_slopes = slot_slopes - slot_precision @ (slots - USUAL_SLOT_EFFECTS)
        coupling = cells / item_precisions[:, None]
        curvature = np.diag(cells.sum(0)) + slot_precision - cells.T @ coupling
        slot_steps = _limited(np.linalg.solve(curvature, slot_slopes - item_slopes @ coupling))

        # What a viewer's level absorbs of a showing says nothing about the item.
        informative = weights * (1 - weights / level_precisions[viewers]).clip(0.05)
        precisions = totals(shown.items, informative, size)
        estimates = items + (item_misses - cells @ slot_steps) / precisions.clip(1e-9)
        slots = slots + slot_steps
        items = items + _limited(item_slopes / item_precisions - coupling @ slot_steps)

        regressed = _regressed(data.named, estimates, precisions / (1 + precisions * item_variance))
        determined = precisions / (precisions + 1 / item_variance)
        items = items + (regressed - from_features) * (1 - determined)
        from_features = regressed
        item_variance = _variance(((items - from_features) ** 2).sum(), determined.sum())
    return ClickModel(slots, items, estimates, precisions, item_variance)


def slot_offsets(data: Interactions) -> Floats:
    """[impressions]: what each one's slot adds to the log-odds of its being taken."""
    if not data.impressions.slots.any():
        return np.zeros(data.impressions.size)
    offsets: Floats = fit_click_model(data).slots[slot_bands(data.impressions.slots)]
    return offsets - float(offsets.mean())


def _limited(steps: Floats) -> Floats:
    return steps.clip(-_LONGEST_STEP, _LONGEST_STEP)


def _variance(squares: float, determined: float) -> float:
    """MacKay's update, from the effects' sum of squares and how many of them the data determine."""
    return float(np.clip((squares + 0.5) / (determined + 1), _LEAST_VARIANCE, _MOST_VARIANCE))


def _regressed(features: Floats, estimates: Floats, weights: Floats) -> Floats:
    """[items]: a weighted ridge regression's predictions, which average zero."""
    (rows,) = weights.nonzero()
    if not len(rows):
        return np.zeros(len(weights))
    weights = weights[rows]
    mean = weights @ features[rows] / weights.sum()
    centred = features[rows] - mean
    spread = centred.T @ (centred * weights[:, None]) + np.eye(len(mean)) / _FEATURE_VARIANCE
    slopes = np.linalg.solve(spread, (weights * estimates[rows]) @ centred)
    predictions: Floats = features @ slopes.astype(features.dtype) - mean @ slopes
    return predictions
