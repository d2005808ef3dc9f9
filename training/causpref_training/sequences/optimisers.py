"""Muon for the units' matrices and Adam for the rest, which gets far in few passes over the data."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim import Adam, Optimizer, SparseAdam

from causpref.networks.caseq import CaseQ
from causpref_training.sequences.settings import SequenceTraining

BETAS = (0.9, 0.98)


def optimisers_for(model: CaseQ, settings: SequenceTraining) -> list[Optimizer]:
    """Only a batch's own items are updated, so a step costs about the same for any catalogue."""
    own = model.items.own
    matrices = [p for p in model.parameters() if p.ndim == 3 and p.shape[1] > 1]
    rest = [p for p in model.parameters() if p.numel() and p not in {own, *matrices}]
    items = SparseAdam([own], settings.learning_rate, BETAS)

    def decay_items(*_: object) -> None:
        assert own.grad is not None
        own.grad = own.grad.coalesce()
        own.data[own.grad.indices()[0]] *= 1 - items.param_groups[0]["lr"] * settings.item_decay

    items.register_step_pre_hook(decay_items)
    muon = StackedMuon(matrices, settings.matrix_rate, settings.matrix_decay)
    return [items, muon, Adam(rest, settings.learning_rate, BETAS)]


class StackedMuon(Optimizer):
    """Muon for stacks [K, m, n]. torch's own takes single matrices, in bfloat16, which most CPUs emulate."""

    def __init__(self, stacks: Iterable[nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(stacks, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for stack in group["params"]:
            momentum = self.state[stack].setdefault("momentum", torch.zeros_like(stack))
            momentum.lerp_(stack.grad, 1 - BETAS[0])
            stack.mul_(1 - group["lr"] * group["weight_decay"])
            stack.sub_(_orthogonalise(stack.grad.lerp(momentum, BETAS[0])), alpha=group["lr"])


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Bring each one's singular values near 1, by the Newton-Schulz iteration."""
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(4):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices
