"""Lists of each item's neighbours by a shrunk cosine, for baskets, histories and similar items alike."""

import numpy as np
from scipy import sparse

from causpref.arrays import Floats, Rows
from causpref_training.data.interactions import Interactions

MOST_ITEMS = 50_000  # that have neighbours: the largest
_ITEMS_AT_ONCE = 500
_MOST_PAIRS = 3e8  # that are counted for the users' cosine. Beyond that, those of a sample of the users
_LONGEST = 2000  # items. A user with more is a wholesaler or a crawler


class CoChoices:
    """How many users chose both of two items."""

    def __init__(self, data: Interactions, rng: np.random.Generator) -> None:
        lengths = np.diff(data.choices.indptr).astype(np.float64)
        is_counted = (lengths > 1) & (lengths <= _LONGEST)
        share = _MOST_PAIRS / max((lengths[is_counted] ** 2).sum(), 1)
        self._by_user = data.choices[np.flatnonzero(is_counted & (rng.random(len(lengths)) < share))]
        self._by_item = sparse.csr_array(self._by_user.T)
        self.sizes = np.diff(self._by_item.indptr).astype(np.float64)
        meetings = self._by_item @ np.diff(self._by_user.indptr).astype(np.float64)
        self.shares = meetings / max(meetings.sum(), 1)  # of all the pairs, those that each item is in

    def users_of_both(self, rows: Rows) -> sparse.csr_array:
        """[rows, items]"""
        return sparse.csr_array(self._by_item[rows] @ self._by_user)


def shrunk_cosines(met: sparse.csr_array, rows: Rows, sizes: Floats, shrinkage: float) -> sparse.csr_array:
    """From how often these `rows` met each item [rows, items], and how often each item occurs at all.

    `shrinkage` tells against rare items, which may have met by chance. No item is its own neighbour.
    """
    items = rows.repeat(np.diff(met.indptr))
    cosines = met.data * (items != met.indices) / (np.sqrt(sizes[items] * sizes[met.indices]) + shrinkage)
    return sparse.csr_array((cosines.astype(np.float32), met.indices.copy(), met.indptr.copy()), met.shape)


def beyond_chance(met: sparse.csr_array, shares: Floats) -> sparse.csr_array:
    """Meetings [rows, items] less those that chance would give, where each item has this share of them all.

    So a best seller does not go with everything.
    """
    expected = met.sum(1).repeat(np.diff(met.indptr)) * shares[met.indices]
    return sparse.csr_array((np.maximum(met.data - expected, 0), met.indices, met.indptr), met.shape)


def in_blocks(sizes: Floats | Rows) -> list[Rows]:
    """The items that get neighbours, ascending, and few enough at a time for their pairs to fit in memory."""
    largest = np.argsort(-sizes, kind="stable")[: max(min(MOST_ITEMS, np.count_nonzero(sizes)), 1)]
    return np.array_split(np.sort(largest), len(largest) // _ITEMS_AT_ONCE + 1)


def stacked(lists: list[sparse.csr_array], blocks: list[Rows]) -> sparse.csr_array:
    """[items, items] from the lists of each of `in_blocks`."""
    return at_rows(sparse.csr_array(sparse.vstack(lists)), np.concatenate(blocks), lists[0].shape[1])


def at_rows(matrix: sparse.csr_array, rows: Rows, height: int) -> sparse.csr_array:
    """A taller matrix, with these ascending rows filled."""
    counts = np.zeros(height, np.int64)
    counts[rows] = np.diff(matrix.indptr)
    return sparse.csr_array(
        (matrix.data, matrix.indices, np.r_[0, counts.cumsum()]), (height, matrix.shape[1])
    )


def entries_at(table: sparse.csr_array, pattern: sparse.csr_array) -> Floats:
    """The table's values at each entry of `pattern`, in its order."""
    if not pattern.nnz:
        return np.zeros(0, np.float32)
    table.sort_indices()
    rows = np.arange(pattern.shape[0]).repeat(np.diff(pattern.indptr))
    return np.asarray(table[rows, pattern.indices], np.float32)
