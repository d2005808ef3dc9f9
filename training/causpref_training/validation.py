"""Validation holds out whole users, because serving meets users that training never saw."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from causpref.arrays import Floats, Mask, Rows
from causpref.recommender import Recommender
from causpref_training.data.interactions import Interactions
from causpref_training.engine.run import Run, to_numpy
from causpref_training.evaluation.intervals import margin
from causpref_training.evaluation.metrics import ndcg

K = 20
_SHARE, _LEAST_USERS, _MOST_USERS = 0.15, 8, 5000
_MOST_SCORES = 3e8  # users × items scored for the figure that is reported


def choose_held_out(data: Interactions, rng: np.random.Generator) -> Mask | None:
    """Which users to hold out; None if there are too few to spare any."""
    count = min(int(data.user_count * _SHARE), _MOST_USERS)
    return rng.permutation(data.user_count) < count if count >= _LEAST_USERS else None


@dataclass(frozen=True)
class HeldOut:
    data: Interactions

    @cached_property
    def _quick_sample(self) -> tuple[Rows, Rows]:
        """Users and items for a check after every epoch: on a large catalogue, theirs among a few others."""
        rng, data = np.random.default_rng(0), self.data
        users = rng.permutation(data.user_count)[:500]
        return users, np.union1d(data.choices[users].indices, rng.permutation(data.item_count)[:4000])

    def ndcg(self, score: Callable[[Tensor, Tensor], Tensor], run: Run) -> float:
        return float(self.ndcg_by_user(score, run).mean())

    def ndcg_by_user(self, score: Callable[[Tensor, Tensor], Tensor], run: Run) -> Floats:
        """The NDCG of `score(encoded users, item rows)`, for early stopping and for comparing settings."""
        data, (users, items) = self.data, self._quick_sample
        encoded, rows = run.tensor(data.profiles[data.profile_of_user[users]]), run.tensor(items)
        parts = torch.split(encoded, 2**17 // len(items) + 1)
        tops = torch.cat([score(part, rows).topk(min(K, len(items))).indices for part in parts])
        rankings = zip(users.tolist(), items[to_numpy(tops)].tolist(), strict=True)
        return np.array([ndcg(top, set(data.in_first_context(user).tolist()), K) for user, top in rankings])

    def report(self, recommender: Recommender, popular: list[str]) -> dict[str, Any]:
        """NDCG against the whole catalogue, as served, beside that of the popularity list."""
        data, ids = self.data, self.data.items["item_id"]
        count = min(data.user_count, 2000, max(int(_MOST_SCORES / data.item_count), 100))
        ours, theirs = [], []
        for user in np.random.default_rng(0).permutation(data.user_count)[:count].tolist():
            features = data.features_of(user)
            ranking = [
                item["item_id"] for item in recommender.recommend(features, k=K, exhaustive=True)["items"]
            ]
            relevant = set(ids.gather(data.in_first_context(user)))
            ours.append(ndcg(ranking, relevant, K))
            theirs.append(ndcg(popular, relevant, K))
        return {
            "k": K,
            "users": count,
            "ndcg": float(np.mean(ours)),
            "popularity_ndcg": float(np.mean(theirs)),
            "margin": margin(np.subtract(ours, theirs)),  # of the difference
        }
