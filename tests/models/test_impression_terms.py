import numpy as np
import polars as pl
import pytest

from benchmarks.targeted_site import TargetedSite
from causpref import Recommender
from causpref.retrieval.catalogue import ItemChange
from causpref_training.fitting import fit
from causpref_training.options import TrainingOptions

DAY = 86_400
NOW = 1_700_006_400  # a midnight
USER = {"age": 30}
NEW = {"price": 50.0, "style": "plain", "aisle": "tools"}


@pytest.fixture(scope="module")
def model():
    """Trained on labels, without times."""
    return Recommender(fit(TargetedSite(11, 600, 40).log, TrainingOptions(device="cpu")).checkpoint, "test")


def shown(item, users, taken=0, time=NOW, slot=1):
    """One showing to each of the users, of whom the first few click."""
    users = [f"{item}-{n}" for n in range(users)] if isinstance(users, int) else users
    seen = [{"user_id": user, "item_id": item, "timestamp": time} for user in users]
    return [
        *(event | {"event": "impression", "slot": slot} for event in seen),
        *(event | {"event": "click", "timestamp": time + 5} for event in seen[:taken]),
    ]


def scores(model, **query):
    return {item["item_id"]: item["score"] for item in model.recommend(USER, k=100, **query)["items"]}


def change(model, events, item):
    return scores(model.with_events(events))[item] - scores(model)[item]


def test_an_item_that_is_passed_over_sinks_and_one_that_is_taken_rises(model):
    first, *_, last = scores(model)
    after = model.with_events(shown(first, 2000) + shown(last, 300, taken=240))
    ranking = list(scores(after))
    assert ranking.index(first) > 20
    assert ranking.index(last) < 5
    assert set(dict(scores(after).items() - scores(model).items())) == {first, last}
    why = after.explain(first, USER)
    assert why["baseline_parts"]["click_rate"] < -2
    assert why["baseline"] + sum(p["contribution"] for p in why["parents"]) == pytest.approx(
        why["score"], abs=1e-5
    )


def test_being_passed_over_costs_less_in_a_low_slot(model):
    in_first, in_tenth = (change(model, shown("i0003", 200, slot=slot), "i0003") for slot in (1, 10))
    assert in_first < in_tenth < 0


def test_a_click_without_a_showing_leaves_the_rate_alone_and_a_label_of_one_raises_it(model):
    clicks = [{"user_id": f"v{n}", "item_id": "i0003", "timestamp": NOW} for n in range(100)]
    assert change(model, clicks, "i0003") == 0
    assert change(model, [click | {"weight": 1} for click in clicks], "i0003") > 0.5


def test_an_impression_that_is_logged_just_after_its_click_counts_as_taken(model):
    events = shown("i0003", 50, taken=50)
    late = [event | {"timestamp": NOW + 20} if event["event"] == "impression" else event for event in events]
    assert change(model, late, "i0003") == change(model, events, "i0003") > 0


def test_one_user_cannot_sink_an_item(model):
    first = next(iter(scores(model)))
    events = [event for n in range(5000) for event in shown(first, ["crawler"], time=NOW + 600 * n)]
    assert change(model, events, first) == change(model, shown(first, 2), first) > -0.1


def test_a_page_on_which_everything_is_taken_less_sinks_nothing_far(model):
    items = list(scores(model))
    rates = model.with_events([event for item in items for event in shown(item, 400, taken=8)])
    alone = change(model, shown(items[20], 400, taken=8), items[20])
    assert alone < -0.5
    after = scores(rates)
    assert np.median([after[item] - score for item, score in scores(model).items()]) > alone / 2


def test_neither_the_order_of_events_nor_their_repeats_change_a_score(model):
    rng = np.random.default_rng(0)
    events = pl.DataFrame(
        {
            "user_id": rng.integers(150, size=6000).astype(str),
            "item_id": [f"i{n:04}" for n in rng.integers(12, size=6000)],
            "timestamp": NOW + 30 * rng.integers(4 * DAY // 30, size=6000),
            "event": rng.choice(["impression", "click"], 6000, p=[0.75, 0.25]),
            "slot": pl.Series(rng.integers(4, size=6000)).replace(0, None),
        }
    )
    piecemeal = model
    for part in pl.concat([events, events[:900]]).sample(fraction=1, shuffle=True, seed=1).iter_slices(500):
        piecemeal = piecemeal.with_events(part)
    assert scores(piecemeal) == scores(model.with_events(events)) != scores(model)


def test_a_new_item_starts_among_the_others_and_counts_showings_from_before_it_was_posted(model):
    post = [ItemChange("new", NEW)]
    assert 8 < list(scores(model.with_items(post))).index("new") < 32
    events = shown("new", 200, taken=160)
    assert scores(model.with_events(events).with_items(post)) == scores(
        model.with_items(post).with_events(events)
    )
    assert next(iter(scores(model.with_items(post).with_events(events)))) == "new"


def test_an_item_is_explored_until_it_has_been_shown_enough(model):
    def explored(model):
        pages = (model.recommend(USER, k=5, explore=0.2, timestamp=n)["items"] for n in range(150))
        return {item["item_id"] for page in pages for item in page if item.get("explored")}

    showings = TargetedSite(11, 600, 40).log.events["item_id"].value_counts()
    well_known = set(showings.filter(pl.col("count") >= 500)["item_id"])
    model = model.with_items([ItemChange("new", NEW)])
    assert well_known
    assert "new" in explored(model)
    assert not well_known & explored(model)
    assert "new" in explored(model.with_events(shown("new", 50, taken=5)))
    assert "new" not in explored(model.with_events(shown("new", 500, taken=50)))


def passed_over(item, times):
    return [{"item_id": item, "event": "impression", "timestamp": NOW - n} for n in range(times)]


def test_with_fatigue_a_shown_item_sinks_with_each_showing_and_recovers(recommender):
    first, usual = next(iter(scores(recommender).items()))
    assert first not in scores(recommender, history=passed_over(first, 1))

    def tired(times, days):
        query = {"history": passed_over(first, times), "fatigue": True, "timestamp": NOW + days * DAY}
        return recommender.explain(first, USER, **query)

    assert usual > tired(1, 0)["score"] > tired(2, 0)["score"] > tired(5, 0)["score"]
    assert (
        tired(5, 0)["score"] < tired(5, 3)["score"] < tired(5, 60)["score"] == pytest.approx(usual, abs=1e-4)
    )
    why = tired(2, 0)
    (parent,) = (parent for parent in why["parents"] if parent["kind"] == "fatigue")
    assert parent["contribution"] == pytest.approx(why["score"] - usual, abs=1e-5)
    assert "they were shown it twice" in why["summary"]


def test_a_feed_moves_on_from_what_it_has_shown(recommender):
    history = []
    for visit in range(6):
        items = recommender.recommend(USER, fatigue=True, history=history, timestamp=NOW + visit)["items"]
        history += [
            {"item_id": item["item_id"], "event": "impression", "timestamp": NOW + visit} for item in items
        ]
    assert 20 <= len({event["item_id"] for event in history}) < 60
