from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

from benchmarks.targeted_site import TargetedSite
from causpref import Recommender
from causpref.data.dataset import Dataset, PositiveRule
from causpref_training.data.click_model import fit_click_model, slot_offsets
from causpref_training.data.interactions import Interactions
from causpref_training.data.user_sample import before
from causpref_training.default.structure import find_structure
from causpref_training.default.weighting import WeightedInteractions
from causpref_training.engine.run import Run
from causpref_training.fitting import fit
from causpref_training.options import TrainingOptions
from causpref_training.terms.fatigue import FatigueTrainer

START = 1_700_000_000


def log(columns, *rows):
    events = pl.DataFrame(rows, ["user_id", "item_id", *columns], orient="row")
    if "timestamp" in columns:
        events = events.with_columns(pl.col("timestamp").cast(pl.Float64) + START)
    users = events.select("user_id").unique()
    items = events.select("item_id").unique()
    return Interactions.of(
        Dataset(users, items, events, rule=PositiveRule().resolved(events)), trust_order=False
    )


def showings(data):
    """Each as its user, or None for one without a liking, its item, and whether it was taken."""
    shown = data.impressions
    assert (data.item_indices[shown.outcomes] == shown.items)[shown.taken].all()
    assert (data.user_of_event[shown.outcomes] == shown.users)[shown.taken].all()
    users = [*data.users["user_id"], None]
    items = data.items["item_id"].to_list()
    return [
        (users[u], items[i], bool(t)) for u, i, t in zip(shown.users, shown.items, shown.taken, strict=True)
    ]


def test_a_liking_is_the_outcome_of_the_latest_impression_soon_before_it():
    data = log(
        ["event", "timestamp", "slot"],
        ("b", "x", "impression", 0, 1),
        ("a", "x", "impression", 0, 2),
        ("a", "y", "impression", 0, 3),
        ("a", "x", "impression", 50, 4),
        ("a", "x", "click", 60, None),
        ("a", "x", "purchase", 90, None),
        ("a", "z", "click", 100, None),
        ("a", "y", "click", 90_000, None),
        ("a", "x", "purchase", 90_001, None),
    )
    assert showings(data) == [("a", "x", False), ("a", "y", False), ("a", "x", True), (None, "x", False)]
    assert data.impressions.slots.tolist() == [2, 3, 4, 1]
    assert data.was_shown.tolist() == [True, True, False, False, False]


def test_a_click_logged_before_its_impression_at_the_same_moment_is_its_outcome():
    data = log(
        ["event", "timestamp"],
        ("a", "x", "click", 5),
        ("a", "x", "impression", 5),
        ("a", "y", "impression", 5),
    )
    assert showings(data) == [("a", "x", True), ("a", "y", False)]


def test_a_label_of_one_is_a_showing_once_labels_of_zero_are_logged():
    data = log(
        ["weight", "timestamp"],
        ("a", "w", 1.0, 0),
        ("a", "x", 0.0, 10),
        ("a", "y", 1.0, 20),
        ("a", "z", None, 30),
    )
    assert showings(data) == [("a", "x", False), ("a", "y", True)]
    assert data.was_shown.tolist() == [False, True, False]


def test_a_log_without_impressions_has_no_showings_whatever_its_slots():
    assert log(["slot", "weight"], ("a", "x", 1, 1.0), ("a", "y", 2, 3.0)).impressions.size == 0


def test_showings_follow_the_log_when_it_is_cut():
    data = log(
        ["weight", "timestamp"],
        ("a", "x", 0.0, 0),
        ("a", "z", 1.0, 50),
        ("b", "w", 0.0, 1),
        ("b", "y", 1.0, 2),
        ("b", "z", 0.0, 60),
        ("c", "y", 0.0, 1),
    )
    early = before(data, START + 10)
    assert showings(early) == [(None, "x", False), ("b", "w", False), ("b", "y", True), (None, "y", False)]
    assert early.items["item_id"].to_list() == ["w", "x", "y"]
    only_b = data.among(np.array([False, True]))
    assert showings(only_b) == [("b", "w", False), ("b", "y", True), ("b", "z", False), (None, "y", False)]
    assert len({part.fingerprint() for part in (data, early, only_b)}) == 3


def test_an_unlike_takes_back_the_like_and_rejects_nothing():
    data = log(["event"], ("a", "x", "like"), ("a", "y", "like"), ("a", "x", "unlike"))
    assert data.item_indices.tolist() == [1]
    assert len(data.rejections.items) == 0


def test_a_few_zeros_among_quantities_do_not_turn_the_purchases_into_showings():
    rows = [(f"u{n}", "x", float(n % 30)) for n in range(60)]
    assert log(["weight"], *rows).impressions.size == 0


def test_a_days_showings_of_an_item_count_once_with_their_highest_slot():
    data = log(
        ["event", "timestamp", "slot"],
        ("a", "x", "impression", 0, 5),
        ("a", "x", "impression", 10, None),
        ("a", "x", "impression", 20, 2),
        ("a", "x", "click", 30, None),
        ("a", "x", "impression", 90_000, 7),
    )
    daily = data.daily_showings.showings
    assert (daily.slots.tolist(), daily.taken.tolist()) == ([2, 7], [True, False])


@pytest.mark.parametrize(
    ("ids", "is_shuffled"), [("sorted", True), ("episodes", False), ("as chosen", False)]
)
def test_events_that_an_export_sorted_by_item_lose_that_order(ids, is_shuffled):
    rng = np.random.default_rng(0)
    lists = [rng.choice(150, 8, replace=False) for _ in range(60)]
    if ids != "as chosen":
        lists = [np.sort(items) if ids == "sorted" else items[0] + np.arange(8) for items in lists]
    data = log([], *((f"u{user:02}", str(item)) for user, items in enumerate(lists) for item in items))
    read = data.items["item_id"].cast(int).to_numpy()[data.item_indices].reshape(60, 8)
    assert np.array_equal(np.sort(read), np.sort(lists))
    assert np.array_equal(read, lists) != is_shuffled


def scores_for(model, market, user):
    features = market.users.drop("user_id").row(user, named=True)
    items = Recommender(model.checkpoint, "test").recommend(features, k=market.items.height)["items"]
    return np.array([item["score"] for item in sorted(items, key=lambda item: item["item_id"])])


def user_edges(dataset):
    data = Interactions.of(replace(dataset, rule=dataset.rule.resolved(dataset.events)))
    present = find_structure(WeightedInteractions(data), Run(torch.device("cpu"), 0)).user_edges.present
    users, items = ([encoding.name for encoding in side] for side in (data.schema.users, data.schema.items))
    return {(users[user], items[item]) for user, item in np.argwhere(present[:, : len(items)])}


@pytest.fixture(scope="module")
def site():
    return TargetedSite(seed=10, users=1500, items=120)


def test_what_a_site_targets_is_an_edge_only_if_its_impressions_are_left_out(site):
    events = site.log.events
    assert user_edges(site.log) == site.TRUE_EDGES
    clicks = replace(site.log, events=events.filter(pl.col("weight") > 0))
    assert user_edges(clicks) >= site.TRUE_EDGES | {("gender", "aisle")}


def test_showings_refute_what_the_clicks_from_before_logging_began_suggest(site):
    was_logged = pl.int_range(pl.len()) >= pl.len() // 2
    events = site.log.events.filter(was_logged | (pl.col("weight") > 0))
    assert user_edges(replace(site.log, events=events)) == site.TRUE_EDGES


def test_the_click_model_tells_slots_from_items(site):
    data = Interactions.of(site.log)
    clicks = fit_click_model(data)
    assert clicks.slots[1] - clicks.slots[10] == pytest.approx(site.SLOT_BIAS * np.log(10), abs=0.3)
    often_shown = np.bincount(data.impressions.items) > 300
    truth = site.true_scores(site.users).mean(0)
    assert np.corrcoef(clicks.items[often_shown], truth[often_shown])[0, 1] > 0.85
    assert slot_offsets(data)[0] > slot_offsets(data)[9]


def test_a_model_ranks_by_what_is_taken_and_not_by_what_was_pushed(site):
    model = fit(site.log, TrainingOptions(device="cpu"))
    truth = site.true_scores(site.users)
    assert np.mean([np.corrcoef(scores_for(model, site.log, u), truth[u])[0, 1] for u in range(20)]) > 0.8
    assert any("came of 30,000 showings" in note for note in model.notes)
    validation = model.metrics["validation"]
    assert validation["among_shown"]
    assert validation["ndcg"] > validation["popularity_ndcg"] + validation["margin"]


@pytest.mark.parametrize(("strength", "half_life"), [(0.3, 3.0), (1.2, 1.0)])
def test_fatigue_is_learned_from_repeated_showings(strength, half_life):
    rng = np.random.default_rng(0)
    rows = []
    for user in range(2500):
        level = rng.normal(0, 0.5)
        for item in rng.choice(30, 2, replace=False):
            days = rng.exponential(2, 6)
            for count, moment in enumerate(days.cumsum()):
                log_odds = level - 1 - strength * count**0.7 * 0.5 ** (days[count] / half_life)
                rows.append((f"u{user}", f"i{item}", float(rng.logistic() < log_odds), moment * 86_400))
                if rows[-1][2]:
                    break
    data = log(["weight", "timestamp"], *sorted(rows, key=lambda row: row[3]))
    (trainer,) = FatigueTrainer.propose(data, rng)
    settings = trainer.draft(data).spec.settings
    assert settings["strength"] == pytest.approx(strength, abs=0.25)
    assert settings["half_life"] == pytest.approx(half_life)


def test_a_log_without_repeated_showings_leaves_fatigue_at_its_default(site):
    assert FatigueTrainer.propose(Interactions.of(site.log), np.random.default_rng(0)) == []
