"""Users as the samples. One user's events are alike, so a thousand of them are not a thousand votes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from causpref.arrays import Floats
from causpref_training.data.interactions import Interactions
from causpref_training.evaluation.metrics import ideal_gain
from causpref_training.validation import K

MOST_UNSAMPLED = 2048  # items
_ACTIVITY_POWER = 0.8  # how a user's weight grows with their items, once those would fill a list
_COMMON = 1 / 3  # of the users, who choose a common item
_SATURATED = 0.15  # of all choices: where more go to common items, a softmax fits badly


@dataclass(frozen=True)
class WeightedInteractions:
    data: Interactions

    @cached_property
    def weights(self) -> Floats:
        """[users], averaging 1. Up to K items, an event weighs what a hit is worth in its user's NDCG."""
        counts = np.diff(self.data.choices.indptr)
        listed, ideal = counts.clip(max=K), np.array([ideal_gain(hits) for hits in range(K + 1)])
        weights = listed / ideal[listed] * (counts / listed) ** _ACTIVITY_POWER
        normalised: Floats = weights / weights.mean()
        return normalised

    @cached_property
    def shares(self) -> sparse.csr_array:
        """[users, items]: each user's row sums to 1."""
        choices = self.data.choices
        lengths = np.diff(choices.indptr)
        return sparse.csr_array(
            (np.repeat(1 / lengths, lengths).astype(np.float32), choices.indices, choices.indptr),
            choices.shape,
        )

    @cached_property
    def surplus(self) -> sparse.csr_array:
        """[users, items]: `shares`, less what exposure alone would give: what an edge must explain."""
        exposure = self.data.exposure
        return self.shares if exposure is None else sparse.csr_array(self.shares - exposure)

    @cached_property
    def popularity(self) -> Floats:
        """[items], summing to 1."""
        shares: Floats = self.weights @ self.shares / self.weights.sum()
        return shares

    @property
    def smoothed_popularity(self) -> Floats:
        return self.popularity + 0.3 / self.data.item_count

    @cached_property
    def effective_events(self) -> float:
        """How many equally weighted events would be as informative."""
        return float(self.weights.sum() ** 2 / (self.weights**2 / np.diff(self.shares.indptr)).sum())

    @cached_property
    def profile_weights(self) -> Floats:
        return np.bincount(self.data.profile_of_user, self.weights).astype(np.float64)

    @cached_property
    def profile_counts(self) -> Floats:
        """[profiles]: how many items a user of each chose, as a weighted harmonic mean."""
        a_choice = self.weights / np.diff(self.shares.indptr)
        counts: Floats = self.profile_weights / np.bincount(self.data.profile_of_user, a_choice)
        return counts

    @cached_property
    def _reach(self) -> Floats:
        """[items]: the weighted share of users who chose each."""
        reach: Floats = (
            self.popularity * self.weights.sum() / (self.profile_weights / self.profile_counts).sum()
        )
        return reach

    @cached_property
    def saturated(self) -> bool:
        """Whether to fit by the logistic link, which needs the whole catalogue scored at every step."""
        to_common = self.popularity @ (self._reach > _COMMON)
        return bool(to_common > _SATURATED and self.data.item_count <= MOST_UNSAMPLED)

    @property
    def first_item_bias(self) -> Floats:
        """[items]: from popularity alone, on the scale of the link."""
        others = 1 - self._reach.clip(max=0.99) if self.saturated else 1
        bias: Floats = np.log(self.smoothed_popularity / others)
        return bias

    @cached_property
    def profile_shares(self) -> sparse.csr_array:
        """[profiles, items]: `shares` averaged over the users of each profile."""
        profile = self.data.profile_of_user
        weights = (self.weights / self.profile_weights[profile]).astype(np.float32)
        pooling = sparse.csr_array((weights, (profile, np.arange(len(profile)))))
        return sparse.csr_array(pooling @ self.shares)

    def covariance(self, left: Floats, right: Floats | None = None) -> Floats:
        """Second moments of item columns, each item weighted by its popularity."""
        return gram(left, self.popularity, right)


def gram(left: Floats, weights: Floats, right: Floats | None = None) -> Floats:
    """leftᵀ diag(weights) right in double precision, without a double-precision copy of either."""
    right = left if right is None else right
    total = np.zeros((left.shape[1], right.shape[1]))
    for start in range(0, len(left), 20_000):
        part = slice(start, start + 20_000)
        total += (left[part].T * weights[part]) @ right[part]
    return total


def ridge(gram_matrix: Floats, moments: Floats, penalty: float | Floats) -> Floats:
    return np.linalg.solve(gram_matrix + penalty * np.eye(len(gram_matrix)), moments)
