"""What an item's words say of its taste, its own terms and its bias, beyond what its features predict."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from causpref.arrays import Floats, Rows
from causpref.pipeline import Pipeline
from causpref_training.data.interactions import Interactions

_MOST_ITEMS, _MOST_WORDS = 20_000, 300_000  # that are learned from: the most chosen items, and their words
_HALF = 10  # an item with so many users weighs half
_PENALTY = 0.5
_BIAS_PENALTY = 1.0
_FOLDS = 4


class Placing:
    """A ridge regression on TF-IDF weights. Its columns are taste's and then the vector's."""

    def __init__(self, pipeline: Pipeline, data: Interactions, words: sparse.csr_array) -> None:
        order = np.argsort(-data.item_user_counts, kind="stable")[:_MOST_ITEMS]
        self.rows = np.sort(order[np.diff(words.indptr)[order].cumsum() <= _MOST_WORDS])
        trained = pipeline.catalogue.trained
        named = data.named.shape[1]
        features, self.as_new = pipeline.item_tower.predict(data.items[self.rows])
        self._misses = np.hstack(
            [(trained.features[self.rows] - features)[:, named:], trained.vectors[self.rows] - self.as_new]
        )
        users = data.item_user_counts[self.rows]
        self._words = words[self.rows]
        self._weights = users / (users + _HALF) + 1e-6

    def weights(self) -> Floats:
        """[words, taste + vector]"""
        return self._fit(np.arange(len(self.rows)), slice(None))

    def left_out(self, rng: np.random.Generator) -> Floats:
        """[rows, vector]: for each item, what the words of the other folds predict."""
        folds = rng.permutation(len(self.rows)) % _FOLDS
        moves = np.zeros_like(self.as_new)
        for fold in range(min(_FOLDS, len(self.rows))):
            weights = self._fit(np.flatnonzero(folds != fold), slice(-moves.shape[1], None))
            moves[folds == fold] = self._words[np.flatnonzero(folds == fold)] @ weights
        return moves

    def _fit(self, items: Rows, columns: slice) -> Floats:
        words = self._words[items]
        misses = self._misses[items, columns]
        weights = self._weights[items]
        return np.hstack(
            [
                _ridge(words, misses[:, :-1], weights, _PENALTY),
                _ridge(words, misses[:, -1:], 0.3 + 0.7 * weights, _BIAS_PENALTY),
            ]
        )


def _ridge(design: sparse.csr_array, targets: Floats, weights: Floats, penalty: float) -> Floats:
    weighted = sparse.csr_array(design.T * weights, dtype=np.float32)
    moments = weighted @ (targets - np.average(targets, 0, weights)).astype(np.float32)

    def normal(flat: Floats) -> Floats:
        product: Floats = (weighted @ (design @ flat.reshape(moments.shape))).ravel() + penalty * flat
        return product

    operator = LinearOperator((moments.size, moments.size), matvec=normal, dtype=np.float32)
    return cg(operator, moments.ravel(), rtol=0.03, maxiter=25)[0].reshape(moments.shape)
