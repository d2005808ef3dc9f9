"""The difference in money per user between two arms, with an interval that may be read at any time.

It is the normal-mixture confidence sequence, which is exact only for normal values of known variance.
Two guards keep it valid for revenue, where a few users spend most of the money:

- An arm's variance is taken to be at least that of all users. An arm that has not yet met its big
  spenders has a low mean and a low variance at once, and would otherwise be called worse.
- The normal quantile becomes Student's, by the smaller arm's size.
"""

from typing import NamedTuple

import numpy as np
from typing_extensions import TypedDict

from causpref.arrays import Floats
from causpref_service.results.lift import ALPHA
from causpref_service.storage.arms import ArmCounts

PRIOR_PAYING = 25  # the interval is narrowest, in standard errors, at about ten times as many paying users


class ValueLift(TypedDict):
    """The treatment's value per user less the control's. Null where the values do not bound it yet."""

    estimate: float | None
    low: float | None
    high: float | None


class Money(NamedTuple):
    """An arm's sums, as arrays of one shape: a simulation has an entry for each experiment and each look."""

    users: Floats
    paying: Floats
    value: Floats
    value_squares: Floats


def value_lift_of(control: ArmCounts, treatment: ArmCounts) -> ValueLift:
    if not (control.users and treatment.users):
        return ValueLift(estimate=None, low=None, high=None)
    estimate = treatment.value / treatment.users - control.value / control.users
    radius = float(interval_radius(_money(control), _money(treatment)))
    if not np.isfinite(radius):
        return ValueLift(estimate=estimate, low=None, high=None)
    return ValueLift(estimate=estimate, low=estimate - radius, high=estimate + radius)


def interval_radius(control: Money, treatment: Money) -> Floats:
    """Half the interval's width. It is infinite until someone has paid and each arm has two users."""
    from scipy.special import ndtr, stdtrit  # here, since it would add to the start of every serving process

    both = Money(*map(np.add, control, treatment))
    with np.errstate(divide="ignore", invalid="ignore"):
        variance = sum(
            np.maximum(_variance(arm), _variance(both)) / arm.users for arm in (control, treatment)
        )
        information = both.paying / PRIOR_PAYING
        normal_quantile = np.sqrt((1 + 1 / information) * np.log((1 + information) / ALPHA**2))
        smaller_arm = np.minimum(control.users, treatment.users)
        radius = -stdtrit(smaller_arm - 1, ndtr(-normal_quantile)) * np.sqrt(variance)
    return np.where((both.paying > 0) & (smaller_arm > 1), radius, np.inf)


def _variance(arm: Money) -> Floats:
    variance: Floats = np.maximum(arm.value_squares - arm.value**2 / arm.users, 0) / (arm.users - 1)
    return variance


def _money(arm: ArmCounts) -> Money:
    return Money(*(np.array(getattr(arm, name), float) for name in Money._fields))
