"""The intervals of experiments."""

import itertools

import numpy as np
import pytest

from benchmarks.revenue import VALUES, Shop, simulate
from causpref_service.results.lift import Rate, lift_of, sizes_mismatch, verdict_of
from causpref_service.results.value_lift import value_lift_of
from causpref_service.storage.arms import ArmCounts


def verdict(control, treatment, share):
    lift = lift_of(Rate(*control), Rate(*treatment), share)
    return verdict_of(lift["low"], lift["high"])


@pytest.mark.parametrize(("share", "lift"), [(0.5, 0), (0.1, 0), (0.3, -0.25)])
def test_the_interval_holds_the_true_lift_at_every_look(share, lift):
    random = np.random.default_rng(0)
    cells = np.outer([1 - share, share], [1, 1]) * [[0.9, 0.1], [0.9 - 0.1 * lift, 0.1 + 0.1 * lift]]
    missed = 0
    mismatched = 0
    for _ in range(200):
        looks = random.multinomial(1000, cells.ravel(), 30).cumsum(0).tolist()
        seen = [(Rate(a + b, b), Rate(c + d, d)) for a, b, c, d in looks]
        lifts = [lift_of(*arms, share) for arms in seen]
        missed += not all(each["low"] <= lift <= each["high"] for each in lifts)
        mismatched += any(sizes_mismatch(control.users, treated.users, share) for control, treated in seen)
    assert missed <= 10 and mismatched <= 1
    assert verdict(*seen[-1], share) == ("worse" if lift else "undecided")


def test_few_conversions_and_uneven_arms_decide_nothing():
    for control, treatment in (((0, 0), (0, 0)), ((9, 0), (9, 0)), ((9, 0), (9, 3)), ((9, 3), (9, 0))):
        assert verdict(control, treatment, 0.5) == "undecided"
    assert verdict((99, 0), (99, 30), 0.5) == "better"
    assert sizes_mismatch(10_000, 5000, 0.5) and verdict((10_000, 1000), (5000, 500), 0.5) == "undecided"


def test_any_counts_give_an_interval_around_the_estimate():
    assert verdict((1000, 1), (1000, 400), 0.5) == verdict((9900, 1), (100, 14), 0.01) == "better"
    assert verdict((1000, 400), (1000, 1), 0.5) == "worse"
    counts = (0, 1, 2, 14, 400, 10**7)
    for misses, hits, share in itertools.product(counts, counts, (0.001, 0.01, 0.5, 0.999)):
        lift = lift_of(Rate(10**7, misses), Rate(10**7, hits), share)
        figures = [
            figure for figure in (-1, lift["low"], lift["estimate"], lift["high"]) if figure is not None
        ]
        assert figures == sorted(figures) and np.isfinite(figures).all()


@pytest.mark.parametrize(("values", "share"), [("Pareto, index 1.2", 0.5), ("lognormal, sigma 2.5", 0.05)])
def test_heavy_tailed_money_seldom_tells_equal_arms_apart(values, share):
    readings = simulate(Shop(VALUES[values], share, users=1000, purchases=1), experiments=1000)
    assert np.isfinite(readings.radius[:, -1]).all() and readings.ever_misses(0) <= 0.05


def test_a_holdout_finds_what_the_lists_caused_and_not_what_they_were_credited_with():
    shop = Shop(VALUES["lognormal, sigma 1"], share=0.5, users=20_000, purchases=1)
    readings = simulate(shop, experiments=60, lost=0.25)  # half of the purchases are credited to a list
    caused = readings.expectation[:, -1]
    error = np.abs(readings.estimate[:, -1] - caused)
    assert readings.ever_misses(readings.truth) <= 0.05 and readings.ever_misses(readings.expectation) <= 0.05
    assert (error + readings.radius[:, -1] < -caused).mean() > 0.9  # it leaves out 0, and twice as much


def test_money_bounds_nothing_until_someone_pays_and_each_arm_has_two_users():
    paid = ArmCounts(users=50, paying=5, value=100, value_squares=2000)
    assert value_lift_of(ArmCounts(), paid) == {"estimate": None, "low": None, "high": None}
    assert value_lift_of(ArmCounts(9), ArmCounts(9)) == {"estimate": 0, "low": None, "high": None}
    assert value_lift_of(ArmCounts(1), paid) == {"estimate": 2, "low": None, "high": None}
    assert value_lift_of(ArmCounts(50), paid)["low"] < 0
