"""Choosing negatives."""

from typing import Literal

import torch
from torch import Tensor

Sampler = Literal["euclidean", "inner-product", "uniform"]


def anti_preference_weights(preferences: Tensor, candidates: Tensor, sampler: Sampler) -> Tensor:
    """Algorithm 1, step 3: w = τ₂(τ₁(E(V|U,Y=1), v′)). [n, V] and [n, K, V] → [n, K]

    Euclidean similarity is reversed into the distance itself; an inner product s into e^(−s).
    """
    if sampler == "euclidean":
        return (candidates - preferences[:, None, :]).square().sum(2).sqrt() + 1e-12
    if sampler == "inner-product":
        return (-(candidates * preferences[:, None, :]).sum(2)).softmax(1) + 1e-12
    return torch.ones_like(candidates[:, :, 0])


@torch.no_grad()
def anti_preference_sample(
    preferences: Tensor, items: Tensor, candidates: int, sampler: Sampler = "euclidean"
) -> Tensor:
    """Algorithm 1: for each user one of K random items, drawn in proportion to its weight."""
    rows = torch.randint(len(items), (len(preferences), candidates), device=items.device)
    weights = anti_preference_weights(preferences.float(), items[rows], sampler)
    # The largest of weight / Exp(1) is a draw in proportion to the weights.
    race = weights / torch.empty_like(weights).exponential_()
    return rows.gather(1, race.argmax(1, keepdim=True))[:, 0]


def draw_between(starts: Tensor, stops: Tensor) -> Tensor:
    """A uniform integer in [start, stop) for each pair."""
    return starts + torch.randint(2**40, starts.shape, device=starts.device) % (stops - starts)


class NegativeSampler:
    """Draws items in proportion to given probabilities, spread evenly to lower the variance."""

    def __init__(self, probabilities: Tensor, count: int) -> None:
        probabilities = probabilities.double() / probabilities.double().sum()
        self._cumulative = probabilities.cumsum(0)
        self._count = count
        self._log_expected = (probabilities * count).log().float()

    def draw(self) -> tuple[Tensor, Tensor]:
        """Rows, and the log of how often each is expected among them."""
        device = self._cumulative.device
        jitter = torch.rand(self._count, dtype=torch.float64, device=device)
        points = (torch.arange(self._count, device=device) + jitter) / self._count
        rows = torch.searchsorted(self._cumulative, points).clamp(max=len(self._cumulative) - 1)
        return rows, self._log_expected[rows]
