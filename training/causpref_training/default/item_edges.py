"""Edges among item features: what, in the items that users choose, goes with what.

Data alone hardly tells their direction. They point away from the features that users choose by.
"""

import math
from dataclasses import dataclass

import numpy as np

from causpref.arrays import Floats, Mask
from causpref.data.encoding import spans
from causpref_training.default.over_items import ITEM_LEVEL, ItemTest
from causpref_training.default.weighting import WeightedInteractions, ridge

_LEAST_SHARE = 0.05  # of a feature's variance, beyond chance, that a parent must explain
_RESAMPLES = 10
_MOST_ITEMS = 20_000


@dataclass(frozen=True)
class ItemEdges:
    weights: Floats  # [named, named]: each feature's regression on its parents
    strength: Floats  # [features, features]: the root of the share explained; 0 where there is no edge
    support: Floats


def item_edges(
    weighted: WeightedInteractions,
    named: Floats,
    widths: list[int],
    order: list[int],
    item_test: ItemTest,
    rng: np.random.Generator,
) -> ItemEdges:
    """`named` is centred; only a feature earlier in `order` can be a parent."""
    columns = [np.arange(span.start, span.stop) for span in spans(widths)]
    covariance = weighted.covariance(named)
    items = 1 / float((weighted.popularity**2).sum())
    refuted = np.zeros((len(widths),) * 2, bool)
    while True:  # a refuted parent may have kept another out
        shares = _parents(covariance, columns, order, items, refuted)
        tests = {
            (parent, child): item_test.of_feature(
                parent, child, set(np.flatnonzero(shares[:, child]).tolist()) - {parent}
            )
            for parent, child in np.argwhere(shares).tolist()
        }
        failed = [edge for edge, test in tests.items() if test.p_value >= ITEM_LEVEL]
        if not failed:
            break
        refuted[tuple(np.transpose(failed))] = True
    weights = np.zeros_like(covariance)
    support = np.zeros_like(shares)
    for child, of_child in enumerate(columns):
        if parents := [columns[parent] for parent in np.flatnonzero(shares[:, child])]:
            given = np.concatenate(parents)
            weights[np.ix_(given, of_child)] = ridge(
                covariance[np.ix_(given, given)], covariance[np.ix_(given, of_child)], 1e-3
            )
    chosen = rng.permutation(np.flatnonzero(weighted.popularity))[:_MOST_ITEMS]
    for _ in range(_RESAMPLES if shares.any() else 0):
        resampled = weighted.weights * rng.standard_exponential(len(weighted.weights))
        popularity = (resampled @ weighted.shares)[chosen]
        popularity /= popularity.sum()
        centred = named[chosen] - popularity @ named[chosen]
        support += _parents(weighted.gram(centred, popularity), columns, order, items, refuted) > 0
    for edge, test in tests.items():
        support[edge] *= (test.p_values(item_test.resamples) < ITEM_LEVEL).mean()
    return ItemEdges(weights, np.sqrt(shares), support / _RESAMPLES)


def _parents(
    covariance: Floats, columns: list[np.ndarray], order: list[int], items: float, refuted: Mask
) -> Floats:
    """[features, features]: the share of each child's variance that each parent alone adds."""
    shares = np.zeros((len(columns), len(columns)))

    def explained(child: int, parents: set[int]) -> float:
        if not parents:
            return 0.0
        of_child = columns[child]
        given = np.concatenate([columns[parent] for parent in sorted(parents)])
        cross = covariance[np.ix_(given, of_child)]
        share = (cross * ridge(covariance[np.ix_(given, given)], cross, 1e-3)).sum() / max(
            covariance[of_child, of_child].sum(), 1e-12
        )
        by_chance = (len(given) + 3 * math.sqrt(2 * len(given))) / items
        return float(share - (1 - share) * by_chance)

    for turn, child in enumerate(order):
        parents: set[int] = set()
        while others := [
            other for other in order[:turn] if other not in parents and not refuted[other, child]
        ]:
            best = max(others, key=lambda other: explained(child, parents | {other}))
            if explained(child, parents | {best}) - explained(child, parents) < _LEAST_SHARE:
                break
            parents.add(best)
        for parent in sorted(parents):
            gain = explained(child, parents) - explained(child, parents - {parent})
            if gain < _LEAST_SHARE:
                parents.remove(parent)
            else:
                shares[parent, child] = gain
    return shares
