"""Fitting the DAG learner and NeuMF together, on users' features alone."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from causpref.arrays import Floats
from causpref.networks.dag_learner import DagLearner
from causpref.networks.neumf import NeuMF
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
_ZETA = 0.1  # reconstruction against ranking, as in equation 10
_BATCH = 1024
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
    costs the same however many users and events stand behind it.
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
        self.mean_bias = run.tensor(shares @ item_bias)
        self.starts = run.tensor(shares.indptr)
        self.item_indices = run.tensor(shares.indices)
        self.sampler = negative_sampler(weighted, run)
        self.counts = run.tensor(weighted.profile_counts) if weighted.saturated else None

    def forward(self, rows: Tensor) -> Tensor:
        users = self.slots.rows_times(rows, self.basis) - self.mean_user
        preferences = self.learner.expected_preference(users)
        liked = self.mean_item[rows]
        positive = self.neumf(preferences, liked[:, None])[:, 0] + self.mean_bias[rows]
        if self.counts is not None:
            loss = logistic_loss(
                positive, self.neumf(preferences, self.items) + self.item_bias, self.counts[rows]
            )
        elif self.sampler is None:
            loss = self._log_total(preferences, self.items, self.item_bias) - positive
        else:
            drawn, log_expected = self.sampler.draw()
            others = self._log_total(preferences, self.items[drawn], self.item_bias[drawn] - log_expected)
            loss = torch.logaddexp(others, positive) - positive  # as `losses.sampled_listwise`
        loss = loss + _ZETA * ((liked - preferences) @ self.neumf.user_tower).square().sum(1) / 2
        total = (self.weights[rows] * loss).mean() + self._prior()
        return (
            total + self.anti_share * self._anti_preference(rows, preferences) if self.anti_share else total
        )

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
        return (self.penalties * direct.square() * (self.neumf.h.square() + _ZETA)).sum() / 2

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
    """Lets Adam move each weight in steps of its own likely size. A step of zero holds a weight fixed."""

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

    @torch.no_grad()
    def preferences(self, weighted: WeightedInteractions, run: Run) -> Tensor:
        """[profiles, V], centred."""
        inputs = self.regression.inputs.of(weighted.data)
        linear = self.learner.expected_preference
        preferences = SparseRows(inputs.slots, run.device) @ linear(run.tensor(inputs.basis))
        return preferences.sub_(linear(run.tensor(self.regression.mean[None])))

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
        if profiles <= _BATCH and data.item_count <= MOST_UNSAMPLED:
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
