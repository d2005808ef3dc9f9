import math
from itertools import product

import polars as pl
import pytest

from causpref.data.dataset import PositiveRule


def weights(rule=None, **columns):
    events = pl.DataFrame(columns)
    return (rule or PositiveRule()).resolved(events).weights(events).to_list()


def test_what_is_plainly_no_liking_is_not_one():
    names = ["like", "Dislike", "order_cancelled", "item-returned", "adImpression", "return_visit", None]
    assert weights(event=names) == [1, -1, -1, -1, 0, 1, 1]
    assert weights(rating=[-1.0, 0.0, 1.0, None]) == [-1, 0, 1, 1]
    assert weights(rating=[0.0, 1.0]) == [0, 1]
    assert weights(rating=[0.0, 7.0]) == [1, 1]  # on a longer scale, 0 often means unrated
    assert weights(event=["refund", "refund", "buy", "buy"], weight=[1.0, -1.0, -1.0, 1.0]) == [-1, -1, -1, 1]


def test_a_default_that_would_leave_nothing_positive_is_given_up_alone():
    assert weights(event=["impression", "dislike"]) == [1, -1]
    assert (
        weights(rating=[-2.0, -1.0]) == weights(weight=[-3.0, 0.0]) == weights(event=["refund"] * 2) == [1, 1]
    )
    assert weights(PositiveRule(min_rating=9), rating=[1.0]) == [0]


def test_a_stored_rule_judges_a_name_that_training_never_saw():
    stored = PositiveRule().resolved(pl.DataFrame({"user_id": ["u"]})).model_dump_json()
    assert PositiveRule.model_validate_json(stored).weight(None, "dislike") == -1


def test_a_rule_from_before_weights_judges_as_it_did():
    assert PositiveRule().weight(-1, "dislike") == 1
    rule = PositiveRule(min_rating=4, positive_events=("Buy",))
    assert [rule.weight(*event) for event in [(4, "buy"), (3, "buy"), (5, "dislike"), (None, None)]] == [
        1,
        0,
        0,
        1,
    ]


def test_stated_weights_come_first_and_a_large_weight_is_damped():
    rule = PositiveRule(event_weights={"View": 0.2, "refund": 1})
    found = weights(rule, event=["view", "view", "refund", "buy"], weight=[0.5, math.e, None, 1e300])
    assert found == pytest.approx([0.1, 0.4, 1, 10])


@pytest.mark.parametrize(
    "stated", [{}, {"min_rating": 1}, {"positive_events": ["a"], "event_weights": {"b": -2}}]
)
def test_one_event_weighs_what_it_does_among_many(stated):
    rows = list(
        product(
            [None, -1.0, 0.0, 2.0], [None, "a", "b", "dislike", "impression"], [None, -9.0, 0.0, 0.5, 40.0]
        )
    )
    events = pl.DataFrame(rows, schema=["rating", "event", "weight"], orient="row")
    for rule in (PositiveRule(**stated), PositiveRule(**stated).resolved(events)):
        assert rule.weights(events).to_list() == pytest.approx([rule.weight(*row) for row in rows])
