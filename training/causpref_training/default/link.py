"""Choice without replacement: a user with n items holds each with probability σ(score + their level).

A softmax lets one item take all of a user's choices, though it can be only one of the n. That matters where
many users choose the same item. Elsewhere the two links are the same, and the softmax is cheaper.
"""

import torch
from torch import Tensor
from torch.nn.functional import softplus

_NEWTON_STEPS = 4


@torch.no_grad()
def _levels(scores: Tensor, counts: Tensor) -> Tensor:
    """[n, 1]: what to add to each row of scores for its probabilities to sum to its count."""
    levels = (counts.log() - scores.logsumexp(1))[:, None]
    for _ in range(_NEWTON_STEPS):
        held = (scores + levels).sigmoid()
        slope = (held * (1 - held)).sum(1).clamp(min=1e-6)
        levels += ((counts - held.sum(1)) / slope).clamp(-2, 2)[:, None]
    return levels


def logistic_shares(scores: Tensor, counts: Tensor) -> Tensor:
    """[n, items]: each item's expected share of a user's `counts` choices."""
    return (scores + _levels(scores, counts)).sigmoid() / counts[:, None]


def logistic_loss(positive: Tensor, scores: Tensor, counts: Tensor) -> Tensor:
    """Each user's negative log-likelihood a choice, from their mean `positive` score among all `scores`."""
    levels = _levels(scores, counts)
    return softplus(scores + levels).sum(1) / counts - levels[:, 0] - positive
