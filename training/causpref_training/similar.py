"""What `/similar` learns: which items the same users choose, and which features make items alike."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from causpref.arrays import Floats, Rows, pack_sparse, prefixed
from causpref.retrieval.resemblance import Traits, by_words, strongest
from causpref_training.cosines import CoChoices, at_rows, in_blocks, shrunk_cosines
from causpref_training.data.interactions import Interactions
from causpref_training.fitted import Fitted

_NEIGHBOURS = 50
_MOST_PAIRS = 3e8  # counted; beyond that, of a sample of the groups
_LARGEST_GROUP = 2000  # items; a user with more is a wholesaler or a crawler
_SHRINKAGE = 5.0  # users, against items that met once or twice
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
        self._by_group = groups[kept]
        self._by_item = sparse.csr_array(self._by_group.T)
        self.counts = np.diff(self._by_item.indptr).astype(np.float32)  # of each item's groups
        self._weights = (sizes[kept] ** -0.5).astype(np.float32)
        self._weighted_counts = self._by_item @ self._weights
        self._partners = self._by_item @ (self._weights * (sizes[kept] - 1))
        self._popularity = self.counts / max(self.counts.sum(), 1)

    def observed(self, rows: Rows) -> sparse.csr_array:
        """[rows, items]"""
        return sparse.csr_array(self._by_item[rows].multiply(self._weights).tocsr() @ self._by_group)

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


class SimilarItems:
    """The stage of training. `feature_weights` also serve the words, to find the items nearest a new one."""

    def __init__(self, data: Interactions, rng: np.random.Generator) -> None:
        vocabulary = data.schema.vocabulary
        traits = Traits(data.schema.items, data.items, vocabulary.weigh(data.items) if vocabulary else None)
        self.feature_weights = _feature_weights(data, traits, rng)
        self._weights = {
            "weights": self.feature_weights,
            "lifts": _agreement_lifts(data, traits, rng),
            **prefixed("together", pack_sparse(_neighbours(data, rng))),
        }

    def join(self, fitted: Fitted) -> Fitted:
        return replace(fitted, weights=fitted.weights | prefixed("similar", self._weights))


def _neighbours(data: Interactions, rng: np.random.Generator) -> sparse.csr_array:
    """[items, items]: each one's highest correlations over users. No best seller is everyone's neighbour."""
    pairs = Pairs(data.counted.choices, rng)
    blocks = in_blocks(pairs.counts)
    lists = sparse.vstack([strongest(pairs.correlations(rows), _NEIGHBOURS) for rows in blocks])
    return at_rows(sparse.csr_array(lists), np.concatenate(blocks), data.item_count)


def _agreement_lifts(data: Interactions, traits: Traits, rng: np.random.Generator) -> Floats:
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


def _feature_weights(data: Interactions, traits: Traits, rng: np.random.Generator) -> Floats:
    """[features + 2]: what each part of `resemblance` adds to the cosine of two items' users."""
    weights = least = _least(traits, *_LEAST_WEIGHTS)
    chosen = CoChoices(data.counted, rng)
    rows, anchors = _sample(chosen.sizes, rng)
    if len(rows) < 3:
        return least
    compared = Traits(data.schema.items, data.items[rows], traits.words[rows])
    sizes = np.sqrt(chosen.sizes[rows])
    met = chosen.users_of_both(rows[anchors])
    cosines = shrunk_cosines(met, rows[anchors], chosen.sizes, _SHRINKAGE)[:, rows].toarray()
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
