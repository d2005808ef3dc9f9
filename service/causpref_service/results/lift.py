"""An experiment's lift in a rate, with an interval that stays valid however often it is read.

If the arms are alike, each user who converts is in the treatment with probability `share`, whenever
they convert and however the rate moves from day to day. A beta-binomial mixture of that sequence's
likelihood is a martingale, so by Ville's inequality it ever reaches 1/α with probability at most α.
"""

import math
from typing import Literal, NamedTuple

from typing_extensions import TypedDict

ALPHA = 0.05
MISMATCH_ALPHA = 0.001
PRIOR_PRECISION = 10  # of the log of the rates' ratio: the mixture expects lifts of up to about a third
FARTHEST = 60  # log-odds. If the evidence does not rule out even these, that end of the interval is open

Verdict = Literal["better", "worse", "undecided"]


class Rate(NamedTuple):
    users: int
    successes: int


class Lift(TypedDict):
    """The treatment's rate over the control's, less 1. Null where the counts do not bound it yet."""

    estimate: float | None
    low: float
    high: float | None


def lift_of(control: Rate, treatment: Rate, share: float) -> Lift:
    """The interval covers the arms' planned sizes and their actual ones, so uneven arms decide nothing."""
    if not (control.users and treatment.users):
        return Lift(estimate=None, low=-1.0, high=None)
    hits = treatment.successes
    misses = control.successes
    actual_odds = treatment.users / control.users
    smaller, larger = sorted((share / (1 - share), actual_odds))
    low = _odds_bound(hits, misses, share, -FARTHEST) if hits else None
    high = _odds_bound(hits, misses, share, FARTHEST) if misses else None
    return Lift(
        estimate=hits / misses / actual_odds - 1 if misses else None,
        low=-1.0 if low is None else low / larger - 1,
        high=None if high is None else high / smaller - 1,
    )


def verdict_of(low: float | None, high: float | None) -> Verdict:
    """From the ends of an interval, of which None is open."""
    if low is not None and low > 0:
        return "better"
    return "worse" if high is not None and high < 0 else "undecided"


def sizes_mismatch(control_users: int, treated_users: int, share: float) -> bool:
    """The same test, of all users: a sample ratio mismatch."""
    evidence = _log_evidence(treated_users, control_users, share, math.log(share / (1 - share)))
    return evidence > -math.log(MISMATCH_ALPHA)


def _odds_bound(hits: int, misses: int, share: float, farthest: float) -> float | None:
    """The odds of a hit, between the likeliest and `farthest`, beyond which the evidence rules them out."""
    from scipy.optimize import brentq  # here, since it would add to the start of every serving process

    def excess(log_odds: float) -> float:
        return _log_evidence(hits, misses, share, log_odds) + math.log(ALPHA)

    if excess(farthest) <= 0:
        return None
    likeliest = math.log((hits + 1e-6) / (misses + 1e-6))
    return math.exp(brentq(excess, likeliest, farthest))


def _log_evidence(hits: int, misses: int, share: float, log_odds: float) -> float:
    """Against these odds of a hit."""
    a = PRIOR_PRECISION / (1 - share)
    b = PRIOR_PRECISION / share
    mixture = _log_beta(a + hits, b + misses) - _log_beta(a, b)
    return mixture + hits * math.log1p(math.exp(-log_odds)) + misses * math.log1p(math.exp(log_odds))


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
