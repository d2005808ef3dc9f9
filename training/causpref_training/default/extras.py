"""What validation may change: the penalties, anti-preference negatives and NeuMF's MLP branch."""

import copy
from dataclasses import replace

import numpy as np
import torch
from scipy.special import log_expit
from torch import Tensor, nn

from causpref.arrays import Floats
from causpref_training.backtest.comparison import clearly_positive
from causpref_training.backtest.held_out import HeldOut
from causpref_training.default.cold import ColdModel
from causpref_training.default.weighting import WeightedInteractions
from causpref_training.engine import losses
from causpref_training.engine.loop import Schedule, cosine, optimise
from causpref_training.engine.run import Run, to_numpy
from causpref_training.engine.sampling import NegativeSampler, draw_between

ANTI_SHARE = 0.25  # of the loss, when they are on
_MLP = (32,)
_LEAST_GAIN = 0.02  # in held-out log-likelihood an event, for a part to be worth its cost


class EventLoss(nn.Module):
    """One event of each user among sampled items. The MLP is not linear in the item, so means will not do."""

    def __init__(
        self, model: ColdModel, item_bias: Floats, weighted: WeightedInteractions, run: Run, negatives: int
    ) -> None:
        super().__init__()
        space = model.regression.space
        data = weighted.data
        self.neumf = model.neumf
        self.preferences = model.preferences(weighted, run)
        self.items = run.tensor(space.features)
        self.item_bias = run.tensor(item_bias)
        self.profile = run.tensor(data.profile_of_event)
        self.weights = run.tensor(weighted.weights)
        self.event_weights = run.tensor(data.weights)
        self.starts = run.tensor(data.starts)
        self.item_indices = run.tensor(data.item_indices)
        self.sampler = NegativeSampler(run.tensor(space.weighted.smoothed_popularity), negatives)

    def forward(self, users: Tensor) -> Tensor:
        return self.by_user(users, 4).mean()

    def by_user(self, users: Tensor, events: int) -> Tensor:
        """Of the events drawn for a user, those count that have the context of the first."""
        drawn, log_expected = self.sampler.draw()
        drawn_events = draw_between(
            *(self.starts[rows, None].expand(-1, events) for rows in (users, users + 1))
        )
        profiles = self.profile[drawn_events]
        liked = self.item_indices[drawn_events]
        preferences = self.preferences[profiles[:, 0]]
        weights = self.event_weights[drawn_events] * (profiles == profiles[:, :1])
        positive = self.neumf(preferences, self.items[liked]) + self.item_bias[liked]
        positive = (positive * weights).sum(1) / weights.sum(1)
        scores = self.neumf(preferences, self.items[drawn]) + self.item_bias[drawn]
        return self.weights[users] * losses.sampled_listwise(positive, scores, log_expected)


def _copy(model: ColdModel) -> ColdModel:
    return replace(model, learner=copy.deepcopy(model.learner), neumf=copy.deepcopy(model.neumf))


def with_penalties(model: ColdModel, penalties: Floats, item_bias: Floats, run: Run) -> ColdModel:
    model = replace(_copy(model), penalties=penalties)
    model.fit(item_bias, run, epochs=1)
    return model


def with_anti_preference(model: ColdModel, item_bias: Floats, run: Run) -> ColdModel:
    model = _copy(model)
    model.fit(item_bias, run, ANTI_SHARE, epochs=1)
    return model


def with_mlp(model: ColdModel, item_bias: Floats, run: Run) -> ColdModel:
    """The branch starts at zero and learns what GMF leaves over."""
    weighted = model.regression.space.weighted
    model = _copy(model)
    with run.seeded():
        model.neumf.set_mlp(_MLP)
    nn.init.zeros_(model.neumf.mlp[-1].get_parameter("weight"))
    schedule = Schedule(
        3, int(np.clip(weighted.data.everyone.users // 256, 60, 150)), 256, 0.02, decay=cosine, mixed=True
    )
    optimise(EventLoss(model, item_bias, weighted, run, 64), weighted.data.user_count, schedule, run)
    return model


def ranks_better(
    candidate: ColdModel, current: ColdModel, item_bias: Floats, held_out: HeldOut, run: Run
) -> bool:
    """Penalties are judged by NDCG: the likelihood favours less shrinkage than suits the head of a list."""
    mean = run.tensor(current.regression.mean)
    items = run.tensor(current.regression.space.features)
    biases = run.tensor(item_bias)

    @torch.no_grad()
    def ndcgs(model: ColdModel) -> Floats:
        def score(users: Tensor, rows: Tensor) -> Tensor:
            scores: Tensor = model.neumf(model.learner.expected_preference(users - mean), items[rows])
            return scores + biases[rows]

        return held_out.ndcg_by_user(score, run)

    return clearly_positive(ndcgs(candidate) - ndcgs(current))


def compares_better(
    candidate: ColdModel, current: ColdModel, held_out: WeightedInteractions, run: Run
) -> bool:
    """Whether `candidate` is clearly better at telling which shown items the held-out users took."""
    assert current.clicks is not None
    pairs = held_out.comparisons
    usual = current.clicks.log_odds(pairs.showings)
    weights = pairs.weights * held_out.event_weights[pairs.events]

    def likelihoods(model: ColdModel) -> Floats:
        by_pair = weights * log_expit(pairs.differences(usual + model.lifts(held_out, run)))
        users = held_out.data.user_of_event[pairs.events]
        return np.bincount(users, by_pair, held_out.data.user_count).astype(np.float64)

    return clearly_positive(likelihoods(candidate) - likelihoods(current))


def helps(
    candidate: ColdModel, current: ColdModel, item_bias: Floats, held_out: WeightedInteractions, run: Run
) -> bool:
    """Whether held-out users' events are clearly likelier under `candidate`."""
    if current.regression.space.weighted.saturated:  # a softmax's likelihood would reward undoing the link
        return ranks_better(candidate, current, item_bias, HeldOut(held_out.data), run)
    users = torch.arange(min(held_out.data.user_count, 1500), device=run.device)

    def likelihoods(model: ColdModel) -> Floats:
        loss = EventLoss(model, item_bias, held_out, run, 512)
        with torch.no_grad(), run.seeded():
            return -to_numpy(torch.cat([loss.by_user(part, 16) for part in torch.split(users, 128)]))

    gains = likelihoods(candidate)
    current_gains = likelihoods(current)
    return clearly_positive(gains - current_gains - _LEAST_GAIN)
