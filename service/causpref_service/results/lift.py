"""An experiment's lift, with an interval that stays valid however often it is read.

If the versions are alike, each user who converts is in the treatment with probability `share`, whenever
they convert and however the rate moves from day to day. A beta-binomial mixture of that sequence's
likelihood is a martingale, so by Ville's inequality it ever reaches 1/α with probability at most α.
"""

import math
from typing import Literal

from typing_extensions import TypedDict

from causpref_service.storage.experiments import ArmCounts

ALPHA = 0.05
MISMATCH_ALPHA = 0.001
PRIOR_PRECISION = 10  # of the log of the rates' ratio: the mixture expects lifts of up to about a third
FARTHEST = 60  # log-odds beyond any that counts can reach

Verdict = Literal["better", "worse", "undecided"]


class Lift(TypedDict):
    """The treatment's rate over the control's, less 1. Null where the counts do not bound it yet."""

    estimate: float | None
    low: float
    high: float | None


def lift_of(control: ArmCounts, treatment: ArmCounts, share: float) -> Lift:
    """The interval covers the arms' planned sizes and their actual ones, so uneven arms decide nothing."""
    if not (control.users and treatment.users):
        return Lift(estimate=None, low=-1.0, high=None)
    hits = treatment.converted
    misses = control.converted
    actual = treatment.users / control.users
    smaller, larger = sorted((share / (1 - share), actual))

    def excess(log_odds: float) -> float:
        return _log_evidence(hits, misses, share, log_odds) + math.log(ALPHA)

    from scipy.optimize import brentq  # here, since it would add to the start of every serving process

    likeliest = math.log((hits + 1e-6) / (misses + 1e-6))
    return Lift(
        estimate=hits / misses / actual - 1 if misses else None,
        low=math.exp(brentq(excess, -FARTHEST, likeliest)) / larger - 1 if hits else -1.0,
        high=math.exp(brentq(excess, likeliest, FARTHEST)) / smaller - 1 if misses else None,
    )


def verdict_of(lift: Lift) -> Verdict:
    if lift["low"] > 0:
        return "better"
    return "worse" if lift["high"] is not None and lift["high"] < 0 else "undecided"


def sizes_mismatch(control: ArmCounts, treatment: ArmCounts, share: float) -> bool:
    """The same test, of all users: a sample ratio mismatch."""
    evidence = _log_evidence(treatment.users, control.users, share, math.log(share / (1 - share)))
    return evidence > -math.log(MISMATCH_ALPHA)


def _log_evidence(hits: int, misses: int, share: float, log_odds: float) -> float:
    """Against these odds of a hit."""
    a = PRIOR_PRECISION / (1 - share)
    b = PRIOR_PRECISION / share
    mixture = _log_beta(a + hits, b + misses) - _log_beta(a, b)
    return mixture + hits * math.log1p(math.exp(-log_odds)) + misses * math.log1p(math.exp(log_odds))


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
