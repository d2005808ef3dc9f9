"""The DAG learner g of equation 6: a sub-network for each node of X = [U|V]."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class DagLearner(nn.Module):
    """A node is a feature: a block of columns. Each node's sub-network reads its parents' columns.

    With `hidden` units, a sub-network is its own input layer, `middle` layers shared by all, and its
    own output layer. With none it is one linear layer.
    """

    node_of_column: Tensor  # [D]
    mask: Tensor  # [nodes, nodes]: 1 where source → target is allowed

    def __init__(
        self, user_widths: Sequence[int], item_widths: Sequence[int], hidden: int = 0, middle: int = 1
    ) -> None:
        super().__init__()
        widths = torch.tensor([*user_widths, *item_widths], dtype=torch.long)
        nodes = len(widths)
        columns = int(widths.sum())
        self.user_nodes = len(user_widths)
        self.user_columns = sum(user_widths)
        self.hidden = hidden
        self.register_buffer("node_of_column", torch.repeat_interleave(torch.arange(nodes), widths))
        self.register_buffer("mask", 1 - torch.eye(nodes))  # no node predicts itself
        if hidden:
            self.first = nn.Parameter(torch.randn(columns, nodes, hidden) * 0.3 / (columns**0.5))
            self.first_bias = nn.Parameter(torch.full((nodes, hidden), 0.1))
            self.middle = nn.ModuleList(nn.Linear(hidden, hidden) for _ in range(middle))
            self.last = nn.Parameter(torch.randn(columns, hidden) / hidden**0.5)
            self.last_bias = nn.Parameter(torch.zeros(columns))
        else:
            self.first = nn.Parameter(torch.zeros(columns, columns))

    def input_weights(self) -> Tensor:
        """W₁ under the mask: [D, nodes, hidden], or [D, D] when linear."""
        by_source = self.mask[self.node_of_column]
        return self.first * (by_source[:, :, None] if self.hidden else by_source[:, self.node_of_column])

    def forward(self, x: Tensor) -> Tensor:
        """g(X), equation 6: every column rebuilt from the others. [n, D] → [n, D]"""
        return self._rebuild(x, 0, 0)

    def expected_preference(self, users: Tensor) -> Tensor:
        """E(V|U,Y=1) = g([u|0]) in one pass, then along item → item edges if linear. [n, U] → [n, V]"""
        direct = self._rebuild(users, self.user_nodes, self.user_columns)
        return direct if self.hidden else direct @ self.propagation()

    def propagation(self) -> Tensor:
        """[V, V]: the sum over all paths among item nodes, which in a DAG is (I − B)⁻¹."""
        start = self.user_columns
        identity = torch.eye(len(self.node_of_column) - start, device=self.first.device)
        if self.hidden:
            return identity
        paths: Tensor = torch.linalg.inv_ex(identity - self.input_weights()[start:, start:].detach()).inverse
        return paths

    def adjacency(self) -> Tensor:
        """Â [nodes, nodes]: the norm of the input weights from each node to each other."""
        return (self.squared_adjacency() + 1e-12).sqrt() * self.mask

    def squared_adjacency(self) -> Tensor:
        """Â∘Â, which unlike Â is smooth at zero."""
        member = nn.functional.one_hot(self.node_of_column, len(self.mask)).to(self.first.dtype)
        squares = self.input_weights() ** 2
        return member.T @ (squares.sum(2) if self.hidden else squares @ member)

    def later_weights(self) -> list[Tensor]:
        """W₂ … W_H, on which equation 7 puts weight decay."""
        return [*(layer.get_parameter("weight") for layer in self.middle), self.last] if self.hidden else []

    def _rebuild(self, x: Tensor, node: int, column: int) -> Tensor:
        """The outputs from `node` and its first `column` on; columns beyond those of x are zero."""
        weights = self.input_weights()[: x.shape[1]]
        if not self.hidden:
            return x @ weights[:, column:]
        signal = torch.relu(torch.einsum("nd,dkm->nkm", x, weights[:, node:]) + self.first_bias[node:])
        for layer in self.middle:
            signal = torch.relu(layer(signal))
        own = nn.functional.one_hot(self.node_of_column[column:] - node, signal.shape[1]).T
        last = own[:, None, :] * self.last[column:].T  # [nodes, hidden, columns], each column on its own node
        return signal.flatten(1) @ last.flatten(0, 1) + self.last_bias[column:]

    @torch.no_grad()
    def export(self) -> dict[str, Tensor]:
        """The arrays that `causpref.scoring.preference.Mechanism` reads."""
        node = self.user_nodes
        column = self.user_columns
        weights = self.input_weights()[:column]
        nobody = torch.zeros(1, column, device=weights.device)
        arrays = {"usual": self.expected_preference(nobody), "propagation": self.propagation()}
        if not self.hidden:
            return arrays | {"first": weights[:, column:]}
        arrays |= {
            "first": weights[:, node:].flatten(1),
            "first_bias": self.first_bias[node:],
            "last": self.last[column:],
        }
        for n, layer in enumerate(self.middle):
            arrays[f"middle.{n}.weight"] = layer.get_parameter("weight").T
            arrays[f"middle.{n}.bias"] = layer.get_parameter("bias")
        return arrays
