"""A quick NDCG of held-out users as newcomers, for a model that is still being trained on the device."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from causpref.arrays import Floats, Rows
from causpref_training.backtest.metrics import ndcg
from causpref_training.data.interactions import Interactions
from causpref_training.engine.run import Run, to_numpy

K = 20


@dataclass(frozen=True)
class HeldOut:
    data: Interactions

    @cached_property
    def _quick_sample(self) -> tuple[Rows, Rows]:
        """Users and items for a check after every epoch: on a large catalogue, theirs among a few others."""
        rng = np.random.default_rng(0)
        data = self.data
        users = rng.permutation(data.user_count)[:500]
        return users, np.union1d(data.choices[users].indices, rng.permutation(data.item_count)[:4000])

    def ndcg(self, score: Callable[[Tensor, Tensor], Tensor], run: Run) -> float:
        return float(self.ndcg_by_user(score, run).mean())

    def ndcg_by_user(self, score: Callable[[Tensor, Tensor], Tensor], run: Run) -> Floats:
        """The NDCG of `score(encoded users, item rows)`, for early stopping and for comparing settings."""
        data = self.data
        users, items = self._quick_sample
        encoded = run.tensor(data.profiles[data.profile_of_user[users]].dense())
        rows = run.tensor(items)
        parts = torch.split(encoded, 2**17 // len(items) + 1)
        tops = torch.cat([score(part, rows).topk(min(K, len(items))).indices for part in parts])
        rankings = zip(users.tolist(), items[to_numpy(tops)].tolist(), strict=True)
        return np.array([ndcg(top, set(data.in_first_context(user).tolist()), K) for user, top in rankings])
