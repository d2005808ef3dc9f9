"""LightGCN, with each node's first embedding a linear map of its features."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import pad

from causpref.arrays import Floats
from causpref_training.data.interactions import Interactions
from causpref_training.engine import losses
from causpref_training.engine.run import Run
from causpref_training.evaluation.baselines.pairwise import SHARED, Pairwise


def propagate(choices: sparse.csr_array, users: Floats, items: Floats, layers: int) -> tuple[Floats, Floats]:
    """The sum of layers 0 to `layers` over the symmetrically normalised graph of who chose what."""
    user_scale, item_scale = (sparse.diags_array(np.maximum(choices.sum(a), 1) ** -0.5) for a in (1, 0))
    graph = user_scale @ choices @ item_scale
    user_sum = users
    item_sum = items
    for _ in range(layers):
        users, items = graph @ items, graph.T @ users
        user_sum = user_sum + users
        item_sum = item_sum + items
    return user_sum, item_sum


class LightGcn(Pairwise):
    """Propagation is linear, so features are propagated once and mapped afterwards, with the same result.

    A new user or item has no neighbours, and keeps its first embedding.
    """

    def __init__(self, data: Interactions, run: Run, layers: float) -> None:
        super().__init__(data, run)
        users, items = (side.cpu().numpy() for side in self._first_layer(self.users, self.items))
        users, items = propagate(data.choices, users, items, int(layers))
        self.known_users = run.tensor(users)
        self.known_items = run.tensor(items)
        width = users.shape[1]
        self.map = nn.Parameter(torch.randn(width, SHARED.factors) * 0.5 / width**0.5)
        self.scale = 1 / (int(layers) + 1)

    def forward(self, events: Tensor) -> Tensor:
        users, items = self.pairs(events)
        queries = self._embed(self.known_users[users])
        vectors = self._embed(self.known_items[items])
        return losses.bpr(*(queries[:, None, :] * vectors).sum(2).unbind(1))

    def score(self, users: Tensor, user_rows: Tensor, items: Tensor, item_rows: Tensor) -> Tensor:
        users, items = self._first_layer(users, items)
        users = torch.where(user_rows[:, None] >= 0, self.known_users[user_rows], users)
        items = torch.where(item_rows[:, None] >= 0, self.known_items[item_rows], items)
        return self._embed(users) @ self._embed(items).T

    def _embed(self, features: Tensor) -> Tensor:
        return features @ (self.map * self.scale)

    @staticmethod
    def _first_layer(users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        """Both sides in one space: the user's columns and a constant, then the item's and a constant."""
        users = pad(users, (0, 1), value=1.0)
        items = pad(items, (0, 1), value=1.0)
        return pad(users, (0, items.shape[1])), pad(items, (users.shape[1], 0))
