"""The items that a batch's true next events compete with."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from causpref_training.sequences.histories import Ints

POPULARITY_POWER = 0.75


@dataclass(frozen=True)
class Negatives:
    items: Ints
    stands_for: NDArray[np.float32]  # 1 / the chance of being drawn: sums over the sample are unbiased


class NegativeSampler:
    """Draws `size` distinct items, popular ones more often; all of them if there are no more."""

    def __init__(self, counts: Ints, size: int, rng: np.random.Generator) -> None:
        self._size = min(size, len(counts))
        self._order = rng.permutation(len(counts))
        self._chances = inclusion_chances((counts[self._order] + 1.0) ** POPULARITY_POWER, self._size)
        self._ends = np.cumsum(self._chances)

    def draw(self, rng: np.random.Generator) -> Negatives:
        """Systematic sampling: points one apart, on a line where each item is as long as its chance."""
        drawn = np.searchsorted(self._ends[:-1], rng.random() + np.arange(self._size), side="right")
        return Negatives(self._order[drawn], (1 / self._chances[drawn]).astype(np.float32))


def inclusion_chances(weights: NDArray[np.float64], size: int) -> NDArray[np.float64]:
    """Chances in proportion to `weights` that sum to `size`, none above 1."""
    if size >= len(weights):
        return np.ones(len(weights))
    descending = np.sort(weights)[::-1]
    scales = (size - np.arange(size)) / np.cumsum(descending[::-1])[::-1][:size]  # with 0, 1, … items certain
    probabilities: NDArray[np.float64] = np.minimum(
        weights * scales[np.argmax(scales * descending[:size] <= 1)], 1
    )
    return probabilities
