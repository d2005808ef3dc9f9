"""What `/similar` learns: which items the same users choose, and which features make items alike."""

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from causpref.arrays import Floats, Rows
from causpref.retrieval.resemblance import Traits, by_words, strongest
from causpref_training.data.interactions import Interactions

_NEIGHBOURS = 50
_MOST_ITEMS = 50_000  # that have neighbours: the most chosen
_MOST_PAIRS = 3e8  # counted; beyond that, of a sample of the groups
_LARGEST_GROUP = 2000  # items; a user with more is a wholesaler or a crawler
_SHRINKAGE = 5.0  # users, against items that met once or twice
_ITEMS_AT_ONCE = 500
_ANCHORS = 200  # items that the regressions are fitted on
_MOST_COMPARED = 5000  # items compared with each anchor

# The least that a feature, and the words, count for, so that what agrees still breaks ties.
_LEAST_WEIGHTS = 0.002, 0.05
_LEAST_LIFTS = 0.05, 0.5


class Pairs:
    """How often two items are in one group, such as a user's items or a basket, and how often by chance.

    A group counts for less the larger it is. Chance allows for each item's popularity and each group's size.
    """

    def __init__(self, groups: sparse.csr_array, rng: np.random.Generator) -> None:
        sizes = np.diff(groups.indptr).astype(np.float64)
        counted = (sizes > 1) & (sizes <= _LARGEST_GROUP)
        share = min(_MOST_PAIRS / max((sizes[counted] ** 2).sum(), 1), 1)
        kept = np.flatnonzero(counted & (rng.random(len(sizes)) < share))
        self.by_group = groups[kept]
        self.by_item = sparse.csr_array(self.by_group.T)
        self.counts = np.diff(self.by_item.indptr).astype(np.float32)  # of each item's groups
        self._weights = (sizes[kept] ** -0.5).astype(np.float32)
        self._weighted_counts = self.by_item @ self._weights
        self._partners = self.by_item @ (self._weights * (sizes[kept] - 1))
        self._popularity = self.counts / max(self.counts.sum(), 1)

    def observed(self, rows: Rows) -> sparse.csr_array:
        """[rows, items]"""
        return sparse.csr_array(self.by_item[rows].multiply(self._weights).tocsr() @ self.by_group)

    def expected(self, rows: Rows, columns: Rows) -> Floats:
        counts: Floats = self._partners[rows] * self._popularity[columns]
        return counts

    def correlations(self, rows: Rows) -> sparse.csr_array:
        """[rows, items]: a shrunk cosine of the pairs beyond chance, without each item itself."""
        pairs = self.observed(rows)
        first = rows.repeat(np.diff(pairs.indptr))
        second = pairs.indices
        excess = (pairs.data - self.expected(first, second)).clip(0) * (first != second)
        shrinkage = _SHRINKAGE * self._weights.sum() / max(len(self._weights), 1)
        scale = np.sqrt(self._weighted_counts[first] * self._weighted_counts[second]) + shrinkage
        pairs.data = (excess / scale).astype(np.float32)
        return pairs


class CoChoices:
    """The items that the same users choose."""

    def __init__(self, data: Interactions, rng: np.random.Generator) -> None:
        self._pairs = Pairs(data.choices, rng)
        self.users = self._pairs.counts

    def cosines(self, rows: Rows) -> sparse.csr_array:
        """[rows, items]: the shrunk cosine of two items' users, without each item itself."""
        both = sparse.csr_array(self._pairs.by_item[rows] @ self._pairs.by_group)
        first = rows.repeat(np.diff(both.indptr))
        scale = np.sqrt(self.users[first] * self.users[both.indices]) + _SHRINKAGE
        both.data *= (first != both.indices) / scale
        return both

    def neighbours(self) -> sparse.csr_array:
        """[items, items]: each one's highest correlations. A best seller is no neighbour of everything."""
        head = np.sort(np.argsort(-self.users, kind="stable")[:_MOST_ITEMS])
        parts = np.array_split(head, len(head) // _ITEMS_AT_ONCE + 1)
        lists = sparse.vstack([strongest(self._pairs.correlations(part), _NEIGHBOURS) for part in parts])
        return at_rows(sparse.csr_array(lists), head, len(self.users))


def at_rows(matrix: sparse.csr_array, rows: Rows, height: int) -> sparse.csr_array:
    """A taller matrix, with these ascending rows filled."""
    counts = np.zeros(height, np.int64)
    counts[rows] = np.diff(matrix.indptr)
    return sparse.csr_array(
        (matrix.data, matrix.indices, np.r_[0, counts.cumsum()]), (height, matrix.shape[1])
    )


def agreement_lifts(data: Interactions, traits: Traits, rng: np.random.Generator) -> Floats:
    """[features + 2]: what each part of `resemblance` adds to the lift with which two items meet.

    Items meet in baskets, if the log has them: over a year a household buys some of everything, but one
    visit stays with a few kinds of thing. So this finds the columns that say what kind of thing an item is.
    """
    pairs = Pairs(_baskets_or_users(data.counted), rng)
    lifts = least = _least(traits, *_LEAST_LIFTS)
    rows, anchors = _sample(pairs.counts, rng)
    if len(rows) < 3:
        return least
    compared = Traits(data.schema.items, data.items[rows], traits.words[rows])
    expected = pairs.expected(rows[anchors, None], rows)
    observed_lifts = pairs.observed(rows[anchors])[:, rows].toarray() / expected
    for _ in range(2):  # the words' second part depends on the features' lifts
        gram = np.zeros((len(least) + 2, len(least) + 2))
        for anchor, observed, chance in zip(anchors, observed_lifts, expected, strict=True):
            agreements = compared.agreements(compared, anchor)
            columns = np.vstack([np.ones(len(rows)), agreements[:-1], by_words(agreements, lifts), observed])
            # Popular pairs are measured better, but at their full weight they would decide alone.
            columns *= chance**0.25
            columns[:, anchor] = 0
            gram += columns @ columns.T
        lifts = np.maximum(_non_negative(gram, controls=1, ridge=1.0), least)
    return lifts


def feature_weights(
    data: Interactions, traits: Traits, chosen: CoChoices, rng: np.random.Generator
) -> Floats:
    """[features + 2]: what each part of `resemblance` adds to the cosine of two items' users."""
    weights = least = _least(traits, *_LEAST_WEIGHTS)
    rows, anchors = _sample(chosen.users, rng)
    if len(rows) < 3:
        return least
    compared = Traits(data.schema.items, data.items[rows], traits.words[rows])
    sizes = np.sqrt(chosen.users[rows].astype(np.float64))
    cosines = chosen.cosines(rows[anchors])[:, rows].toarray()
    for _ in range(2):  # the words' second part depends on the features' weights
        gram = np.zeros((len(least) + 3, len(least) + 3))
        for anchor, observed in zip(anchors, cosines, strict=True):
            agreements = compared.agreements(compared, anchor)
            popularity = [np.ones(len(rows)), sizes * sizes[anchor] / sizes.mean() ** 2]
            columns = np.vstack([popularity, agreements[:-1], by_words(agreements, weights), observed])
            columns[:, anchor] = 0
            gram += columns @ columns.T
        weights = np.maximum(_non_negative(gram, controls=2, ridge=0.1), least)
    return weights


def _baskets_or_users(data: Interactions) -> sparse.csr_array:
    """[groups, items]: the baskets, if most events share one with another item; else each user's items."""
    known = data.baskets >= 0
    cells = data.baskets[known], data.item_indices[known]
    shape = int(data.baskets.max(initial=0)) + 1, data.item_count
    baskets = sparse.csr_array((np.ones(len(cells[0]), np.float32), cells), shape)
    baskets.data[:] = 1
    sizes = np.diff(baskets.indptr)
    return baskets if 2 * sizes[sizes > 1].sum() > data.choices.nnz else data.choices


def _least(traits: Traits, of_feature: float, of_words: float) -> Floats:
    return np.array([*[of_feature] * len(traits.encodings), of_words if traits.words.nnz else 0, 0])


def _sample(counts: Floats, rng: np.random.Generator) -> tuple[Rows, Rows]:
    """The rows to compare, and the indices among them of the anchors, which lean to the better known."""
    rows = np.sort(rng.permutation(np.flatnonzero(counts))[:_MOST_COMPARED])
    if len(rows) < 3:
        return rows, rows[:0]
    sizes = np.sqrt(counts[rows].astype(np.float64))
    return rows, rng.choice(len(rows), min(_ANCHORS, len(rows)), replace=False, p=sizes / sizes.sum())


def _non_negative(gram: Floats, controls: int, ridge: float) -> Floats:
    """The non-negative regression of the last column on the others, without the first few `controls`."""
    fitted = np.linalg.lstsq(gram[:controls, :controls], gram[:controls, controls:])[0]
    rest = gram[controls:, controls:] - gram[controls:, :controls] @ fitted
    root = np.linalg.cholesky(rest[:-1, :-1] + ridge * np.eye(len(rest) - 1))
    return nnls(root.T, np.linalg.solve(root, rest[:-1, -1]))[0]
