"""The rule, on encodings fitted as training fits them."""

import numpy as np
import polars as pl
import pytest

from causpref.data.columns import Column
from causpref.data.encoding import NumberEncoding
from causpref_service.drift.comparison import LEAST_VALUES, compare
from causpref_training.data.features import fit_encodings
from causpref_training.data.interactions import MOST_USER_VALUES


def among(weights):
    shares = np.asarray(weights, float) / np.sum(weights)
    return lambda rng, count: pl.Series(rng.choice(len(shares), count, p=shares)).cast(pl.String)


def lists(chances):
    def draw(rng, count):
        held = rng.random((count, len(chances))) < chances
        return pl.Series([np.flatnonzero(row).astype(str).tolist() or ["none"] for row in held])

    return draw


def normal(mean=0.0, deviation=1.0):
    return lambda rng, count: pl.Series(rng.normal(mean, deviation, count))


def zipf(values):
    return among(1 / np.arange(1, values + 1))


POPULATIONS = {
    "normal": normal(),
    "mostly zero": lambda rng, count: pl.Series(rng.poisson(0.3, count).astype(float)),
    "two values": among([1, 1]),
    "twenty values": among(np.ones(20)),
    "a hundred values": among(np.ones(100)),
    "more values than are kept": among(np.ones(1200)),
    "a long tail": zipf(5000),
    "lists": lists(np.linspace(0.02, 0.5, 12)),
}


def fitted(values):
    kind = "number" if values.dtype.is_numeric() else "list" if values.dtype == pl.List else "category"
    found = fit_encodings(values.to_frame("x"), [Column(name="x", type=kind)], MOST_USER_VALUES, curves=False)
    return found[0] if found else None


def counted(encoding, values):
    """A feature's block of counts, made from many values at once."""
    if isinstance(encoding, NumberEncoding):
        bins = np.searchsorted(encoding.knots, values.to_numpy(), "right")
        return np.r_[len(values), np.bincount(bins, minlength=len(encoding.shares))]
    *known, any_known = np.bincount(encoding.all_basis_weights(values)[1], minlength=encoding.slot_count)
    return np.r_[len(values), known, len(values) - any_known]


def drifted(encoding, values, users):
    found = compare(encoding, counted(encoding, values), users)
    return found.distance > found.limit


@pytest.mark.parametrize("population", POPULATIONS)
def test_new_users_from_the_same_population_raise_no_alarm(population):
    """With few training users and many requests, the error is nearly all in the training shares."""
    draw, rng = POPULATIONS[population], np.random.default_rng(0)
    crowd, alarms = draw(rng, 10_000), []
    for users in (40, 200, 1000, 3000) * 12:
        if encoding := fitted(draw(rng, users)):
            samples = (
                crowd.sample(LEAST_VALUES, seed=len(alarms)),
                crowd.sample(600, seed=len(alarms)),
                crowd,
            )
            alarms += [drifted(encoding, sample, users) for sample in samples]
    assert len(alarms) >= 60
    assert not any(alarms)


@pytest.mark.parametrize(("values", "users"), [(700, 1400), (1200, 5000)], ids=["too rare", "too many"])
def test_values_that_were_only_just_kept_raise_no_alarm(values, users):
    """New users then hold unseen values much more often than the training users did."""
    rng, draw = np.random.default_rng(0), among(np.ones(values))
    crowd = draw(rng, 30_000)
    for _ in range(25):
        encoding = fitted(draw(rng, users))
        found = compare(encoding, counted(encoding, crowd), users)
        assert 0.12 < found.recent[-1] - found.training[-1] <= found.distance + 1e-9 < found.limit


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (normal(), normal(mean=0.8)),
        (normal(), normal(deviation=2.5)),
        (normal(), normal(mean=1e9)),
        (among([1, 1]), among([3, 1])),
        (among([1, 1]), among([1, 1, 1])),
        (among(np.ones(100)), among(np.eye(100)[7])),
        (zipf(5000), among(np.ones(5000))),
        (lists([0.5, 0.3, 0.1]), lists([0.5, 0.3, 0.4])),
    ],
    ids=["mean", "spread", "units", "shares", "new value", "one rare value", "the tail", "one list value"],
)
def test_a_shift_is_found_every_time(before, after):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        assert drifted(fitted(before(rng, 2000)), after(rng, 600), 2000)


def test_a_small_sample_is_not_judged_however_strange():
    rng = np.random.default_rng(0)
    encoding, strangers = fitted(normal()(rng, 2000)), normal(mean=50)(rng, LEAST_VALUES)
    assert drifted(encoding, strangers, 2000)
    assert not drifted(encoding, strangers[1:], 2000)


def test_a_slight_shift_is_no_drift_however_certain():
    rng = np.random.default_rng(0)
    encoding = fitted(normal()(rng, 100_000))
    assert not drifted(encoding, normal(mean=0.2)(rng, 100_000), 100_000)


def test_every_range_has_its_own_label_when_values_differ_only_far_down():
    values = 1e9 + normal()(np.random.default_rng(0), 500)
    encoding = fitted(values)
    labels = compare(encoding, counted(encoding, values), 500).labels
    assert len(set(labels)) == len(encoding.shares)
