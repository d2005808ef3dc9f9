"""NeuMF (He et al. 2017), the predictor μ of equations 9 and 10."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class NeuMF(nn.Module):
    """score = GMF + the item's offset + MLP.

    GMF is hᵀ(p ∘ q), where p is the user tower's output and q the item tower's. The offset is linear in
    the item's features, which is all that is left of the MLP in the paper's linear form. An item's
    *vector* is q with the offset as one more column; per-item terms are added to it.
    """

    def __init__(
        self, user_width: int, item_width: int, factors: int, layers: Sequence[int] = (), dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.user_tower = nn.Parameter(torch.randn(user_width, factors) * 0.5 / max(user_width, 1) ** 0.5)
        self.user_bias = nn.Parameter(torch.zeros(factors))
        self.item_tower = nn.Parameter(torch.randn(item_width, factors) * 0.5 / max(item_width, 1) ** 0.5)
        self.offset = nn.Parameter(torch.zeros(item_width, 1))
        self.h = nn.Parameter(torch.ones(factors))
        self.dropout = nn.Dropout(dropout)
        self.mlp = nn.ModuleList()
        self.set_mlp(layers)

    def set_mlp(self, layers: Sequence[int]) -> None:
        """Start a new MLP branch with these hidden widths, or drop the branch."""
        widths = [len(self.user_tower) + len(self.item_tower), *layers, 1] if layers else []
        self.mlp = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(widths)).to(self.h.device)

    def queries(self, users: Tensor) -> Tensor:
        """[n, user width] → [n, factors + 1]"""
        return nn.functional.pad(
            self.dropout(users @ self.user_tower + self.user_bias) * self.h, (0, 1), value=1.0
        )

    def vectors(self, items: Tensor) -> Tensor:
        """[..., item width] → [..., factors + 1]"""
        return items @ torch.cat([self.item_tower, self.offset], 1)

    def forward(self, users: Tensor, items: Tensor, vectors: Tensor | None = None) -> Tensor:
        """[n, m] scores for items [m, width] shared by all users, or [n, m, width] of each user's own.

        `vectors` stand in for the item tower's output when they carry per-item terms.
        """
        queries = self.queries(users)
        vectors = self.vectors(items) if vectors is None else vectors
        scores = queries @ vectors.T if vectors.dim() == 2 else (vectors * queries[:, None, :]).sum(2)
        return scores + self._mlp(users, items) if self.mlp else scores

    def _mlp(self, users: Tensor, items: Tensor) -> Tensor:
        first, *rest = self.mlp
        weight = first.get_parameter("weight")
        width = users.shape[1]
        signal = (users @ weight[:, :width].T + first.get_parameter("bias"))[:, None, :] + items @ weight[
            :, width:
        ].T
        for layer in rest:
            signal = layer(self.dropout(torch.relu(signal)))
        return signal[..., 0]

    @torch.no_grad()
    def export(self) -> dict[str, Tensor]:
        """The arrays that `causpref.scoring.neumf.NeuMFReader` reads."""
        arrays = {
            "user_tower": nn.functional.pad(self.user_tower * self.h, (0, 1)),
            "user_bias": nn.functional.pad(self.user_bias * self.h, (0, 1), value=1.0),
            "item_tower": torch.cat([self.item_tower, self.offset], 1),
        }
        for n, layer in enumerate(self.mlp):
            arrays[f"mlp.{n}.weight"] = layer.get_parameter("weight").T
            arrays[f"mlp.{n}.bias"] = layer.get_parameter("bias")
        return arrays
