"""Dividing a log into what a model may learn from and what it is then asked about."""

from dataclasses import dataclass

import numpy as np

from causpref.arrays import Mask
from causpref_training.data.interactions import Interactions
from causpref_training.data.user_sample import before, without_users

EARLIER_SHARE = 0.7  # of a timed log's events, to learn from
MOST_REPLAYED = 500_000  # events. Of a longer log a greater share is learned from
_HELD_OUT_SHARE = 0.15
_LEAST_HELD_OUT = 8
_MOST_HELD_OUT = 5000


@dataclass(frozen=True)
class Split:
    log: Interactions  # everything
    known: Interactions  # what the model learns from
    asked: Mask  # [the log's events]: those that questions may be about
    moment: float | None = None  # of a split by time: when the asked events begin


def by_time(log: Interactions, earlier_share: float = EARLIER_SHARE) -> Split:
    """The earlier events are known, and the later ones are asked about."""
    times = np.sort(log.timestamps[np.isfinite(log.timestamps)])
    first_asked = max(int(earlier_share * len(times)), len(times) - MOST_REPLAYED)
    second_moment = times[times > times[0]][0]  # so that something is known
    moment = float(max(times[first_asked], second_moment))
    return Split(log, before(log, moment), log.timestamps >= moment, moment)


def by_users(log: Interactions, held_out: Mask | None) -> Split:
    """The held-out users are asked about. With none, everyone is both known and asked."""
    if held_out is None:
        return Split(log, log, np.ones(len(log.item_indices), bool))
    return Split(log, without_users(log, held_out), np.repeat(held_out, log.lengths))


def choose_held_out(log: Interactions, rng: np.random.Generator) -> Mask | None:
    """Which users to hold out; None if there are too few to spare any."""
    count = min(int(log.user_count * _HELD_OUT_SHARE), _MOST_HELD_OUT)
    return rng.permutation(log.user_count) < count if count >= _LEAST_HELD_OUT else None
