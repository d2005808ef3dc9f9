"""Which trained items the items of one segment are most like."""

from functools import cached_property

import numpy as np
from scipy import sparse

from causpref.arrays import Floats, Rows
from causpref.retrieval.segment import Segment
from causpref.scoring.terms.links import Links

_CROWD = 200  # links from a trained item, on average


class Resemblances:
    """`lists` is [the segment's items, trained items], and `links` is the same the other way round.

    An item's own list is short. But the links grow with the segment, so once it `is_crowded` a search reads
    only the heaviest of them, and takes its candidates' exact values from their own lists.
    """

    def __init__(
        self, segment: Segment, lists: sparse.csr_array, novelty: Floats, digests: list[int]
    ) -> None:
        self.segment = segment
        self.lists = lists
        self.place_of_digest = dict(zip(digests, range(len(digests)), strict=True))
        self.novelty = (novelty * (np.diff(lists.indptr) > 0)).astype(np.float32)
        self.is_crowded = lists.nnz > _CROWD * lists.shape[1]
        self.inverse = sparse.csr_array(lists.T)
        self.links = Links.of(self.inverse, segment.start)

    @cached_property
    def ordered_links(self) -> Links:
        return self.links.heaviest_first()

    @cached_property
    def own_lists(self) -> Links:
        return Links.of(self.lists)

    def pairs(self, rows: Rows, trained_rows: Rows) -> tuple[Rows, Rows, Floats]:
        """Of the items that are alike: the place in `rows`, that in `trained_rows`, and the likeness."""
        (inside,) = ((self.segment.start <= rows) & (rows < self.segment.stop)).nonzero()
        items, others, likeness = self.own_lists.between(rows[inside] - self.segment.start, trained_rows)
        return inside[items], others, likeness
