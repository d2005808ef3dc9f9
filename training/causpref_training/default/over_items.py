"""The sign-flip test with items as the samples.

However many users there are, a catalogue of a hundred items is a sample of a hundred, in which any column
goes a little with what a group of users likes. So an effect must also repeat from item to item.
"""

import numpy as np
import torch
from torch import Tensor

from causpref.arrays import Floats
from causpref.data.encoding import spans
from causpref_training.default.sign_flip import Conditioned, EdgeTest, fold_resamples
from causpref_training.default.weighting import WeightedInteractions
from causpref_training.engine.algebra import on

ITEM_LEVEL = 0.01  # the chance that an item feature without an effect passes
_MOST_ITEMS = 20_000


class ItemTest:
    """`named` [items, columns] are the named item features, `widths` wide."""

    def __init__(
        self, weighted: WeightedInteractions, named: Floats, widths: list[int], rng: np.random.Generator
    ) -> None:
        chosen = np.flatnonzero(weighted.popularity)
        self.rows = rng.permutation(
            chosen[np.argsort(-weighted.popularity[chosen], kind="stable")[:_MOST_ITEMS]]
        )
        self._popularity = on(weighted.device, weighted.popularity[self.rows, None])
        # More users make an item a better sample, but never more than one.
        self._root = (self._popularity / (self._popularity + self._popularity.mean())).sqrt()
        self._features = [on(weighted.device, named[self.rows, span]) * self._root for span in spans(widths)]
        self.resamples = fold_resamples(len(self.rows), rng)

    def of_audiences(self, audiences: list[Tensor]) -> list[list[EdgeTest]]:
        """[item features][audiences]: does the feature, given the others, tell who chooses an item?

        An audience [rows, columns] is a block of user columns, summed over the choices of each item.
        """
        means = torch.hstack(audiences) / self._popularity * self._root
        targets = spans([audience.shape[1] for audience in audiences])
        every = set(range(len(self._features)))
        return [self._test(feature, every - {feature}, means, targets) for feature in sorted(every)]

    def of_feature(self, parent: int, child: int, given: set[int]) -> EdgeTest:
        """Does one item feature tell of another, given some more?"""
        return self._test(parent, given, self._features[child], [slice(None)])[0]

    def _test(self, feature: int, given: set[int], responses: Tensor, targets: list[slice]) -> list[EdgeTest]:
        fixed = torch.hstack([self._root, *(self._features[other] for other in sorted(given))])
        return Conditioned(fixed, responses, targets).test(self._features[feature])
