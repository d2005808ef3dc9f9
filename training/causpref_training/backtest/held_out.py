"""Validation holds out whole users, because serving meets users that training never saw."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from causpref.arrays import Floats, Mask, Rows
from causpref.checkpoint import Checkpoint
from causpref.data.profile import ProfileReader
from causpref.pipeline import Pipeline
from causpref.query import Query
from causpref.recommender import Recommender
from causpref_training.backtest.intervals import margin
from causpref_training.backtest.metrics import ndcg
from causpref_training.data.interactions import Interactions
from causpref_training.engine.run import Run, to_numpy

K = 20
_SHARE = 0.15
_LEAST_USERS = 8
_MOST_USERS = 5000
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

    def report(self, checkpoint: Checkpoint, popular: list[str], run: Run) -> dict[str, Any]:
        """NDCG against the whole catalogue, as served, beside that of the popularity list."""
        data = self.data
        ids = self.data.items["item_id"].to_list()
        count = min(data.user_count, 2000, max(int(_MOST_SCORES / data.item_count), 100))
        users = np.random.default_rng(0).permutation(data.user_count)[:count].tolist()
        rankings = _rankings(checkpoint, [data.features_of(user) for user in users], run)
        ours = []
        theirs = []
        for user, ranking in zip(users, rankings, strict=True):
            relevant = {ids[item] for item in data.in_first_context(user).tolist()}
            ours.append(ndcg(ranking, relevant, K))
            theirs.append(ndcg(popular, relevant, K))
        return {
            "k": K,
            "users": count,
            "ndcg": float(np.mean(ours)),
            "popularity_ndcg": float(np.mean(theirs)),
            "margin": margin(np.subtract(ours, theirs)),  # of the difference
        }


def _rankings(checkpoint: Checkpoint, features: list[dict[str, Any]], run: Run) -> list[list[str]]:
    """Each new user's top K. Where the score is one inner product, the device takes them all at once."""
    pipeline = Pipeline(checkpoint)
    reader = ProfileReader(checkpoint.schema)
    query = Query()
    if pipeline.terms or pipeline.neumf.network.has_mlp:
        recommender = Recommender(checkpoint, "trial")
        replies = (recommender.recommend(own, k=K, exhaustive=True) for own in features)
        return [[item["item_id"] for item in reply["items"]] for reply in replies]
    users = (pipeline.user(query, reader.read(own)) for own in features)
    queries = run.tensor(np.vstack([pipeline.neumf.scores(user).search_vectors() for user in users]))
    ids = checkpoint.items["item_id"].to_list()
    rows = _top_rows(queries, run.tensor(checkpoint.item_arrays["vectors"]))
    return [[ids[row] for row in top] for top in rows.tolist()]


def _top_rows(queries: Tensor, vectors: Tensor) -> Tensor:
    """Ties go to the earlier item, as in serving, and not to whichever the device happens to find."""
    order = torch.arange(len(vectors), dtype=torch.float64, device=vectors.device) * 1e-14
    parts = torch.split(queries, 2**20 // len(vectors) + 1)
    return torch.cat([(part @ vectors.T - order).topk(min(K, len(vectors))).indices for part in parts])
