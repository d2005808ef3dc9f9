from pathlib import Path

import numpy as np
import polars as pl
import pytest

from benchmarks.markets import choose
from benchmarks.summaries import faults
from causpref import Recommender
from causpref.data.schema import Schema
from causpref.explain.summary import Standing, summarise
from causpref.retrieval.catalogue import ItemChange
from causpref.scoring.terms.kinds import wording_for
from causpref_training.data.simulation import EXAMPLE_FEATURES
from tests.fixtures import served, trained_without_terms

WORDING = wording_for(Schema(user_columns=(), item_columns=(), users=(), items=(), named_widths=()))


def parent(feature, contribution, value=None, kind="feature", events=(), **via):
    vias = [{"feature": name} | (v if isinstance(v, dict) else {"value": v}) for name, v in via.items()]
    past = [
        {"item_id": item, "label": item, "contribution": share, "negative": bad}
        for item, share, bad in events
    ]
    return {
        "kind": kind,
        "feature": feature,
        "value": value,
        "contribution": contribution,
        "via": vias,
        "events": past,
    }


def summary(*parents, trend=0.0, above=None):
    score = 1 + trend + sum(parent["contribution"] for parent in parents)
    parts = {"item": 1.0, "trend": trend, "environment": 0.0}
    standings = [] if above is None else [Standing("trend", trend, above)]
    why = {"item_id": "Tea", "label": "Tea", "score": score, "baseline": 1 + trend, "baseline_parts": parts}
    return summarise(why | {"parents": list(parents)}, WORDING, None, standings)


def test_the_largest_contribution_leads_in_its_own_direction_and_a_rounded_zero_is_no_reason():
    assert summary(parent("job", 0.002, "artist"), parent("age", -0.19, 20.0, year=1959.0)) == (
        "Tea scores 0.81, against 1.00 for a user of whom nothing is known. "
        "Their age (20) lowers it most (-0.19), through its year (1959)."
    )
    assert summary(parent("job", 0.002, "artist")).endswith("changes its score by as much as 0.01.")


def test_many_small_reasons_that_outweigh_the_largest_are_not_passed_over():
    text = summary(parent("age", 1, 20), *(parent(f"f{n}", -0.15, "x") for n in range(9)))
    assert "Their age (20) raises it most (+1.00). Their f0 (x) lowers it (-0.15)." in text


@pytest.mark.parametrize(
    ("cause", "ending"),
    [
        (
            parent("location", 1, [1.0, 2.0], distance_km=0.412),
            "Their location raises it most (+1.00): it is 410 m away.",
        ),
        (parent("location", -1, [1.0, 2.0], distance_km=1234.5), "(-1.00): it is 1,234 km away."),
        (
            parent("language", 1, "pt", menu={"value": ["en", "pt"], "matched": ["pt"]}),
            "it matches the item's menu (pt).",
        ),
        (
            parent("basket", 1, 2, "basket", [("Milk", 1.1, False), ("Gin", -0.1, False)]),
            "it has been chosen with “Milk”.",
        ),
        (
            parent("history", 1, 9, "history", [("Tea", 1, False)], times_chosen=4.0),
            "they chose this very item 4 times.",
        ),
        (parent("history", -1, 9, "history", [("Gin", -1, True)], price=3.0), "that they turned down “Gin”."),
        (
            parent("history", 1, 9, "history", km_from_chosen=2.04),
            "2.0 km from the nearest place that they chose lately.",
        ),
    ],
)
def test_each_kind_of_parent_reads_plainly(cause, ending):
    assert summary(cause).endswith(ending)


def test_a_trend_is_told_by_its_standing():
    assert summary(trend=-0.5, above=0.9).endswith(
        "(-0.50 for every user) is stronger than that of 90% of items."
    )


def test_no_summary_omits_its_largest_contribution(any_model):
    for n in range(0, 150, 10):
        why = any_model.explain(f"r{n}", EXAMPLE_FEATURES, history=["r1", "r2"][: n % 3])
        assert faults(why, None) == []
    assert faults(why | {"summary": "Their age (31) raises it most (+0.00)."}, None) == [
        "omits_largest",
        "rounded_zero",
    ]


def test_the_environment_is_named_when_it_alone_moves_the_score():
    model = Recommender.load(Path(__file__).parents[1] / "released/checkpoints-1/environment/model")
    whys = [model.explain(f"i{n}", {"season": "s0"}) for n in range(10)]
    why = max(whys, key=lambda why: abs(why["baseline_parts"]["environment"]))
    assert "Their season (s0)" in why["summary"]
    assert f"against {model.explain(why['item_id'])['score']:.2f} for" in why["summary"]
    assert faults(why, "season") == []


def test_a_negative_event_is_marked(recommender):
    history = [{"item_id": "r1", "weight": -1}, "r3"]
    (own,) = recommender.explain("r2", history=history)["parents"]
    assert {event["item_id"]: "negative" in event for event in own["events"]} == {"r1": True, "r3": False}


def test_a_value_that_the_item_lacks_is_marked_and_is_not_shown_as_a_reason(recommender):
    why = recommender.with_items([ItemChange("new", {"price": 20.0})]).explain("new", {"has_car": "yes"})
    assert why["parents"][0]["via"] == [{"feature": "parking", "value": None, "missing": True}]
    assert "None" not in why["summary"]


def test_a_list_names_the_values_that_counted_and_taste_names_items_that_typify_it():
    rng = np.random.default_rng(0)
    young, horror, cult = rng.random(900) < 0.5, np.arange(80) % 2 == 0, np.arange(80) % 8 < 4
    genres = [
        ["Horror"] * bool(own) + ["Drama"] * (n % 3 > 0) + ["Short"] * (n % 5 == 0) or ["Other"]
        for n, own in enumerate(horror.tolist())
    ]
    utility = np.outer(young - 0.5, 2.0 * horror + 2.0 * cult - 2)
    users = pl.DataFrame({"group": np.where(young, "young", "old")})
    model = served(trained_without_terms(choose(users, pl.DataFrame({"genres": genres}), utility, 8, 0)))
    vias = {via["feature"]: via for via in model.explain("i2", {"group": "young"})["parents"][0]["via"]}
    assert (vias["genres"]["value"], vias["genres"]["counted"]) == (["Horror", "Drama"], ["Horror"])
    assert [cult[int(item["item_id"][1:])] for item in vias["taste"]["examples"]] == [True] * 3
