"""The update rule and its schedule, chosen to get far in few passes over the data."""

from dataclasses import dataclass

import torch
from torch import Tensor

from causpref.networks.caseq import CaseQ
from causpref_training.sequences.settings import SequenceTraining

BETAS = (0.9, 0.98)
WARM_UP_STEPS = 30
DECAYING_SHARE = 0.7


@dataclass(frozen=True)
class Schedule:
    """A short rise, a plateau, then a straight fall from `height` at step `turn` to nothing at `end`."""

    turn: int
    end: int
    height: float = 1

    @classmethod
    def over(cls, steps: int, height: float = 1) -> "Schedule":
        return cls(int(steps * (1 - DECAYING_SHARE)), steps, height)

    def at(self, step: int) -> float:
        rise = (step + 1) / min(WARM_UP_STEPS, self.turn + 1)
        return self.height * min(rise, 1, (self.end - step) / (self.end - self.turn))

    def cut_short(self, step: int, end: int) -> "Schedule":
        """Fall from the rate at `step` to nothing at an earlier `end`."""
        return Schedule(step, end, self.at(step))


class Optimizer:
    """Muon for the units' matrices, and Adam for the rest. Only a batch's own items are updated."""

    def __init__(self, model: CaseQ, settings: SequenceTraining) -> None:
        self._settings, self._own = settings, model.items.own
        self._weights = dict(model.named_parameters())
        self.state: dict[str, Tensor] = {"visits": self._own.new_zeros(len(self._own), 1)}
        for name, weight in self._weights.items():
            self.state[f"mean.{name}"] = torch.zeros_like(weight)
            if not _is_matrices(weight):
                self.state[f"square.{name}"] = torch.zeros_like(weight)

    @torch.no_grad()
    def step(self, number: int, rate: float) -> None:
        """Apply and clear the gradients of step `number` (from 0), at `rate` times the settings' rates."""
        for name, weight in self._weights.items():
            if weight.grad is None:
                continue
            mean = self.state[f"mean.{name}"]
            if weight is self._own:
                self._step_items(weight.grad.coalesce(), rate)
            elif _is_matrices(weight):
                direction = orthogonalize(weight.grad.lerp(mean.lerp_(weight.grad, 1 - BETAS[0]), BETAS[0]))
                size = rate * self._settings.matrix_rate
                weight.mul_(1 - size * self._settings.matrix_decay).sub_(direction, alpha=size)
            else:
                direction = _adam(weight.grad, mean, self.state[f"square.{name}"], number + 1)
                weight.sub_(direction, alpha=rate * self._settings.learning_rate)
            weight.grad = None

    def _step_items(self, gradient: Tensor, rate: float) -> None:
        rows, size = gradient.indices()[0], rate * self._settings.learning_rate
        tables = [
            self._own,
            self.state["mean.items.own"],
            self.state["square.items.own"],
            self.state["visits"],
        ]
        own, mean, square, visits = parts = [table.index_select(0, rows) for table in tables]
        direction = _adam(gradient.values(), mean, square, visits.add_(1))
        own.mul_(1 - size * self._settings.item_decay).sub_(direction, alpha=size)
        for table, part in zip(tables, parts, strict=True):
            table.index_copy_(0, rows, part)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of each of [K, m, n] near 1, by Muon's Newton-Schulz iteration.

    torch's own Muon takes no stacks of matrices and computes in bfloat16, which most CPUs emulate.
    """
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(4):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices


def _adam(gradient: Tensor, mean: Tensor, square: Tensor, steps: Tensor | int) -> Tensor:
    """Update both moments in place and return the direction."""
    mean.lerp_(gradient, 1 - BETAS[0])
    square.lerp_(gradient.square(), 1 - BETAS[1])
    direction: Tensor = mean / (1 - BETAS[0] ** steps) / ((square / (1 - BETAS[1] ** steps)).sqrt_() + 1e-8)
    return direction


def _is_matrices(weight: Tensor) -> bool:
    return weight.ndim == 3 and weight.shape[1] > 1
