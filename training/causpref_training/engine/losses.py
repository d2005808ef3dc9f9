"""The terms of the paper's equations 7 to 10, and the listwise loss of the default model."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

_BLOCK = 256  # queries


def reconstruction(x: Tensor, rebuilt: Tensor) -> Tensor:
    """‖X − g(X)‖²_F / N, equation 7."""
    return (x - rebuilt).square().sum() / len(x)


def acyclicity(squared_adjacency: Tensor) -> Tensor:
    """(tr e^(Â∘Â) − d)², equation 7: zero exactly when the graph has no cycle.

    The exponential is its power series to the fourth power of Â∘Â / 256, squared eight times;
    `torch.matrix_exp` would wait for the device at every step.
    """
    small = squared_adjacency.double() / 256
    term = exponential = torch.eye(len(small), dtype=small.dtype, device=small.device)
    for power in range(1, 5):
        term = term @ small / power
        exponential = exponential + term
    for _ in range(8):
        exponential = exponential @ exponential
    return (exponential.diagonal().sum() - len(small)).square().float()


def sparsity(input_weights: Tensor) -> Tensor:
    """‖W₁‖₁, equation 7."""
    return input_weights.abs().sum()


def weight_decay(later_weights: Iterable[Tensor]) -> Tensor | int:
    """‖{W_h}‖₂² over h = 2 … H, equation 7."""
    return sum(weights.square().sum() for weights in later_weights)


def no_item_to_user(adjacency: Tensor, user_nodes: int) -> Tensor:
    """L_zero, equation 8: the weight of all item → user edges."""
    return adjacency[user_nodes:, :user_nodes].sum()


def no_root(adjacency: Tensor, user_nodes: int) -> Tensor:
    """L_nor, equation 8: −Σ log of the weight into each item node."""
    return -(adjacency[:, user_nodes:].sum(0) + 1e-8).log().sum()


def bpr(positive: Tensor, negative: Tensor) -> Tensor:
    """−log σ(μ(u, v) − μ(u, v″)), equation 9, as a mean over the pairs."""
    return -logsigmoid(positive - negative).mean()


@torch.no_grad()
def softmax_means(queries: Tensor, vectors: Tensor, biases: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
    """Each query's log-sum-exp over `queries @ vectors.T + biases`, and its softmax-weighted mean of `items`.

    If a score is linear in the item, the log-sum-exp has the same gradient as the score of that mean item.
    So autograd need not keep the matrix of scores, and a CPU can compute it in blocks that fit its cache.
    """
    totals = []
    means = []
    for block in torch.split(queries, _BLOCK if queries.is_cpu else len(queries)):
        scores = torch.addmm(biases, block, vectors.T)
        top = scores.amax(1, keepdim=True)
        total = scores.sub_(top).exp_().sum(1, keepdim=True)
        totals.append(top + total.log())
        means.append(scores @ items / total)
    return torch.cat(totals)[:, 0], torch.cat(means)


def sampled_listwise(positive: Tensor, scores: Tensor, log_expected: Tensor) -> Tensor:
    """Each user's softmax cross-entropy, from their mean `positive` score [n] and `scores` of sampled items.

    Each is corrected by the log of its expected number of draws.
    The positive joins the sum, which keeps the loss above zero when the sample misses a user's niche.
    """
    return torch.logaddexp((scores.float() - log_expected).logsumexp(1), positive.float()) - positive
