"""What a user's recent positive events say of when they choose each of their items again.

Each function takes, for those events in order, their items as numbers below `item_count`, and their times.
"""

import math

import numpy as np

from causpref.arrays import Floats, Rows
from causpref.compiled import subroutine
from causpref.scoring.terms.situations import VISIT_PAUSE
from causpref.scoring.terms.trend_events import DAY

_KEPT_BY_VISIT = 0.85  # a visit counts this much of the next one
_HOUR_SHARPNESS = 3.0  # an event that was three hours off the time of day counts a little under a half


@subroutine
def visit_shares(item_of_event: Rows, times: Floats, item_count: int, now: float) -> Floats:
    """[items]. An event without a time is of the same visit as the next one, or else of the present one."""
    shares = np.zeros(item_count)
    counted_in_visit = np.full(item_count, -1)
    visit = 0
    visit_weight = 1.0
    all_visits = 1.0
    later_time = now
    for event in range(len(times) - 1, -1, -1):
        if event + 1 < len(times) and later_time - times[event] > VISIT_PAUSE:
            visit += 1
            visit_weight *= _KEPT_BY_VISIT
            all_visits += visit_weight
        if not np.isnan(times[event]):
            later_time = times[event]
        item = item_of_event[event]
        if counted_in_visit[item] != visit:
            counted_in_visit[item] = visit
            shares[item] += visit_weight
    return shares / all_visits


@subroutine
def same_hour(item_of_event: Rows, times: Floats, item_count: int, now: float) -> Floats:
    """[items]: 1 if always chosen at this time of day, and NaN if never chosen on an earlier day."""
    nearness = np.zeros(item_count)
    counts = np.zeros(item_count)
    for event in range(len(times)):
        days = (now - times[event]) / DAY
        if days > 0.5:
            nearness[item_of_event[event]] += math.exp(_HOUR_SHARPNESS * (math.cos(math.tau * days) - 1))
            counts[item_of_event[event]] += 1
    return nearness / np.where(counts > 0, counts, np.nan)


@subroutine
def seconds_in_visit(item_of_event: Rows, times: Floats, item_count: int, now: float) -> Floats:
    """[items]: the time since each was last chosen, or NaN if that was before the present visit."""
    seconds = np.full(item_count, np.nan)
    later_time = now
    for event in range(len(times) - 1, -1, -1):
        if later_time - times[event] > VISIT_PAUSE:
            break
        if not np.isnan(times[event]):
            later_time = times[event]
        if np.isnan(seconds[item_of_event[event]]):
            seconds[item_of_event[event]] = now - times[event]
    return seconds


@subroutine
def steps_from_latest(item_of_event: Rows, times: Floats, item_count: int, now: float) -> Floats:
    """[items]: how often each came straight after the latest item. NaN if never, or if the visit is over."""
    steps = np.zeros(item_count)
    if len(times) and not now - times[-1] > VISIT_PAUSE:
        latest = item_of_event[-1]
        for event in range(1, len(times)):
            if item_of_event[event - 1] == latest and item_of_event[event] != latest:
                steps[item_of_event[event]] += 1
    return np.where(steps > 0, steps, np.nan)
