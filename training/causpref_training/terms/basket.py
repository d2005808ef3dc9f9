"""Each item's neighbours: the items that share baskets with it."""

from typing import Self

import numpy as np
from scipy import sparse

from causpref.arrays import pack_sparse, prefixed
from causpref.data.schema import TermSpec
from causpref.retrieval.resemblance import strongest
from causpref_training.cosines import entries_at, in_blocks, shrunk_cosines, stacked
from causpref_training.data.interactions import Interactions
from causpref_training.terms.base import Draft, TermTrainer

_LEAST_BASKETS = 100  # of two items or more
_NEIGHBOURS = 100
_LARGEST = 500  # items; a larger basket is a stock order or a crawl
_SHRINKAGE = 3.0  # baskets, against pairs that met once or twice
_PRIOR = 0.5  # likewise for the lift


class BasketTrainer(TermTrainer):
    spec = TermSpec(kind="basket")

    @classmethod
    def propose(cls, data: Interactions, rng: np.random.Generator) -> list[Self]:
        return [cls()] if _baskets(data.counted).shape[0] >= _LEAST_BASKETS else []

    def draft(self, data: Interactions) -> Draft:
        """A neighbour has a cosine, and the logarithm of its lift, which is near zero for a staple."""
        members = _baskets(data)
        companions = np.diff(members.indptr) - 1.0  # of each item of a basket
        by_item = sparse.csr_array(members.T.multiply(companions**-0.5))  # a pair says less in a large basket
        sizes = by_item.sum(1).astype(np.float64)
        meetings = by_item @ companions
        blocks = in_blocks(sizes)
        lists = []
        lifts = []
        for rows in blocks:
            met = sparse.csr_array(by_item[rows] @ members)
            best = strongest(shrunk_cosines(met, rows, sizes, _SHRINKAGE), _NEIGHBOURS)
            items = rows.repeat(np.diff(best.indptr))
            expected = meetings[items] * meetings[best.indices] / max(meetings.sum(), 1)
            lists.append(best)
            lifts.append(np.log((entries_at(met, best) + _PRIOR) / (expected + _PRIOR)))
        stored = pack_sparse(stacked(lists, blocks))
        arrays = prefixed("cosines", stored) | prefixed("lifts", stored | {"data": np.concatenate(lifts)})
        return Draft(self.spec, arrays)


def _baskets(data: Interactions) -> sparse.csr_array:
    """[baskets of two items or more, items]"""
    known = data.baskets >= 0
    cells = (np.ones(known.sum(), np.float32), (data.baskets[known], data.item_indices[known]))
    baskets = sparse.csr_array(cells, (data.baskets.max() + 1, data.item_count)).sign()
    sizes = np.diff(baskets.indptr)
    return baskets[(sizes > 1) & (sizes <= _LARGEST)]
