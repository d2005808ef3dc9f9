"""Two parts of the paper that validation may switch on: NeuMF's MLP branch, and anti-preference negatives."""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from causpref.arrays import Floats
from causpref_training import losses
from causpref_training.default.cold import ColdModel
from causpref_training.default.prior import clearly_better
from causpref_training.default.sample import Sample
from causpref_training.loop import Schedule, optimise
from causpref_training.run import Run, to_numpy
from causpref_training.sampling import Proposal, draw_between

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


def with_anti_preference(model: ColdModel, offsets: Floats, run: Run) -> ColdModel:
    model = _copy(model)
    model.neumf.requires_grad_(False)
    model.fit(offsets, run, ANTI_SHARE, epochs=1)
    return model


def with_mlp(model: ColdModel, offsets: Floats, run: Run) -> ColdModel:
    """The branch starts at zero and learns what GMF leaves over."""
    model, sample = _copy(model), model.regression.space.sample
    model.neumf.requires_grad_(False)
    with run.seeded():
        model.neumf.set_mlp(_MLP)
    nn.init.zeros_(model.neumf.mlp[-1].get_parameter("weight"))
    schedule = Schedule(
        3, int(np.clip(sample.problem.user_count // 256, 25, 100)), 256, 0.02, anneal=True, mixed=True
    )
    optimise(EventLoss(model, offsets, sample, run, 64), sample.problem.user_count, schedule, run)
    return model


def helps(candidate: ColdModel, usual: ColdModel, offsets: Floats, held_out: Sample, run: Run) -> bool:
    """Whether held-out users' events are clearly likelier under `candidate`."""
    users = torch.arange(min(held_out.problem.user_count, 1500), device=run.device)

    def likelihoods(model: ColdModel) -> Floats:
        loss = EventLoss(model, offsets, held_out, run, 512)
        with torch.no_grad(), run.seeded():
            return -to_numpy(torch.cat([loss.by_user(part, 16) for part in users.split(128)]))

    gains, usual_gains = likelihoods(candidate), likelihoods(usual)
    return clearly_better(gains - _LEAST_GAIN, usual_gains, 2)
