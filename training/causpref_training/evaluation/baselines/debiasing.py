"""Baselines that undo popularity bias, each on NeuMF networks that read features."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, normalize
from torch.nn.utils import parameters_to_vector

from causpref_training.data.interactions import Interactions
from causpref_training.engine import losses
from causpref_training.engine.run import Run
from causpref_training.engine.sampling import draw_between
from causpref_training.evaluation.baselines.pairwise import Pairwise

_LEAST_PROPENSITY = 0.05
_UNBIASED_SHARE = 0.1  # of the events, for CausE's second network
_MARGIN = 2  # DICE's negative has this many times the positive's users, or the positive its
_DISCREPANCY = 0.01


class InversePropensity(Pairwise):
    """IPS: each event's loss is divided by its item's propensity, (audience / the largest)^power, clipped."""

    def __init__(self, data: Interactions, run: Run, power: float) -> None:
        super().__init__(data, run)
        self.network = self.new_network()
        propensities = (self.item_user_counts / self.item_user_counts.max()).pow(power)
        self.weights = 1 / propensities.clamp(min=_LEAST_PROPENSITY)

    def forward(self, events: Tensor) -> Tensor:
        users, items = self.pairs(events)
        positive, negative = self.network(self.users[users], self.items[items]).unbind(1)
        weights = self.weights[items[:, 0]]
        return -(weights * logsigmoid(positive - negative)).sum() / weights.sum()


class CausE(Pairwise):
    """A second network learns from a small sample in which all items are about equally exposed.

    A penalty on the distance between the two networks' weights carries that over to the first.
    """

    def __init__(self, data: Interactions, run: Run, tie: float) -> None:
        super().__init__(data, run)
        self.network = self.new_network()
        self.unbiased = self.new_network()
        self.tie = tie
        self.unbiased.load_state_dict(self.network.state_dict())
        # The smallest keys are a sample without replacement, weighted by each item's inverse popularity.
        keys = torch.empty(len(self.item_indices), device=run.device).exponential_()
        keys *= self.item_user_counts[self.item_indices]
        self.sample = keys.argsort()[: int(len(keys) * _UNBIASED_SHARE) + 1]

    def forward(self, events: Tensor) -> Tensor:
        drawn = self.sample[torch.randint(len(self.sample), (len(events) // 4 + 1,), device=events.device)]
        difference = parameters_to_vector(self.network.parameters()) - parameters_to_vector(
            self.unbiased.parameters()
        )
        return (
            self.bpr(self.network, events)
            + self.bpr(self.unbiased, drawn)
            + self.tie * difference.square().sum()
        )


class Dice(Pairwise):
    """A score is interest plus conformity, told apart by negatives clearly more or less popular.

    Choosing the less popular item shows interest and counts against conformity; choosing the more popular
    counts for conformity.
    """

    def __init__(self, data: Interactions, run: Run, weight: float) -> None:
        super().__init__(data, run)
        self.interest = self.new_network(())
        self.conformity = self.new_network(())
        self.weight = weight
        self.ascending, self.by_user_count = self.item_user_counts.sort(stable=True)

    def forward(self, events: Tensor) -> Tensor:
        users, rows = self.pairs(events, self.negatives(self.item_indices[events]))
        users = self.users[users]
        items = self.items[rows]
        interest = self.interest(users, items)
        conformity = self.conformity(users, items)
        against_crowd = self.item_user_counts[rows[:, 1]] > self.item_user_counts[rows[:, 0]]
        sign = 1 - 2 * against_crowd.float()
        causes = against_crowd * logsigmoid(interest[:, 0] - interest[:, 1])
        causes = causes + logsigmoid(sign * (conformity[:, 0] - conformity[:, 1]))
        ours, theirs = (normalize(part.vectors(items[:, 0])) for part in (self.interest, self.conformity))
        alike = (ours * theirs).sum(1).square().mean()
        click = losses.bpr(*(interest + conformity).unbind(1))
        return click - self.weight * causes.mean() + _DISCREPANCY * alike

    def negatives(self, positives: Tensor) -> Tensor:
        """Uniform among items beyond the margin on either side; among all, where there is none."""
        user_counts = self.item_user_counts[positives]
        count = len(self.ascending)
        below = torch.searchsorted(self.ascending, user_counts // _MARGIN, right=True)
        above = torch.searchsorted(self.ascending, user_counts * _MARGIN) - count
        stops = torch.where(below > above, below, count)
        return self.by_user_count[draw_between(above, stops)]  # a negative index counts from the top

    def score(self, users: Tensor, user_rows: Tensor, items: Tensor, item_rows: Tensor) -> Tensor:
        scores: Tensor = self.interest(users, items) + self.conformity(users, items)
        return scores
