"""A user's situation: how long their history is, and whether they are in the middle of a visit.

How much a term counts is learned for each situation, as a gain.
"""

import time

import numpy as np

from causpref.arrays import Floats
from causpref.data.history import History
from causpref.query import Query

VISIT_PAUSE = 1800.0  # seconds without an event that end a visit
LENGTHS = (0, 1, 8, 64, 512)  # a gain is learned for histories of these lengths, and interpolated between
MID_VISIT = LENGTHS[-1] + 1  # a situation is the history's length, plus this in the middle of a visit
SITUATIONS = 2 * MID_VISIT


def asked_at(query: Query) -> float:
    return time.time() if query.timestamp is None else query.timestamp


def situation_of(history: History, query: Query) -> int:
    """A basket means that a visit is under way, and so does a latest event that is recent or has no time."""
    is_mid_visit = bool(query.basket)
    if history and not is_mid_visit:
        is_mid_visit = not asked_at(query) - history.timestamps.item(-1) > VISIT_PAUSE
    return min(history.length, LENGTHS[-1]) + MID_VISIT * is_mid_visit


def gains_by_situation(gains: Floats) -> Floats:
    """[SITUATIONS, signals] from gains [signals, LENGTHS between visits and then LENGTHS within one].

    Checkpoint format 2 has each length only once, for both.
    """
    every_length = np.log1p(np.arange(MID_VISIT))
    halves = gains[:, : len(LENGTHS)], gains[:, -len(LENGTHS) :]
    return np.vstack(
        [
            np.column_stack([np.interp(every_length, np.log1p(LENGTHS), gain) for gain in half])
            for half in halves
        ]
    )
