"""A user's situation: the length of their history, and whether a visit begins, goes on or has a basket.

How much a term counts is learned for each situation, as a gain.
"""

import time

import numpy as np

from causpref.arrays import Floats
from causpref.data.history import History
from causpref.query import Query

VISIT_PAUSE = 1800.0  # seconds without an event that end a visit
LENGTHS = (0, 1, 8, 64, 512)  # a gain is learned for histories of these lengths, and interpolated between
# A situation is the history's length, plus one of these once a visit is under way.
MID_VISIT = LENGTHS[-1] + 1
WITH_BASKET = 2 * MID_VISIT
PHASES = 3  # of a visit: its start, and those two
SITUATIONS = PHASES * MID_VISIT


def asked_at(query: Query) -> float:
    return time.time() if query.timestamp is None else query.timestamp


def is_mid_visit(history: History, query: Query) -> bool:
    """A visit is under way if the latest event is recent or has no time."""
    return bool(history) and not asked_at(query) - history.timestamps.item(-1) > VISIT_PAUSE


def situation_of(history: History, query: Query) -> int:
    length = min(history.length, LENGTHS[-1])
    if query.basket:
        return WITH_BASKET + length
    if is_mid_visit(history, query):
        return MID_VISIT + length
    return length


def gains_by_situation(gains: Floats) -> Floats:
    """[SITUATIONS, signals] from gains [signals, LENGTHS for each of the PHASES].

    Checkpoint format 2 has each length only once, for all of them.
    """
    if gains.shape[1] == len(LENGTHS):
        gains = np.tile(gains, PHASES)
    every_length = np.log1p(np.arange(MID_VISIT))
    by_phase = gains.reshape(-1, len(LENGTHS))
    interpolated = np.array([np.interp(every_length, np.log1p(LENGTHS), gain) for gain in by_phase])
    return np.ascontiguousarray(interpolated.reshape(len(gains), SITUATIONS).T)
