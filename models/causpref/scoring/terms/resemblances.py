"""Which trained items the items of one segment are most like."""

from functools import cached_property

import numpy as np
from scipy import sparse

from causpref.arrays import Floats, Rows, compact
from causpref.retrieval.segment import Segment
from causpref.scoring.terms.links import Entries, entries, largest_first

_LONG_ROW = 200  # entries in a row of `by_trained`, on average


class Resemblances:
    """Likeness as a matrix `by_item` [the segment's items, trained items], and `by_trained` the other way.

    A row of `by_item` is short, but those of `by_trained` grow with the segment. Once it `has_long_rows`,
    a search reads only their largest entries, and takes its candidates' exact values from `by_item`.
    """

    def __init__(
        self, segment: Segment, by_item: sparse.csr_array, novelty: Floats, digests: list[int]
    ) -> None:
        """`digests` has a hash of each item's values, by which a later view finds unchanged items."""
        self.segment = segment
        self.by_item = compact(by_item)
        self.index_of_digest = {digest: index for index, digest in enumerate(digests)}
        resembles_any = np.diff(by_item.indptr) > 0
        self.novelty = (novelty * resembles_any).astype(np.float32)
        self.has_long_rows = by_item.nnz > _LONG_ROW * by_item.shape[1]

    @cached_property
    def by_trained(self) -> sparse.csr_array:
        """Its columns are the catalogue's rows, so those of earlier segments are empty."""
        earlier = sparse.csr_array((self.by_item.shape[1], self.segment.start), dtype=np.float32)
        return compact(sparse.hstack([earlier, sparse.csr_array(self.by_item.T)], format="csr"))

    @cached_property
    def by_trained_largest_first(self) -> sparse.csr_array:
        return largest_first(self.by_trained)

    def pairs(self, rows: Rows, serials: Rows) -> Entries:
        """The likeness of the items at `rows` that are in this segment to some trained items."""
        (inside,) = ((self.segment.start <= rows) & (rows < self.segment.stop)).nonzero()
        found = entries(self.by_item, rows[inside] - self.segment.start, serials)
        return Entries(inside[found.row], found.column, found.value)
