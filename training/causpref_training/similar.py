"""Which items the same users choose, and how well agreeing in each feature predicts that."""

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from causpref.arrays import Floats, Rows
from causpref.retrieval.resemblance import Traits, by_words, strongest
from causpref_training.data.interactions import Interactions

_NEIGHBOURS = 50
_MOST_ITEMS = 50_000  # that have neighbours: the most chosen
_MOST_PAIRS = 3e8  # counted; beyond that, of a sample of the users
_LONGEST = 2000  # items; a user with more is a wholesaler or a crawler
_SHRINKAGE = 5.0  # users, against items that met once or twice
_ITEMS_AT_ONCE = 500
_ANCHORS, _MOST_COMPARED = 200, 5000  # items that the weights are fitted on, and those compared with each
_LEAST_WEIGHT, _LEAST_WORDS_WEIGHT = 0.002, 0.05  # so that what agrees still breaks ties


class CoChoices:
    """The cosine of two items' users."""

    def __init__(self, data: Interactions, rng: np.random.Generator) -> None:
        lengths = np.diff(data.choices.indptr).astype(np.float64)
        counted = (lengths > 1) & (lengths <= _LONGEST)
        share = min(_MOST_PAIRS / max((lengths[counted] ** 2).sum(), 1), 1)
        self._by_user = data.choices[np.flatnonzero(counted & (rng.random(len(lengths)) < share))]
        self._by_item = sparse.csr_array(self._by_user.T)
        self.users = np.diff(self._by_item.indptr).astype(np.float32)

    def cosines(self, rows: Rows) -> sparse.csr_array:
        """[rows, items], without each item itself."""
        both = sparse.csr_array(self._by_item[rows] @ self._by_user)
        own = rows.repeat(np.diff(both.indptr))
        both.data *= (own != both.indices) / (
            np.sqrt(self.users[own] * self.users[both.indices]) + _SHRINKAGE
        )
        return both

    def neighbours(self) -> sparse.csr_array:
        """[items, items]: each one's highest cosines."""
        head = np.sort(np.argsort(-self.users, kind="stable")[:_MOST_ITEMS])
        parts = np.array_split(head, len(head) // _ITEMS_AT_ONCE + 1)
        lists = sparse.vstack([strongest(self.cosines(part), _NEIGHBOURS) for part in parts])
        return at_rows(sparse.csr_array(lists), head, len(self.users))


def at_rows(matrix: sparse.csr_array, rows: Rows, height: int) -> sparse.csr_array:
    """A taller matrix, with these ascending rows filled."""
    counts = np.zeros(height, np.int64)
    counts[rows] = np.diff(matrix.indptr)
    return sparse.csr_array(
        (matrix.data, matrix.indices, np.r_[0, counts.cumsum()]), (height, matrix.shape[1])
    )


def feature_weights(
    data: Interactions, traits: Traits, chosen: CoChoices, rng: np.random.Generator
) -> Floats:
    """[features + 2]: what each part of `resemblance` adds to the cosine of two items' users."""
    least: Floats = np.r_[
        [_LEAST_WEIGHT] * len(data.schema.items), _LEAST_WORDS_WEIGHT * bool(traits.words.nnz), 0
    ]
    rows = np.sort(rng.permutation(np.flatnonzero(chosen.users))[:_MOST_COMPARED])
    if len(rows) < 3:
        return least
    compared = Traits(data.schema.items, data.items[rows], traits.words[rows])
    sizes = np.sqrt(chosen.users[rows].astype(np.float64))
    anchors = rng.choice(len(rows), min(_ANCHORS, len(rows)), replace=False, p=sizes / sizes.sum())
    cosines = chosen.cosines(rows[anchors])[:, rows].toarray()
    weights = least
    for _ in range(2):  # the words' second part depends on the features' weights
        gram = np.zeros((len(least) + 3, len(least) + 3))
        for anchor, own in zip(anchors, cosines, strict=True):
            agreements = compared.agreements(compared, anchor)
            popularity = [np.ones(len(rows)), sizes * sizes[anchor] / sizes.mean() ** 2]
            columns = np.vstack([popularity, agreements[:-1], by_words(agreements, weights), own])
            columns[:, anchor] = 0
            gram += columns @ columns.T
        weights = np.maximum(_non_negative(gram), least)
    return weights


def _non_negative(gram: Floats) -> Floats:
    """The regression of the last column on the others, with the first two held fixed."""
    rest = gram[2:, 2:] - gram[2:, :2] @ np.linalg.lstsq(gram[:2, :2], gram[:2, 2:])[0]
    root = np.linalg.cholesky(rest[:-1, :-1] + 0.1 * np.eye(len(rest) - 1))
    return nnls(root.T, np.linalg.solve(root, rest[:-1, -1]))[0]
