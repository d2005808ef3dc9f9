"""Users as the samples. One user's events are alike, so a thousand of them are not a thousand votes."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
import torch
from scipy import sparse

from causpref.arrays import Floats, Rows
from causpref_training.backtest.held_out import K
from causpref_training.backtest.metrics import ideal_gain
from causpref_training.data.click_model import ClickModel, fit_click_model
from causpref_training.data.impressions import shown_share
from causpref_training.data.interactions import Interactions
from causpref_training.default.comparisons import Comparisons
from causpref_training.engine.algebra import Sparse, SparseRows, gram, on
from causpref_training.engine.collectives import summed_array
from causpref_training.engine.run import to_numpy

MOST_UNSAMPLED = 2048  # items
_ACTIVITY_POWER = 0.8  # how a user's weight grows with their items, once those would fill a list
_COMMON = 1 / 3  # of the users, who choose a common item
_SATURATED = 0.15  # of all choices: where more go to common items, a softmax fits badly
_REJECTION_POWER = 2.0  # so that an item which half its users reject keeps a quarter of its chance
_UNCHOSEN = 0.3  # times the mean popularity, added to each item's
_CPU = torch.device("cpu")


class Occasions(NamedTuple):
    """A row for each user in each of their contexts, user by user. Without context, the users."""

    users: Rows
    profiles: Rows
    weights: Floats  # a user's sum to the user's weight
    shares: sparse.csr_array  # [occasions, items]: each row sums to 1
    of_event: Rows


@dataclass(frozen=True)
class WeightedInteractions:
    """A *found* liking is one that came of no showing, so that it is a choice among the whole catalogue."""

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

    def summed(self, local: Floats | Rows | float) -> Floats:
        """A sum over these users, with those of any other processes added. All must ask in step."""
        return summed_array(local, self.device) if self.data.totals else np.asarray(local)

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
            users = np.arange(data.user_count)
            return Occasions(users, data.profile_of_user, self.weights, self.shares, data.user_of_event)
        keys, rows = np.unique(data.user_of_event * count + data.profile_in_context, return_inverse=True)
        weights = np.bincount(rows, self.event_weights).astype(np.float64)
        parts = (self.event_weights / weights[rows]).astype(np.float32)
        shares = sparse.csr_array((parts, (rows, data.item_indices)), (len(keys), data.item_count))
        return Occasions(keys // count, keys % count, weights, shares, rows)

    @cached_property
    def aversion(self) -> sparse.csr_array:
        """[users, items]: each rejection's share of the weight of all that its user chose or rejected."""
        users, items, weights, _ = self.data.rejections.at(self.data.rejections.users >= 0)
        totals = self._totals + np.bincount(users, weights, self.data.user_count)
        return sparse.csr_array(
            ((weights / totals[users]).astype(np.float32), (users, items)), self.shares.shape
        )

    @cached_property
    def shown_share(self) -> float:
        """Of all the processes' likings."""
        return shown_share(*self.summed(np.array(self.data.liking_counts)).tolist())

    @cached_property
    def clicks(self) -> ClickModel | None:
        """Before anything personal is known. None if no liking came of a showing."""
        return fit_click_model(self.data, summed=self.summed) if self.shown_share else None

    @cached_property
    def comparisons(self) -> Comparisons:
        """Weighted so that a shown liking says as much as a found one, on average."""
        data = self.data
        clock = [column.name for column in data.schema.context_columns if column.name in data.schema.clock]
        pairs = Comparisons.of(data, clock)
        sums = [self.event_weights[data.was_shown].sum(), self.event_weights[pairs.events] @ pairs.weights]
        likings, compared = self.summed(np.array(sums))
        return pairs._replace(weights=pairs.weights * (2 * likings / max(compared, 0.1 * likings, 1e-9)))

    @cached_property
    def profile_of_showing(self) -> Rows:
        """[daily showings]: that of a liking which it is compared with, or else its user's first, or -1."""
        data = self.data
        pairs = self.comparisons
        profiles: Rows = np.r_[data.profile_of_user, -1][pairs.showings.users]
        profiles[pairs.taken] = profiles[pairs.passed] = data.profile_of_event[pairs.events]
        return profiles

    @cached_property
    def found_shares(self) -> sparse.csr_array:
        """[occasions, items]: the part of their `shares` that was found."""
        if not self.shown_share:
            return self.occasions.shares
        data = self.data
        (found,) = (~data.was_shown).nonzero()
        shape = (len(data.item_indices), data.item_count)
        chosen = sparse.csr_array((np.ones(len(found), np.float32), (found, data.item_indices[found])), shape)
        return self._by_occasion(chosen)

    @cached_property
    def contrasts(self) -> sparse.csr_array:
        """[occasions, items]: for the shown likings, what was taken less what was to be expected."""
        if self.clicks is None:
            return cast(sparse.csr_array, sparse.csr_array(self.occasions.shares.shape, dtype=np.float32))
        return self._by_occasion(self.comparisons.contrasts(self.clicks, self.data))

    def _by_occasion(self, by_event: sparse.csr_array) -> sparse.csr_array:
        rows = self.occasions.of_event
        parts = (self.event_weights / self.occasions.weights[rows]).astype(np.float32)
        return sparse.csr_array(sparse.csr_array((parts, (rows, np.arange(len(rows))))) @ by_event)

    def surplus(self, rows: Rows) -> sparse.csr_array:
        """[these occasions, items]: choices less rejections and exposure, which an edge must explain."""
        users = self.occasions.users[rows]
        found = self.found_shares[rows]
        net = found - self.aversion[users]
        exposure = None if self.data.exposure is None else self.data.exposure[users]
        if self.shown_share:
            net = net + self.contrasts[rows]
            exposure = None if exposure is None else sparse.diags_array(found.sum(1)) @ exposure
        return sparse.csr_array(net if exposure is None else net - exposure)

    def net_shares(self, users: Rows) -> sparse.csr_array:
        """[these users, items]: their found likings and contrasts, less their rejections."""
        if not self.shown_share:
            return sparse.csr_array(self.shares[users] - self.aversion[users])
        occasions = self.occasions
        parts = (occasions.weights / self.weights[occasions.users]).astype(np.float32)
        by_user = sparse.csr_array((parts, (occasions.users, np.arange(len(parts)))))[users]
        return sparse.csr_array(by_user @ (self.found_shares + self.contrasts) - self.aversion[users])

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

    @cached_property
    def found_popularity(self) -> Floats:
        """[items]: the part of `popularity` that is owed to found likings."""
        if not self.shown_share:
            return self.popularity
        shares: Floats = self.summed(self.occasions.weights @ self.found_shares) / self.total_weight
        return shares

    @property
    def smoothed_popularity(self) -> Floats:
        return self.popularity + _UNCHOSEN / self.data.item_count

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
        _, profiles, weights, shares, _ = self.occasions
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
        """[items]: from the found likings' popularity alone, on the scale of the link."""
        others = 1 - self._reach.clip(max=0.99) if self.saturated else 1
        bias: Floats = np.log((self.found_popularity + _UNCHOSEN / self.data.item_count) / others)
        return bias

    @cached_property
    def profile_shares(self) -> sparse.csr_array:
        """[profiles, items]: `shares` averaged over the users of each profile."""
        return self._by_profile(np.arange(len(self.occasions.users)), self.occasions.shares)

    @cached_property
    def profile_found_shares(self) -> sparse.csr_array:
        """[profiles, items]: likewise `found_shares`."""
        if not self.shown_share:
            return self.profile_shares
        return self._by_profile(np.arange(len(self.occasions.users)), self.found_shares)

    @cached_property
    def profile_found_parts(self) -> Floats:
        """[profiles]: the share of each one's likings that were found."""
        return self.profile_found_shares.sum(1) if self.shown_share else np.ones(len(self.profile_weights))

    @cached_property
    def profile_contrasts(self) -> sparse.csr_array:
        """[profiles, items]: likewise `contrasts`."""
        return self._by_profile(np.arange(len(self.occasions.users)), self.contrasts)

    @cached_property
    def profile_aversion(self) -> sparse.csr_array:
        """[profiles, items]: likewise `aversion`."""
        return self._by_profile(self.occasions.users, self.aversion)

    def profile_means(self, columns: Floats) -> Floats:
        """[profiles, columns]: each one's mean choice, less what was open to it. `columns` are centred."""
        means = self.profile_found_means(columns)
        if not self.shown_share:
            return means
        usual_found = self.found_popularity @ columns / max(self.found_popularity.sum(), 1e-12)
        means -= np.outer(self.profile_found_parts, usual_found)
        contrasts = self.product(self.profile_contrasts, columns)
        means += contrasts - self.summed(self.profile_weights @ contrasts) / self.total_weight
        return means

    def profile_found_means(self, columns: Floats) -> Floats:
        """[profiles, columns]: the found items by their shares, less what each rejects more than usual."""
        means = self.product(self.profile_found_shares, columns)
        if self.summed(self.aversion.nnz):
            rejected = self.profile_aversion @ columns
            means -= rejected - self.summed(self.profile_weights @ rejected) / self.total_weight
        return means

    def _by_profile(self, row_of_occasion: Rows, table: sparse.csr_array) -> sparse.csr_array:
        _, profiles, weights, _, _ = self.occasions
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
