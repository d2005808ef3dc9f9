import itertools
import random

import polars as pl
import pytest

from causpref.data.dataset import PositiveRule

RULE = PositiveRule().resolved(pl.DataFrame({"event": ["click"]}))


@pytest.mark.parametrize(
    "name", ["impression", "Product List Viewed", "view_item_list", "view_promotion", "Promotion Viewed"]
)
def test_viewing_a_list_or_a_promotion_is_an_impression(name):
    assert (RULE.is_impression(None, name), RULE.weight(None, name)) == (True, 0)


@pytest.mark.parametrize("name", ["view", "Product Viewed", "Promotion Clicked", "view_wishlist", "unlock"])
def test_viewing_or_choosing_one_item_is_a_liking(name):
    assert (RULE.is_impression(None, name), RULE.weight(None, name)) == (False, 1)


def test_a_label_of_zero_is_an_impression_and_a_low_rating_is_not():
    rule = RULE.model_copy(update={"min_rating": 4})
    rows = list(itertools.product([None, 1, 5], [None, "click", "shown", "unlike", "refund"], [None, 0, 1]))
    events = pl.DataFrame(rows, schema=["rating", "event", "weight"], orient="row")
    assert rule.impressions(events).to_list() == [rule.is_impression(*row) for row in rows]
    assert rule.is_impression(None, None, 0)
    assert not rule.is_impression(1, None)
    assert not rule.is_impression(None, "unlike")


@pytest.mark.parametrize(
    ("liking", "undoing"),
    [
        ("like", "unlike"),
        ("Liked", "like_removed"),
        ("add_to_wishlist", "remove_from_wishlist"),
        ("Product Added to Wishlist", "Product Removed from Wishlist"),
        ("Product Added", "Product Removed"),
        ("addtocart", "remove_from_cart"),
        ("favorite", "unfavourited"),
        ("starred", "unstar"),
    ],
)
def test_an_undoing_takes_back_only_earlier_events_of_its_kind_and_item(liking, undoing):
    names = [liking, liking, "purchase", None, undoing, liking]
    assert RULE.taken_back_among("abaaaa", names) == [True, False, False, False, False, False]
    assert RULE.weight(None, undoing) == 0


def test_a_table_is_taken_back_as_each_history_is():
    chance = random.Random(10)
    names = ["like", "unlike", "Product Added", "remove_from_cart", "view", None]
    rows = [(user, chance.choice("ab"), chance.choice(names)) for user in "uvw" for _ in range(30)]
    events = pl.DataFrame(rows, schema=["user_id", "item_id", "event"], orient="row")
    histories = events.partition_by("user_id")
    expected = [RULE.taken_back_among(one["item_id"].to_list(), one["event"].to_list()) for one in histories]
    assert RULE.taken_back(events).to_list() == list(itertools.chain(*expected))


def test_a_name_has_a_rule_if_it_is_listed_or_plainly_no_liking():
    rule = PositiveRule(positive_events=("Buy",), event_weights={"view": 0.2})
    names = ["buy", "view", "impression", "refund", "bye"]
    assert [rule.has_rule_for(name) for name in names] == [True, True, True, True, False]
