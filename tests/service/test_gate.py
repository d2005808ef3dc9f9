from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from causpref.checkpoint import Checkpoint
from causpref.recommender import Recommender
from causpref_training.evaluation.gate import Incumbent, PairedComparison, judge, judge_first
from causpref_training.fitting import Trial

WEAK = {"ndcg": 0.1, "popularity_ndcg": 0.3, "margin": 0.01}


@pytest.fixture(scope="module")
def contrary(checkpoint):
    """The shared model with its items shuffled."""
    model = Checkpoint.load(checkpoint)
    order = np.random.default_rng(0).permutation(model.items.height)
    return Recommender(
        replace(model, item_arrays={k: v[order] for k, v in model.item_arrays.items()}), "shuffled"
    )


def verdict(market, candidate, live, *, popular=(), users=150):
    trial = Trial(candidate, market.users["user_id"].head(users).to_list(), list(popular))
    unseen = market.events.select(pl.int_range(pl.len()).over("user_id") >= 2).to_series()
    return judge(trial, WEAK, market, Incumbent(live, unseen))


def test_a_version_clearly_worse_than_the_live_one_is_refused(market, recommender, contrary):
    refused = verdict(market, contrary, recommender)
    assert not refused.passed and f"is clearly worse than version {recommender.version}" in refused.reason


def test_a_better_or_an_equal_version_passes(market, recommender, contrary):
    better = verdict(market, recommender, contrary)
    assert better.passed and "is better than version shuffled" in better.reason
    assert verdict(market, recommender, recommender).passed


def test_a_column_that_has_changed_type_is_missing_to_the_live_version(market, recommender):
    worded = replace(market, users=market.users.with_columns(age=pl.lit("young")))
    ageless = replace(market, users=market.users.drop("age"))
    assert verdict(worded, recommender, recommender) == verdict(ageless, recommender, recommender)


def test_matching_a_bad_live_version_is_not_enough(market, contrary):
    popular = market.events["item_id"].value_counts().sort("count", "item_id", descending=True)["item_id"]
    refused = verdict(market, contrary, contrary, popular=popular)
    assert not refused.passed and "and clearly worse than popularity" in refused.reason


def test_with_few_new_events_popularity_alone_decides(market, recommender):
    refused = verdict(market, recommender, recommender, users=10)
    assert not refused.passed and "popularity alone" in refused.reason


def test_a_first_model_always_passes_with_a_warning_if_it_is_weak():
    for validation, warned in ((WEAK, True), (None, True), (WEAK | {"ndcg": 0.3}, False)):
        first = judge_first(validation)
        assert first.passed and ("Warning" in first.reason) == warned


def test_a_loss_is_clear_only_beyond_both_the_noise_and_the_tolerance():
    assert PairedComparison("it", 0.27, 0.30, margin=0.01).clearly_worse
    assert not PairedComparison("it", 0.27, 0.30, margin=0.05).clearly_worse
    assert not PairedComparison("it", 0.297, 0.30, margin=0.001).clearly_worse
