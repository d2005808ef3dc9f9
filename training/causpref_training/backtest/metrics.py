"""Ranking metrics with binary relevance, for validation, the gate and evaluation alike."""

from collections.abc import Hashable, Sequence, Set

import numpy as np

from causpref.arrays import Floats, Rows


def ndcg_at_ranks(ranks: Floats | Rows, k: int) -> Floats:
    """Of lists with one relevant item each, at these ranks from 0: the discount of a hit there."""
    return np.asarray((ranks < k) / np.log2(ranks + 2))


def ideal_gain(hits: int) -> float:
    """The discounted gain of a list whose first `hits` items are relevant."""
    return float(sum(ndcg_at_ranks(np.arange(hits), hits)))


def ndcg(ranking: Sequence[Hashable], relevant: Set[Hashable], k: int) -> float:
    hits = np.flatnonzero([item in relevant for item in ranking[:k]])
    return float(sum(ndcg_at_ranks(hits, k))) / ideal_gain(min(len(relevant), k)) if len(hits) else 0.0


def recall(ranking: Sequence[Hashable], relevant: Set[Hashable], k: int) -> float:
    return sum(item in relevant for item in ranking[:k]) / len(relevant) if relevant else 0.0


def auc(taken: Floats, passed_over: Floats) -> float:
    """From the scores of each: how often an item that was taken outscores one that was passed over."""
    return float((np.sign(taken[:, None] - passed_over).mean() + 1) / 2)
