import numpy as np
import polars as pl

from causpref.data.dataset import Dataset, PositiveRule
from causpref_training.data.interactions import Interactions
from causpref_training.data.user_sample import before

START = 1_700_000_000


def log(columns, *rows):
    events = pl.DataFrame(rows, ["user_id", "item_id", *columns], orient="row")
    if "timestamp" in columns:
        events = events.with_columns(pl.col("timestamp").cast(pl.Float64) + START)
    users = events.select("user_id").unique()
    items = events.select("item_id").unique()
    return Interactions.of(Dataset(users, items, events, rule=PositiveRule().resolved(events)))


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
    data = log(["event", "timestamp"], ("a", "x", "click", 5), ("a", "x", "impression", 5))
    assert showings(data) == [("a", "x", True)]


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
