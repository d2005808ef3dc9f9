"""Ranking metrics with binary relevance."""

import math
from collections.abc import Hashable, Sequence, Set

import numpy as np

from causpref.arrays import Floats


def ideal_gain(hits: int) -> float:
    """The discounted gain of a list whose first `hits` items are relevant."""
    return sum(1 / math.log2(place + 2) for place in range(hits))


def ndcg(ranking: Sequence[Hashable], relevant: Set[Hashable], k: int) -> float:
    ideal = ideal_gain(min(len(relevant), k))
    gain = sum(1 / math.log2(place + 2) for place, item in enumerate(ranking[:k]) if item in relevant)
    return gain / ideal if ideal else 0.0


def recall(ranking: Sequence[Hashable], relevant: Set[Hashable], k: int) -> float:
    return sum(item in relevant for item in ranking[:k]) / len(relevant) if relevant else 0.0


def standard_error(values: Floats) -> float:
    """Of the mean."""
    return float(np.std(values, ddof=1) / math.sqrt(len(values))) if len(values) > 1 else 0.0
