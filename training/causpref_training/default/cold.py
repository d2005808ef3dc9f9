"""Fitting the DAG learner and NeuMF together, on users' features alone."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus
from torch.nn.utils import parametrize

from causpref.arrays import Floats
from causpref.networks.dag_learner import DagLearner
from causpref.networks.neumf import NeuMF
from causpref_training.data.click_model import ClickModel
from causpref_training.default.comparisons import PairSampler
from causpref_training.default.link import logistic_loss
from causpref_training.default.prior import Regression
from causpref_training.default.space import ItemFeatureSpace
from causpref_training.default.weighting import MOST_UNSAMPLED, WeightedInteractions
from causpref_training.engine import losses
from causpref_training.engine.algebra import SparseRows
from causpref_training.engine.loop import Schedule, cosine, optimise
from causpref_training.engine.run import Run, to_numpy
from causpref_training.engine.sampling import NegativeSampler, anti_preference_sample, draw_between

NEGATIVES = MOST_UNSAMPLED // 2
RECONSTRUCTION = 0.1  # its weight against ranking: ζ of equation 10
_BATCH = 1024
_PAIRS = 16 * _BATCH  # of a taken and a passed-over item, drawn for a step
_EXACT_STEPS = 10  # of an epoch, where nothing is sampled and so there is no noise to average out


def new_neumf(space: ItemFeatureSpace, run: Run) -> NeuMF:
    """Its towers come from the space and stay; ranking trains h and the offset."""
    with run.seeded():
        neumf = NeuMF(len(space.user_tower), len(space.item_tower), space.item_tower.shape[1]).to(run.device)
    neumf.user_tower.requires_grad_(False).copy_(run.tensor(space.user_tower))
    neumf.item_tower.requires_grad_(False).copy_(run.tensor(space.item_tower))
    neumf.user_bias.requires_grad_(False)
    return neumf


def new_learner(regression: Regression, penalties: Floats, run: Run) -> DagLearner:
    """Masked to the graph, and started a cautious part of the way to the first-order solution."""
    space = regression.space
    widths = regression.inputs.widths
    learner = DagLearner(widths, space.widths).to(run.device)
    nodes = learner.user_nodes
    columns = learner.user_columns
    mask = np.zeros(learner.mask.shape)
    first = np.zeros(learner.first.shape)
    mask[:nodes, nodes:] = regression.allowed
    mask[nodes:, nodes:] = 1 - np.eye(len(space.widths))
    start = regression.solve(penalties)
    reach = np.sqrt(((start @ space.covariance) * start).sum(1, keepdims=True))
    first[:columns, columns:] = start / (1 + reach / 2) @ np.linalg.pinv(space.item_tower)
    first[columns:, columns:] = space.item_weights
    learner.mask.copy_(run.tensor(mask))
    learner.first.data.copy_(run.tensor(first))
    return learner


class ColdLoss(nn.Module):
    """Listwise ranking + ζ × reconstruction + the prior, over a batch of profiles.

    GMF is linear in the item, so a profile's events enter through their mean item alone, and a step
    costs the same however many users and events stand behind it. Likings that came of showings are ranked
    against what their users passed over, and not against the catalogue.
    """

    def __init__(self, model: "ColdModel", item_bias: Floats, run: Run, anti_share: float = 0.0) -> None:
        super().__init__()
        space = model.regression.space
        weighted = model.regression.space.weighted
        self.learner = model.learner
        self.neumf = model.neumf
        self.anti_share = anti_share
        inputs = model.regression.inputs.of(weighted.data)
        self.slots = SparseRows(inputs.slots, run.device)
        self.basis = run.tensor(inputs.basis)
        self.mean_user = run.tensor(model.regression.mean)
        self.penalties = run.tensor(model.penalties / weighted.total_weight)
        self.items = run.tensor(space.features)
        self.item_bias = run.tensor(item_bias)
        self.weights = run.tensor(weighted.profile_weights / weighted.profile_weights.mean())
        shares = weighted.profile_shares
        self.mean_item = run.tensor(weighted.profile_means(space.features))
        self.found_item = self.mean_item
        self.found_bias = run.tensor(shares @ item_bias)
        self.found_parts = run.tensor(weighted.profile_found_parts)
        self.any_found = bool(weighted.found_popularity.any())
        self.pairs: PairSampler | None = None
        if model.clicks is not None:
            parts = weighted.profile_found_parts.clip(1e-2)
            self.found_item = run.tensor(weighted.profile_found_means(space.features) / parts[:, None])
            self.found_bias = run.tensor(weighted.profile_found_shares @ item_bias / parts)
            self.factors = run.tensor(space.factors)
            pairs = weighted.comparisons
            profiles = weighted.data.profile_of_event[pairs.events]
            weights = (
                pairs.weights * weighted.event_weights[pairs.events] / weighted.profile_weights[profiles]
            )
            self.pairs = PairSampler(pairs, model.clicks, profiles, len(parts), weights, run)
        self.starts = run.tensor(shares.indptr)
        self.item_indices = run.tensor(shares.indices)
        self.sampler = negative_sampler(weighted, run)
        self.counts = run.tensor(weighted.profile_counts) if weighted.saturated else None

    def forward(self, rows: Tensor) -> Tensor:
        users = self.slots.rows_times(rows, self.basis) - self.mean_user
        preferences = self.learner.expected_preference(users)
        loss = ((self.mean_item[rows] - preferences) @ self.neumf.user_tower).square().sum(1)
        loss = RECONSTRUCTION * loss / 2
        if self.any_found:
            loss = loss + self.found_parts[rows] * self._among_catalogue(rows, preferences)
        if self.pairs is not None:
            loss = loss + self._among_shown(self.pairs, rows, preferences)
        total = (self.weights[rows] * loss).mean() + self._prior()
        return (
            total + self.anti_share * self._anti_preference(rows, preferences) if self.anti_share else total
        )

    def _among_catalogue(self, rows: Tensor, preferences: Tensor) -> Tensor:
        positive: Tensor = (
            self.neumf(preferences, self.found_item[rows][:, None])[:, 0] + self.found_bias[rows]
        )
        if self.counts is not None:
            scores = self.neumf(preferences, self.items) + self.item_bias
            return logistic_loss(positive, scores, self.counts[rows])
        if self.sampler is None:
            return self._log_total(preferences, self.items, self.item_bias) - positive
        drawn, log_expected = self.sampler.draw()
        others = self._log_total(preferences, self.items[drawn], self.item_bias[drawn] - log_expected)
        return torch.logaddexp(others, positive) - positive  # as `losses.sampled_listwise`

    def _among_shown(self, pairs: PairSampler, rows: Tensor, preferences: Tensor) -> Tensor:
        taken, passed, margins = pairs.draw(rows, max(_PAIRS // len(rows), 8))
        queries = self.neumf.queries(preferences)[:, None, :-1]
        leads = (queries * (self.factors[taken] - self.factors[passed])).sum(2) + margins
        return pairs.totals[rows] * softplus(-leads).mean(1)

    def _log_total(self, preferences: Tensor, items: Tensor, biases: Tensor) -> Tensor:
        """[n]: the log-sum-exp of the scores of these items."""
        neumf = self.neumf
        total, expected = losses.softmax_means(
            neumf.queries(preferences), neumf.vectors(items), biases, items
        )
        score: Tensor = neumf(preferences, expected[:, None])[:, 0]
        return total + (score - score.detach())

    def _prior(self) -> Tensor:
        start = self.learner.user_columns
        direct = self.learner.input_weights()[:start, start:] @ self.neumf.item_tower
        return (self.penalties * direct.square() * (self.neumf.h.square() + RECONSTRUCTION)).sum() / 2

    def _anti_preference(self, rows: Tensor, preferences: Tensor) -> Tensor:
        liked = self.item_indices[draw_between(self.starts[rows], self.starts[rows + 1])]
        pair = torch.stack([liked, anti_preference_sample(preferences, self.items, 5)], 1)
        return losses.bpr(*(self.neumf(preferences, self.items[pair]) + self.item_bias[pair]).unbind(1))


def negative_sampler(
    weighted: WeightedInteractions, run: Run, count: int = NEGATIVES
) -> NegativeSampler | None:
    """None where scoring the whole catalogue is as cheap as sampling it."""
    if weighted.data.item_count <= 2 * count:
        return None
    return NegativeSampler(run.tensor(weighted.smoothed_popularity), count)


class _InSteps(nn.Module):
    """Lets Adam move each weight in steps of its likely size. A step of zero holds a weight fixed."""

    def __init__(self, start: Tensor, steps: Tensor) -> None:
        super().__init__()
        self.start = start.detach().clone()
        self.steps = steps

    def forward(self, moves: Tensor) -> Tensor:
        return self.start + moves * self.steps

    def right_inverse(self, weights: Tensor) -> Tensor:
        return torch.zeros_like(weights)


@dataclass(frozen=True)
class ColdModel:
    regression: Regression
    penalties: Floats  # [columns, factors]
    learner: DagLearner
    neumf: NeuMF
    clicks: ClickModel | None = None  # where some likings came of showings

    @torch.no_grad()
    def preferences(self, weighted: WeightedInteractions, run: Run) -> Tensor:
        """[profiles, V], centred."""
        inputs = self.regression.inputs.of(weighted.data)
        linear = self.learner.expected_preference
        preferences = SparseRows(inputs.slots, run.device) @ linear(run.tensor(inputs.basis))
        return preferences.sub_(linear(run.tensor(self.regression.mean[None])))

    @torch.no_grad()
    def queries(self, weighted: WeightedInteractions, run: Run) -> Floats:
        """[profiles, factors]"""
        return to_numpy(self.neumf.queries(self.preferences(weighted, run))[:, :-1])

    def lifts(self, weighted: WeightedInteractions, run: Run) -> Floats:
        """[daily showings]: the personal part of each one's score; 0 for a viewer who has no liking."""
        shown = weighted.data.daily_showings.showings
        queries = self.queries(weighted, run)
        factors = self.regression.space.factors
        profiles = weighted.profile_of_showing
        lifts = np.zeros(shown.size)
        for rows in np.array_split(np.flatnonzero(profiles >= 0), shown.size // 50_000 + 1):
            lifts[rows] = np.einsum("nf,nf->n", queries[profiles[rows]], factors[shown.items[rows]])
        return lifts

    def direct_weights(self) -> Floats:
        """[columns, factors]: what each input column adds to the query."""
        start = self.learner.user_columns
        return to_numpy(self.learner.input_weights()[:start, start:] @ self.neumf.item_tower * self.neumf.h)

    def fit(self, item_bias: Floats, run: Run, anti_share: float = 0.0, epochs: int = 4) -> None:
        """Move the user → item weights to the posterior's peak; item → item ones are there already."""
        if not self.regression.allowed.any():
            return
        weighted = self.regression.space.weighted
        data = weighted.data
        profiles = int(weighted.summed(len(weighted.data.profiles)))
        steps = int(np.clip(min(profiles, data.everyone.users) // _BATCH, 20, 100))
        if profiles <= _BATCH and data.item_count <= MOST_UNSAMPLED and self.clicks is None:
            steps = _EXACT_STEPS
        schedule = Schedule(epochs, steps, _BATCH, 0.15, decay=cosine, rates={"neumf": 0.01})
        parametrize.register_parametrization(
            self.learner, "first", _InSteps(self.learner.first, run.tensor(self._steps()))
        )
        try:
            optimise(ColdLoss(self, item_bias, run, anti_share), len(data.profiles), schedule, run)
        finally:
            parametrize.remove_parametrizations(self.learner, "first")

    def _steps(self) -> Floats:
        regression = self.regression
        space = self.regression.space
        start = self.learner.user_columns
        posterior_sd = (np.diag(regression.spread).clip(0)[:, None] + self.penalties) ** -0.5
        likely = posterior_sd + 0.3 * np.abs(self.direct_weights())
        steps = np.zeros(self.learner.first.shape)
        steps[:start, start:] = np.sqrt(likely**2 @ np.linalg.pinv(space.item_tower) ** 2)
        return steps
