"""What validation may change: the penalties, anti-preference negatives and NeuMF's MLP branch."""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from causpref.arrays import Floats
from causpref_training.default.cold import ColdModel
from causpref_training.default.weighting import Sample
from causpref_training.engine import losses
from causpref_training.engine.loop import Schedule, optimise
from causpref_training.engine.run import Run, to_numpy
from causpref_training.engine.sampling import Proposal, draw_between
from causpref_training.evaluation.metrics import standard_error
from causpref_training.validation import HeldOut

ANTI_SHARE = 0.25  # of the loss, when they are on
_MLP = (32,)
_LEAST_GAIN = 0.02  # in held-out log-likelihood an event, for a part to be worth its cost


class EventLoss(nn.Module):
    """One event of each user among sampled items. The MLP is not linear in the item, so means will not do."""

    def __init__(self, model: ColdModel, offsets: Floats, sample: Sample, run: Run, negatives: int) -> None:
        super().__init__()
        space, problem = model.regression.space, sample.problem
        self.neumf, self.preferences = model.neumf, model.preferences(sample, run)
        self.items, self.offsets = run.tensor(space.features), run.tensor(offsets)
        self.profile, self.weights = run.tensor(problem.profile_of_user), run.tensor(sample.weights)
        self.starts, self.chosen = run.tensor(problem.starts), run.tensor(problem.chosen)
        chances = run.tensor(space.sample.popularity + 0.3 / problem.item_count)
        self.proposal = Proposal(chances, negatives)

    def forward(self, users: Tensor) -> Tensor:
        return self.by_user(users, 4).mean()

    def by_user(self, users: Tensor, events: int) -> Tensor:
        preferences, (drawn, log_expected) = self.preferences[self.profile[users]], self.proposal.draw()
        liked = self.chosen[
            draw_between(*(self.starts[rows, None].expand(-1, events) for rows in (users, users + 1)))
        ]
        positive = (self.neumf(preferences, self.items[liked]) + self.offsets[liked]).mean(1)
        scores = self.neumf(preferences, self.items[drawn]) + self.offsets[drawn]
        return self.weights[users] * losses.sampled_listwise(positive, scores, log_expected)


def _copy(model: ColdModel) -> ColdModel:
    return replace(model, learner=copy.deepcopy(model.learner), neumf=copy.deepcopy(model.neumf))


def with_penalties(model: ColdModel, penalties: Floats, offsets: Floats, run: Run) -> ColdModel:
    model = replace(_copy(model), penalties=penalties)
    model.fit(offsets, run, epochs=1)
    return model


def with_anti_preference(model: ColdModel, offsets: Floats, run: Run) -> ColdModel:
    model = _copy(model)
    model.fit(offsets, run, ANTI_SHARE, epochs=1)
    return model


def with_mlp(model: ColdModel, offsets: Floats, run: Run) -> ColdModel:
    """The branch starts at zero and learns what GMF leaves over."""
    model, sample = _copy(model), model.regression.space.sample
    with run.seeded():
        model.neumf.set_mlp(_MLP)
    nn.init.zeros_(model.neumf.mlp[-1].get_parameter("weight"))
    schedule = Schedule(
        3, int(np.clip(sample.problem.user_count // 256, 60, 150)), 256, 0.02, anneal=True, mixed=True
    )
    optimise(EventLoss(model, offsets, sample, run, 64), sample.problem.user_count, schedule, run)
    return model


def ranks_better(
    candidate: ColdModel, usual: ColdModel, offsets: Floats, held_out: HeldOut, run: Run
) -> bool:
    """Penalties are judged by NDCG: the likelihood favours less shrinkage than suits the head of a list."""
    mean, items, own = map(run.tensor, (usual.regression.mean, usual.regression.space.features, offsets))

    @torch.no_grad()
    def ndcgs(model: ColdModel) -> Floats:
        def score(users: Tensor, rows: Tensor) -> Tensor:
            scores: Tensor = model.neumf(model.learner.expected_preference(users - mean), items[rows])
            return scores + own[rows]

        return held_out.ndcg_by_user(score, run)

    return _clearly_positive(ndcgs(candidate) - ndcgs(usual))


def _clearly_positive(gains: Floats) -> bool:
    return bool(gains.mean() > 2 * standard_error(gains))


def helps(candidate: ColdModel, usual: ColdModel, offsets: Floats, held_out: Sample, run: Run) -> bool:
    """Whether held-out users' events are clearly likelier under `candidate`."""
    users = torch.arange(min(held_out.problem.user_count, 1500), device=run.device)

    def likelihoods(model: ColdModel) -> Floats:
        loss = EventLoss(model, offsets, held_out, run, 512)
        with torch.no_grad(), run.seeded():
            return -to_numpy(torch.cat([loss.by_user(part, 16) for part in torch.split(users, 128)]))

    gains, usual_gains = likelihoods(candidate), likelihoods(usual)
    return _clearly_positive(gains - usual_gains - _LEAST_GAIN)
