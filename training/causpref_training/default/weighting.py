"""Users as the samples. One user's events are alike, so a thousand of them are not a thousand votes."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from causpref.arrays import Floats, Rows
from causpref_training.data.interactions import Interactions
from causpref_training.engine.algebra import Sparse, SparseRows, gram, on
from causpref_training.engine.collectives import summed_array
from causpref_training.engine.run import to_numpy
from causpref_training.evaluation.metrics import ideal_gain
from causpref_training.validation import K

MOST_UNSAMPLED = 2048  # items
_ACTIVITY_POWER = 0.8  # how a user's weight grows with their items, once those would fill a list
_COMMON = 1 / 3  # of the users, who choose a common item
_SATURATED = 0.15  # of all choices: where more go to common items, a softmax fits badly
_REJECTION_POWER = 2.0  # so that an item which half its users reject keeps a quarter of its chance
_CPU = torch.device("cpu")


class Occasions(NamedTuple):
    """A row for each user in each of their contexts, user by user. Without context, the users."""

    users: Rows
    profiles: Rows
    weights: Floats  # a user's sum to the user's own
    shares: sparse.csr_array  # [occasions, items]: each row sums to 1


@dataclass(frozen=True)
class WeightedInteractions:
    data: Interactions
    device: torch.device = _CPU  # for the closed-form steps
    input_moments: dict[tuple[int, ...], tuple[Floats, Floats]] = field(default_factory=dict)  # a cache

    @property
    def counted(self) -> "WeightedInteractions":
        """The log that items' counts come from."""
        return self._whole or self

    @cached_property
    def _whole(self) -> "WeightedInteractions | None":
        return WeightedInteractions(self.data.whole) if self.data.whole else None

    def summed(self, own: Floats | Rows | float) -> Floats:
        """A sum over these users, with those of any other processes added. All must ask in step."""
        return summed_array(own, self.device) if self.data.totals else np.asarray(own)

    @property
    def total_weight(self) -> int:
        return self.data.everyone.users

    @cached_property
    def _choice_of_event(self) -> Rows:
        """[events]: where each one's user and item stand among the entries of `data.choices`."""
        data = self.data
        return np.unique(data.user_of_event * data.item_count + data.item_indices, return_inverse=True)[1]

    @cached_property
    def _strengths(self) -> Floats:
        """For each entry of `data.choices`, the weight of its weightiest event."""
        data = self.data
        strengths = np.full(data.choices.nnz, data.weights.min(), np.float64)
        if data.weights.max() > data.weights.min():
            np.maximum.at(strengths, self._choice_of_event, data.weights.astype(np.float64))
        return strengths

    @cached_property
    def _totals(self) -> Floats:
        """[users]: the sum of their items' strengths."""
        return np.add.reduceat(self._strengths, self.data.choices.indptr[:-1])

    @cached_property
    def weights(self) -> Floats:
        """[users], averaging 1. Up to K items, an event's weight counts as a hit does in its user's NDCG."""
        counts = np.diff(self.data.choices.indptr)
        listed = counts.clip(max=K)
        ideal = np.array([ideal_gain(hits) for hits in range(K + 1)])
        weights = listed / ideal[listed] * (counts / listed) ** _ACTIVITY_POWER * (self._totals / counts)
        normalised: Floats = weights * (self.total_weight / self.summed(weights.sum()))
        return normalised

    @cached_property
    def shares(self) -> sparse.csr_array:
        """[users, items]: each user's row sums to 1."""
        choices = self.data.choices
        shares = self._strengths / np.repeat(self._totals, np.diff(choices.indptr))
        return sparse.csr_array((shares.astype(np.float32), choices.indices, choices.indptr), choices.shape)

    @cached_property
    def event_weights(self) -> Floats:
        """[events]: a user's weight, divided among their items by `shares`, and then among events."""
        data = self.data
        choice = self._choice_of_event
        of_choice = data.weights / np.bincount(choice, data.weights)[choice]
        weights: Floats = self.weights[data.user_of_event] * self.shares.data[choice] * of_choice
        return weights

    @cached_property
    def occasions(self) -> Occasions:
        data = self.data
        count = len(self.data.profiles)
        if data.profile_in_context is None:
            return Occasions(np.arange(data.user_count), data.profile_of_user, self.weights, self.shares)
        keys, rows = np.unique(data.user_of_event * count + data.profile_in_context, return_inverse=True)
        weights = np.bincount(rows, self.event_weights).astype(np.float64)
        parts = (self.event_weights / weights[rows]).astype(np.float32)
        shares = sparse.csr_array((parts, (rows, data.item_indices)), (len(keys), data.item_count))
        return Occasions(keys // count, keys % count, weights, shares)

    @cached_property
    def aversion(self) -> sparse.csr_array:
        """[users, items]: each rejection's share of the weight of all that its user chose or rejected."""
        users, items, weights, _ = self.data.rejections.at(self.data.rejections.users >= 0)
        totals = self._totals + np.bincount(users, weights, self.data.user_count)
        return sparse.csr_array(
            ((weights / totals[users]).astype(np.float32), (users, items)), self.shares.shape
        )

    def surplus(self, rows: Rows) -> sparse.csr_array:
        """[these occasions, items]: choices less rejections and exposure, which an edge must explain."""
        users = self.occasions.users[rows]
        exposure = self.data.exposure
        net = self.occasions.shares[rows] - self.aversion[users]
        return sparse.csr_array(net if exposure is None else net - exposure[users])

    @property
    def rejection_penalty(self) -> Floats | None:
        """[items], at most 0: from the share of each one's verdicts that are likings, given one more."""
        data = self.data
        if not self.summed(len(data.rejections.items)):
            return None
        liked = (
            self.summed(np.bincount(data.choices.indices, self._strengths, data.item_count))
            + data.usual_weight
        )
        rejected = self.summed(np.bincount(data.rejections.items, data.rejections.weights, data.item_count))
        penalty: Floats = -_REJECTION_POWER * np.log1p(rejected / liked)
        return penalty

    @cached_property
    def popularity(self) -> Floats:
        """[items], summing to 1."""
        shares: Floats = self.summed(self.weights @ self.shares) / self.total_weight
        return shares

    @property
    def smoothed_popularity(self) -> Floats:
        return self.popularity + 0.3 / self.data.item_count

    @cached_property
    def effective_events(self) -> float:
        """How many equally weighted events would be as informative."""
        squares = np.add.reduceat(self._strengths**2, self.shares.indptr[:-1])
        return float(
            self.total_weight**2 / self.summed((self.weights**2 / (self._totals**2 / squares)).sum())
        )

    @cached_property
    def profile_weights(self) -> Floats:
        return np.bincount(self.occasions.profiles, self.occasions.weights).astype(np.float64)

    @cached_property
    def profile_counts(self) -> Floats:
        """[profiles]: how many items a user of each chose, as a weighted harmonic mean."""
        _, profiles, weights, shares = self.occasions
        counts: Floats = self.profile_weights / np.bincount(profiles, weights / _item_counts(shares))
        return counts

    @cached_property
    def _reach(self) -> Floats:
        """[items]: the weighted share of users who chose each."""
        reach: Floats = (
            self.popularity
            * self.total_weight
            / self.summed((self.weights / _item_counts(self.shares)).sum())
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
        return self._by_profile(np.arange(len(self.occasions.users)), self.occasions.shares)

    @cached_property
    def profile_aversion(self) -> sparse.csr_array:
        """[profiles, items]: likewise `aversion`."""
        return self._by_profile(self.occasions.users, self.aversion)

    def profile_means(self, columns: Floats) -> Floats:
        """[profiles, columns]: the mean chosen item, moved away from what each rejects more than usual."""
        means = self.product(self.profile_shares, columns)
        if self.summed(self.aversion.nnz):
            rejected = self.profile_aversion @ columns
            means -= rejected - self.summed(self.profile_weights @ rejected) / self.total_weight
        return means

    def _by_profile(self, row_of_occasion: Rows, table: sparse.csr_array) -> sparse.csr_array:
        _, profiles, weights, _ = self.occasions
        parts = (weights / self.profile_weights[profiles]).astype(np.float32)
        return sparse.csr_array(sparse.csr_array((parts, (profiles, row_of_occasion))) @ table)

    def covariance(self, left: Floats, right: Floats | None = None) -> Floats:
        """Second moments of item columns, each item weighted by its popularity."""
        return self.gram(left, self.popularity, right)

    def gram(self, left: Floats, weights: Floats, right: Floats | None = None) -> Floats:
        """leftᵀ diag(weights) right, on the device."""
        sides = [on(self.device, side, side.dtype.type) for side in (left, right) if side is not None]
        return to_numpy(gram(sides[0], on(self.device, weights), sides[-1]))

    def product(self, matrix: Sparse, columns: Floats) -> Floats:
        """On the device, in single precision."""
        return (SparseRows(matrix, self.device) @ on(self.device, columns, np.float32)).cpu().numpy()


def _item_counts(shares: sparse.csr_array) -> Floats:
    """How many items each row holds, a lighter one counting as a part of the row's weightiest."""
    starts = shares.indptr[:-1]
    counts: Floats = np.add.reduceat(shares.data, starts, dtype=np.float64)
    return counts / np.maximum.reduceat(shares.data, starts)


def ridge(gram_matrix: Floats, moments: Floats, penalty: float | Floats) -> Floats:
    return np.linalg.solve(gram_matrix + penalty * np.eye(len(gram_matrix)), moments)
