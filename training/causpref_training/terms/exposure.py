"""What each user would choose from distance, shared values and popularity alone.

Edges are tested against this. Otherwise the graph would explain distance by whatever differs between
neighbourhoods. It is an importance sample, raked until it has the chosen items' distances and matches.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from causpref.arrays import Floats, Rows
from causpref_training.data.interactions import Interactions
from causpref_training.terms.pairs import PairTrainer

MOST_USERS = 40_000
_MOST_PAIRS = 3e6
_BANDS = np.r_[0.02, np.arange(0.1, 1, 0.1), 0.97, 0.995]  # quantiles of the chosen items' remoteness
_ROUNDS = 10
_ACTIVITY = 0.5


def exposure(data: Interactions, pairs: Sequence[PairTrainer], rng: np.random.Generator) -> sparse.csr_array:
    """[users, items], each row summing to 1. Of many users, only enough to test edges on have a row."""
    tested = np.arange(data.user_count)
    if data.user_count > MOST_USERS:
        tested = np.sort(rng.choice(tested, MOST_USERS, replace=False))
    count = int(np.clip(_MOST_PAIRS / len(tested) / (2 * len(pairs) + 1), 4, 48))
    popularity = (data.item_user_counts + 0.3) / (data.item_user_counts + 0.3).sum()
    proposals = [pair.draw(tested, count, rng) for pair in pairs]
    items = np.hstack(
        [
            rng.choice(data.item_count, (len(tested), count), p=popularity),
            *(drawn for drawn, _ in proposals),
        ]
    )
    places = np.nonzero(items >= 0)[0]
    items = items[items >= 0]
    users = tested[places]
    weights = popularity[items] / (
        count * popularity[items] + sum(expected(places, items) for _, expected in proposals)
    )

    # As the edge tests take them: each of a user's items once, and users with more items weighing more.
    choices = data.choices
    sizes = np.diff(data.choices.indptr)
    activity = sizes[tested] ** _ACTIVITY / (sizes[tested] ** _ACTIVITY).sum()
    some = rng.choice(tested, 200_000, p=activity)
    chosen = choices.indices[choices.indptr[some] + rng.integers(sizes[some])]
    margins = []
    for pair in pairs:
        theirs = np.nan_to_num(-pair.closeness(some, chosen), nan=np.inf)
        edges = np.unique(np.quantile(theirs, _BANDS, method="lower"))
        observed = np.bincount(edges.searchsorted(theirs), minlength=len(edges) + 1) / len(theirs)
        margins.append(
            (edges.searchsorted(np.nan_to_num(-pair.closeness(users, items), nan=np.inf)), observed)
        )
    for band, observed in margins * _ROUNDS:
        weights = _by_user(weights, users)
        drawn = np.bincount(band, weights * activity[places], len(observed))
        weights *= ((observed + 1e-7) / (drawn + 1e-7))[band]
    shape = (data.user_count, data.item_count)
    return sparse.csr_array((_by_user(weights, users).astype(np.float32), (users, items)), shape)


def _by_user(weights: Floats, users: Rows) -> Floats:
    shares: Floats = weights / np.bincount(users, weights)[users]
    return shares
