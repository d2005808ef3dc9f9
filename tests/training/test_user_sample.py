"""`max_users`: learning from some of the users, and counting all the events."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.stats import spearmanr

from causpref.data.dataset import Dataset
from causpref.errors import DataError
from causpref_training import train
from causpref_training.data.interactions import Interactions
from causpref_training.data.user_sample import before, draw_users, without_users
from causpref_training.terms.trend import TrendTrainer
from tests.fixtures import served, trained

USERS, ITEMS, START, DAY = 3000, 150, 1.7e9, 86_400


@pytest.fixture(scope="module")
def log():
    """Four events a user. In any ten days a few items are the fashion."""
    rng = np.random.default_rng(0)
    days, popularity = np.sort(rng.uniform(0, 100, 4 * USERS)), 1 / np.arange(10, 10 + ITEMS)
    usual = rng.choice(ITEMS, len(days), p=popularity / popularity.sum())
    items = np.where(rng.random(len(days)) < 0.4, days // 10 * 3 + rng.integers(3, size=len(days)), usual)
    events = pl.DataFrame(
        {
            "user_id": [f"u{n}" for n in rng.permutation(len(days)) % USERS],
            "item_id": [f"i{n:03.0f}" for n in items],
            "timestamp": START + DAY * days,
        }
    )
    return Dataset(events.select("user_id").unique(), events.select("item_id").unique(), events)


def sampled(log, most, seed=0):
    return draw_users(log, most, False, np.random.default_rng(seed))


def test_the_seed_decides_the_sample_and_each_user_in_it_keeps_all_their_events(log):
    backwards = Dataset(log.users.reverse(), log.items, log.events)
    first, again, other = (sampled(*case)[0] for case in ((log, 50), (backwards, 50), (log, 50, 1)))
    assert set(first.users["user_id"]) == set(again.users["user_id"]) != set(other.users["user_id"])
    assert first.events["user_id"].value_counts()["count"].to_list() == [4] * 50


def test_users_without_events_take_no_place(log):
    idle = pl.DataFrame({"user_id": [f"idle{n}" for n in range(5000)]})
    crowded = Dataset(pl.concat([idle, log.users]), log.items, log.events)
    assert sampled(crowded, 50)[0].events["user_id"].n_unique() == 50
    assert sampled(crowded, USERS) == (crowded, None)


def test_what_validates_a_model_is_not_in_its_counts(log):
    sample, whole = sampled(log, 50)
    data = replace(Interactions.of(sample), whole=whole)
    rest = without_users(data, np.arange(50) < 10)
    assert set(log.users["user_id"]) - set(rest.whole.users["user_id"]) == set(data.users["user_id"][:10])
    early = before(data, START + DAY).whole
    expected = log.events.filter(pl.col("timestamp") < START + DAY)["item_id"]
    assert sorted(early.items["item_id"].gather(early.item_indices)) == sorted(expected)


def test_popularity_comes_from_every_event(log):
    """Thirty users' 120 events could not order 150 items."""
    events = log.events.drop("timestamp").unique(maintain_order=True)
    model = train(None, None, events, device="cpu", max_users=30)
    assert model.metrics["data"]["users"] == model.checkpoint.manifest.settings["max_users"] == 30
    assert any("30 of the 3,000 users" in note for note in model.notes)
    scores = {item["item_id"]: item["score"] for item in served(model).recommend(k=ITEMS)["items"]}
    counts = dict(events["item_id"].value_counts().rows())
    assert spearmanr([scores[item] for item in counts], list(counts.values())).statistic > 0.97


def test_the_trend_comes_from_every_event(log):
    model, everyone = trained(log, max_users=150), Interactions.of(log)
    counts = TrendTrainer(everyone).draft(everyone).arrays["counts"]
    np.testing.assert_allclose(model.checkpoint.weights["terms.trend.counts"], counts, rtol=1e-6)
    assert {item["item_id"] for item in served(model).recommend(k=3)["items"]} == {"i027", "i028", "i029"}


def test_a_negative_size_is_refused(log):
    with pytest.raises(DataError, match="max_users"):
        train(None, None, log.events, max_users=-1)


def test_an_export_sorted_by_item_id_teaches_the_whole_log_no_order(log):
    in_id_order = replace(log, events=log.events.drop("timestamp").sort("user_id", "item_id"))
    _, whole = sampled(in_id_order, 50)
    assert (np.diff(whole.item_indices.reshape(USERS, 4)) >= 0).mean() < 0.6
