"""How alike two items are by their features and words, from 0 to 1."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from causpref.arrays import Floats, Rows
from causpref.data.columns import DTYPES
from causpref.data.encoding import CategoryEncoding, Encoding, NumberEncoding, encode

_NEAR = 0.35  # of the way from one knot to the next: two numbers this far apart agree by 1/e
_NEIGHBOURS = 100
_MOST_HOLDERS = 500  # of a word, that a search reads: those that it weighs most in
_ITEMS_AT_ONCE = 250


class Traits:
    """Some items, ready to be compared. A missing value agrees with nothing."""

    def __init__(
        self, encodings: Sequence[Encoding], table: pl.DataFrame, words: sparse.csr_array | None
    ) -> None:
        self.encodings = encodings
        self._table = table
        self.words: sparse.csr_array = (
            sparse.csr_array(np.zeros((table.height, 0), np.float32)) if words is None else words
        )

    @cached_property
    def blocks(self) -> list[Floats | sparse.csr_array]:
        """For each feature: a number's position among theirs knots [items], or else rows of length 1."""
        return [_block(encoding, self._table) for encoding in self.encodings]

    def agreements(self, other: "Traits", row: int) -> Floats:
        """[features + 1, items]: of each item with the `other`'s at `row`. The last is that of the words."""
        parts = []
        for ours, theirs in zip((*self.blocks, self.words), (*other.blocks, other.words), strict=True):
            if isinstance(theirs, sparse.csr_array):
                cells = slice(*theirs.indptr[row : row + 2])
                dense = np.zeros(theirs.shape[1], np.float32)
                dense[theirs.indices[cells]] = theirs.data[cells]
                parts.append((ours @ dense) ** 2)
            else:
                parts.append(
                    _closeness(ours, theirs[row]) if theirs.ndim == 1 else (ours @ theirs[row]).clip(0) ** 4
                )
        return np.array(parts)

    def nearest(self, new: "Traits", serials: Rows, weights: Floats) -> sparse.csr_array:
        """[new items, items]: those most like each in words, and among these in features.

        `serials` are the new items', so that none is its own neighbour. A fuller list counts for less.
        """
        lists = [sparse.csr_array((0, self.words.shape[0]), dtype=np.float32)]
        for start in range(0, len(serials), _ITEMS_AT_ONCE):
            cosines = sparse.coo_array(new.words[start : start + _ITEMS_AT_ONCE] @ self._holders)
            cosines.data[cosines.col == serials[start + cosines.row]] = 0
            pairs = strongest(sparse.csr_array(cosines), _NEIGHBOURS).tocoo()
            features = [
                _of_pairs(ours[pairs.col], theirs[start + pairs.row])
                for ours, theirs in zip(self.blocks, new.blocks, strict=True)
            ]
            both = by_words(np.array([*features, pairs.data**2]), weights)
            pairs.data = (weights[-2:] @ both / weights[-2:].sum()).astype(np.float32)
            pairs.data /= np.sqrt(1 + pairs.sum(1))[pairs.row]
            lists.append(sparse.csr_array(pairs))
        return sparse.csr_array(sparse.vstack(lists))

    @cached_property
    def _holders(self) -> sparse.csr_array:
        """[words, items]: for each word, the items in which it weighs most."""
        return strongest(sparse.csr_array(self.words.T), _MOST_HOLDERS)


def by_words(agreements: Floats, weights: Floats) -> Floats:
    """[2, items]: the words' agreement, and the same in so far as the features agree too.

    `weights` are those of each feature and then of these two.
    """
    share = weights[:-2] @ agreements[:-1] / max(weights[:-2].sum(), 1e-9)
    return np.array([agreements[-1], agreements[-1] * share])


def resemblance(agreements: Floats, weights: Floats) -> Floats:
    """The sum of the weights for two items that agree in everything."""
    total: Floats = weights[:-2] @ agreements[:-1] + weights[-2:] @ by_words(agreements, weights)
    return total


def strongest(matrix: sparse.csr_array, count: int) -> sparse.csr_array:
    """With only the largest entries of each row. `matrix` is changed."""
    for row in np.flatnonzero(np.diff(matrix.indptr) > count):
        values = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
        values[np.argpartition(values, -count)[:-count]] = 0
    matrix.eliminate_zeros()
    return matrix


def _block(encoding: Encoding, table: pl.DataFrame) -> Floats | sparse.csr_array:
    values = table.get_column(encoding.name, default=None)
    if isinstance(encoding, NumberEncoding):
        numbers = np.full(table.height, np.nan) if values is None else values.cast(pl.Float64).to_numpy()
        positions: Floats = np.interp(numbers, encoding.knots, np.arange(len(encoding.knots)))
        return positions
    if not isinstance(encoding, CategoryEncoding):
        vectors = encode([encoding], table)
        unit: Floats = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        return unit
    if values is None:
        values = pl.Series([None] * table.height, dtype=DTYPES[encoding.kind])
    rows, slots, _ = encoding.all_basis_weights(values)
    rows = rows[slots < encoding.width]
    slots = slots[slots < encoding.width]
    weights = (np.bincount(rows)[rows] ** -0.5).astype(np.float32)
    return sparse.csr_array((weights, (rows, slots)), (table.height, encoding.width))


def _of_pairs(first: Any, second: Any) -> Floats:
    if first.ndim == 1:
        return _closeness(first, second)
    cosines: Floats = (first * second).sum(1).clip(0)
    return cosines ** (2 if isinstance(first, sparse.csr_array) else 4)


def _closeness(first: Any, second: Any) -> Floats:
    closeness: Floats = np.nan_to_num(np.exp(-np.abs(first - second) / _NEAR))
    return closeness
