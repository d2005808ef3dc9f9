"""Each item's neighbours: the items that share baskets with it."""

from typing import Self

import numpy as np
from scipy import sparse

from causpref.data.schema import TermSpec
from causpref.retrieval.resemblance import strongest
from causpref_training.data.interactions import Interactions
from causpref_training.terms.base import Draft, TermTrainer

_LEAST_BASKETS = 100  # of two items or more
_NEIGHBOURS = 100
_MOST_ITEMS = 50_000  # that have neighbours: those in the most baskets
_LARGEST = 500  # items; a larger basket is a stock order or a crawl
_SHRINKAGE, _PRIOR = 3.0, 0.5  # baskets, against pairs that met once or twice
_ITEMS_AT_ONCE = 500


class BasketTrainer(TermTrainer):
    spec = TermSpec(kind="basket")

    @classmethod
    def propose(cls, data: Interactions, rng: np.random.Generator) -> list[Self]:
        return [cls()] if _baskets(data.counted).shape[0] >= _LEAST_BASKETS else []

    def draft(self, data: Interactions) -> Draft:
        """A neighbour has a cosine, and the logarithm of its lift, which is near zero for a staple."""
        members = _baskets(data)
        worth = (np.diff(members.indptr) - 1.0) ** -0.5  # a pair says less in a large basket
        by_item = sparse.csr_array(members.T.multiply(worth))
        own = by_item.sum(1)
        met = by_item @ (np.diff(members.indptr) - 1.0)
        met_in_all = met.sum()
        head = np.sort(np.argsort(-own, kind="stable")[: min(_MOST_ITEMS, max(np.count_nonzero(own), 1))])
        counts = np.zeros(data.item_count)
        neighbours = []
        weights = []
        for items in np.array_split(head, len(head) // _ITEMS_AT_ONCE + 1):
            cosines = sparse.csr_array(by_item[items] @ members)
            item = items.repeat(np.diff(cosines.indptr))
            cosines.data *= (item != cosines.indices) / (
                np.sqrt(own[item] * own[cosines.indices]) + _SHRINKAGE
            )
            best = strongest(cosines, _NEIGHBOURS)
            counts[items] = np.diff(best.indptr)
            item = items.repeat(np.diff(best.indptr))
            others = best.indices
            both = best.data * (np.sqrt(own[item] * own[others]) + _SHRINKAGE)
            expected = met[item] * met[others] / max(met_in_all, 1)
            neighbours.append(others.copy())
            weights.append(np.column_stack([best.data, np.log((both + _PRIOR) / (expected + _PRIOR))]))
        return Draft(
            self.spec,
            {"counts": counts, "neighbours": np.concatenate(neighbours), "weights": np.vstack(weights)},
        )


def _baskets(data: Interactions) -> sparse.csr_array:
    """[baskets of two items or more, items]"""
    known = data.baskets >= 0
    cells = (np.ones(known.sum(), np.float32), (data.baskets[known], data.item_indices[known]))
    baskets = sparse.csr_array(cells, (data.baskets.max() + 1, data.item_count)).sign()
    sizes = np.diff(baskets.indptr)
    return baskets[(sizes > 1) & (sizes <= _LARGEST)]
