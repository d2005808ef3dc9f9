"""Each item's neighbours: what comes soon after it in users' histories, and what the same users choose."""

import math
from typing import Self

import numpy as np
import polars as pl
from scipy import sparse

from causpref.arrays import Floats, Rows, pack_sparse, prefixed
from causpref.data.schema import TermSpec
from causpref.retrieval.resemblance import strongest
from causpref_training.cosines import CoChoices, beyond_chance, entries_at, in_blocks, shrunk_cosines, stacked
from causpref_training.data.interactions import Interactions
from causpref_training.terms.base import Draft, TermTrainer

_LEAST_STEPS = 100  # from one item to another, for neighbours to be worth trying
_NEIGHBOURS = 250
_FOLLOWED_FURTHER = 50  # of an item's neighbours: those whose own neighbours are related to it
_BY_USERS = 0.5  # what the users' cosine weighs in `related`, against two steps
_WINDOW = 20  # events either side of one that count as near it
_FADING = 0.9  # a pair so many events apart weighs that distance to the minus this power
_USUAL_SYMMETRY = 0.35
_SYMMETRY_PRIOR = 20  # steps' worth
_SHRINKAGE = 5.0  # events, against what only a few show
_EVENTS_AT_ONCE = 100_000  # whose surroundings are in memory
MOST_EVENTS = 3_000_000  # whose surroundings are read. Beyond that, a sample of each popular item's


class NeighboursTrainer(TermTrainer):
    spec = TermSpec(kind="neighbours")

    @classmethod
    def propose(cls, data: Interactions, rng: np.random.Generator) -> list[Self]:
        return [cls()] if data.choices.nnz - data.user_count >= _LEAST_STEPS else []

    def draft(self, data: Interactions) -> Draft:
        """Two weights for each neighbour, and the number of users who chose both items.

        `follows` is by nearness in histories. `related` reaches further, for items with few events of their
        own: to what the same users chose at any time, and to what follows the items that follow.
        """
        rng = np.random.default_rng(0)
        blocks = in_blocks(data.item_user_counts)
        steps = _Steps(data, rng)
        follows = stacked([strongest(steps.cosines(rows), _NEIGHBOURS) for rows in blocks], blocks)
        nearest = strongest(follows.copy(), _FOLLOWED_FURTHER)
        together = CoChoices(data, rng)
        lists = []
        weights: dict[str, list[Floats]] = {"follows": [], "related": []}
        for rows in blocks:
            users = together.users_of_both(rows)
            by_users = shrunk_cosines(beyond_chance(users, together.shares), rows, together.sizes, _SHRINKAGE)
            in_two_steps = sparse.csr_array(nearest[rows] @ nearest)
            in_two_steps.data *= rows.repeat(np.diff(in_two_steps.indptr)) != in_two_steps.indices
            tables = {"follows": follows[rows], "related": _BY_USERS * by_users + in_two_steps}
            best = strongest(tables["follows"] + tables["related"], _NEIGHBOURS)
            for name, table in tables.items():
                weights[name].append(entries_at(table, best))
            best.data = entries_at(users, best)
            lists.append(best)
        for_new_items = sparse.csr_array((1, data.item_count), dtype=np.float32)
        users_of_both = sparse.csr_array(sparse.vstack([stacked(lists, blocks), for_new_items], format="csr"))
        arrays = {name: np.concatenate(parts) for name, parts in weights.items()}
        arrays["item_signals"] = _item_signals(data)
        return Draft(self.spec, arrays | prefixed("users", pack_sparse(users_of_both)))


def _item_signals(data: Interactions) -> Floats:
    """[2, items]: each one's mean position in a history, from -0.5 to 0.5, and its rarity."""
    users = data.user_of_event
    positions = (np.arange(len(users)) - data.starts[users] + 0.5) / data.lengths[users] - 0.5
    counts = np.bincount(data.item_indices, minlength=data.item_count)
    lateness = np.bincount(data.item_indices, positions, data.item_count) / (counts + _SHRINKAGE)
    return np.array([lateness, np.log(len(users) / (counts + 1))])


class _Steps:
    """How near two items come in users' histories, where an earlier one counts by the log's `symmetry`."""

    def __init__(self, data: Interactions, rng: np.random.Generator) -> None:
        # Clicking an item again straight away makes no new pair.
        is_step = np.r_[True, (np.diff(data.item_indices) != 0) | (np.diff(data.user_of_event) != 0)]
        self._items = data.item_indices[is_step]
        self._users = data.user_of_event[is_step]
        self._sizes = np.bincount(self._items, minlength=data.item_count).astype(np.float64)
        self._share_read = np.minimum(_cap(self._sizes, MOST_EVENTS) / np.maximum(self._sizes, 1), 1)
        (read,) = (rng.random(len(self._items)) < self._share_read[self._items]).nonzero()
        shape = data.item_count, len(self._items)
        self._events_of_item = sparse.csr_array((np.ones(len(read), bool), (self._items[read], read)), shape)
        distances = np.arange(1, _WINDOW + 1)
        self._offsets = np.r_[distances, -distances]
        backward = symmetry(self._users, self._items)
        self._weights = np.r_[distances**-_FADING, backward * distances**-_FADING]

    def cosines(self, rows: Rows) -> sparse.csr_array:
        """[rows, items]"""
        read = self._events_of_item[rows].indices
        met = sparse.csr_array((len(rows), len(self._sizes)))
        for start in range(0, len(read), _EVENTS_AT_ONCE):
            met = met + self._meetings(rows, read[start : start + _EVENTS_AT_ONCE])
        met = beyond_chance(met, self._sizes / len(self._items))
        return shrunk_cosines(met, rows, self._sizes, _SHRINKAGE)

    def _meetings(self, rows: Rows, events: Rows) -> sparse.csr_array:
        """[rows, items]: what comes near these events, which are on the items of the ascending `rows`."""
        items = self._items[events]
        near = events[:, None] + self._offsets
        is_inside = (near >= 0) & (near < len(self._items))
        is_pair = is_inside & (self._users.take(near, mode="clip") == self._users[events, None])
        event, offset = is_pair.nonzero()
        weights = self._weights[offset] / self._share_read[items][event]
        cells = rows.searchsorted(items)[event], self._items[near[is_pair]]
        return sparse.csr_array((weights, cells), (len(rows), len(self._sizes)))


def symmetry(users: Rows, items: Rows) -> float:
    """How well a step from B to A predicts another user's from A to B, where a step from A to B counts 1.

    It is near 1 where visitors browse to and fro, and near 0 where they go through a series in order.
    """
    steps = (
        pl.DataFrame({"user": users[1:], "source": items[:-1], "target": items[1:]})
        .filter(users[1:] == users[:-1])
        .head(MOST_EVENTS)
        .with_columns(low=pl.min_horizontal("source", "target"), high=pl.max_horizontal("source", "target"))
        .unique(["user", "low", "high"], keep="first")  # going back to where they came from says nothing
    )
    pairs = steps.group_by("low", "high").agg(count=pl.len(), up=(pl.col("source") < pl.col("target")).sum())
    pairs = pairs.filter(pl.col("count") > 1)
    up = pairs["up"].to_numpy().astype(np.float64)
    down = pairs["count"].to_numpy() - up
    # For each step: the share of the pair's other steps that go the other way.
    opposed = (2 * up * down / (up + down - 1)).sum()
    alike = (up + down).sum() - opposed
    return min(float((opposed + _SYMMETRY_PRIOR * _USUAL_SYMMETRY) / (alike + _SYMMETRY_PRIOR)), 1.0)


def _cap(sizes: Floats, total: int) -> float:
    """The greatest limit on each size that keeps their sum within the total."""
    left = float(total)
    for smaller, size in enumerate(sorted(sizes.tolist())):
        fair_share = left / (len(sizes) - smaller)
        if size > fair_share:
            return fair_share
        left -= size
    return math.inf
