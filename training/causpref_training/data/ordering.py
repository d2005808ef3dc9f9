"""The order of each user's events, where a log's own order is only that of an export's ORDER BY."""

import numpy as np
import polars as pl

from causpref.arrays import Floats, Rows

_LEAST_STEPS = 200
_SORTED = 0.98  # of the steps from one event to the next, which go to a higher item id
_EPISODES = 0.8  # of the steps. Where more go to the very next id, the items are numbered as they are used


def unsorted(users: Rows, timestamps: Floats, items: Rows, item_ids: pl.Series) -> Rows:
    """An order of the events. It shuffles those that their times do not order, if item ids do.

    The events come user by user, and `item_ids` are in the order of their text.
    """
    is_tied = (users[1:] == users[:-1]) & (np.diff(np.nan_to_num(timestamps)) == 0)
    (steps,) = (is_tied & (items[1:] != items[:-1])).nonzero()
    if len(steps) < _LEAST_STEPS:
        return np.arange(len(items))
    by_number = item_ids.cast(pl.Float64, strict=False).arg_sort().arg_sort().cast(pl.Int64).to_numpy()
    moves = np.array([ranks[steps + 1] - ranks[steps] for ranks in (items, by_number[items])])
    if (moves > 0).mean(1).max() < _SORTED or (moves == 1).mean(1).max() >= _EPISODES:
        return np.arange(len(items))
    runs = np.r_[True, ~is_tied].cumsum()
    return np.argsort(runs + np.random.default_rng(0).random(len(runs)))
