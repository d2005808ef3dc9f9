"""Layers, pins, relevance and the recipes that need nothing from training."""

from typing import get_args

import pytest

from causpref import QueryError
from causpref.batch import Batch
from causpref.data.purchases import action_of
from causpref.recipes import RECIPES, layered
from causpref.retrieval.catalogue import ItemChange
from causpref_service.api.bodies import RecipeName
from causpref_training.data.simulation import EXAMPLE_FEATURES as USER

DAY = 86_400
HOTPOT = {"cuisine": {"eq": "hotpot"}}
CHEAP = {"price": {"lte": 60}}


def ids(reply):
    return [item["item_id"] for item in reply["items"]]


def scores(reply):
    return {item["item_id"]: item["score"] for item in reply["items"]}


def pin(item_id, rank):
    return {"item_id": item_id, "rank": rank}


def test_the_api_names_every_recipe():
    assert set(get_args(RecipeName)) == set(RECIPES)


def test_a_request_wins_over_a_placement_which_wins_over_a_recipe_and_the_settings():
    placement = [{"recipe": "feed", "explore": 0.3, "k": 4}]
    query = layered({"k": 7, "explore": None}, placement, exclude_seen=False)
    assert (query.k, query.explore, query.fatigue, query.exclude_seen) == (7, 0.3, True, False)
    assert not layered({"fatigue": False}, placement).fatigue
    assert layered({"recipe": "discover"}, placement, exclude_seen=False).exclude_seen


def test_every_layers_filter_holds_and_every_boost_adds(recommender):
    def asked(request, placement=()):
        return scores(recommender.answer(recommender.query({"k": 200} | request, placement)))

    boost = [{"filter": {"item_id": {"in": list(asked({"filter": HOTPOT}))}}, "by": 0.1}] * 20
    both = asked({"filter": HOTPOT | CHEAP})
    layers = [{"filter": [HOTPOT], "boost": boost}, {"boost": boost}]
    assert both
    assert asked({"filter": CHEAP, "boost": boost}, layers) == pytest.approx(
        {item: score + 6 for item, score in both.items()}, abs=1e-5
    )


def test_a_placements_pins_are_joined_and_a_requests_replace_them(recommender):
    placement = [{"pin": [pin("r1", 1), pin("r2", 2)]}, {"pin": [pin("r3", 1)]}]
    assert ids(recommender.answer(recommender.query({}, placement)))[:2] == ["r3", "r2"]
    reply = recommender.answer(recommender.query({"pin": [pin("r4", 5)]}, placement))
    assert [item["item_id"] for item in reply["items"] if item.get("pinned")] == ["r4"]


def test_an_id_in_a_filter_is_compared_exactly(recommender):
    posted = recommender.with_items([ItemChange("R1", {}), ItemChange("7", {})])
    assert set(ids(posted.recommend(filter={"item_id": {"in": ["r1", 7]}}))) == {"r1", "7"}
    assert "r1" not in ids(posted.recommend(filter={"item_id": {"not_in": ["r1"]}}, k=200))


def test_pins_take_their_ranks_and_pages_still_hold_every_item_once(recommender):
    plain = recommender.recommend(USER, k=200)
    order = ids(plain)
    pins = [pin(order[-1], 1), pin(order[0], 3), pin(order[-2], 61)]
    pages = [recommender.recommend(USER, k=60, pin=pins)]
    while cursor := pages[-1]["next_cursor"]:
        pages.append(recommender.recommend(USER, k=60, pin=pins, cursor=cursor))
    items = [item for page in pages for item in page["items"]]
    assert [item["item_id"] for item in items] == [order[-1], order[1], order[0], *order[2:-1]]
    assert [n for n, item in enumerate(items) if item.get("pinned")] == [0, 2]
    assert scores({"items": items}) == scores(plain)


@pytest.mark.parametrize(
    "query",
    [{"history": ["r7"]}, {"exclude": ["r7"]}, {"candidates": ["r1"]}, {"filter": {"price": {"lte": -1}}}],
)
def test_a_pin_does_not_bring_back_an_item_that_is_not_eligible(recommender, query):
    assert ids(recommender.recommend(pin=[pin("r7", 1)], **query)) == ids(recommender.recommend(**query))


def test_pins_count_toward_caps_and_may_fill_a_page_or_end_a_short_one(recommender):
    hotpot = ids(recommender.recommend(filter=HOTPOT))[-1]
    asked = {"boost": [{"filter": HOTPOT, "by": 9}], "max_per": {"cuisine": 1}, "fields": ["cuisine"]}
    items = recommender.recommend(pin=[pin(hotpot, 3)], k=3, **asked)["items"]
    assert [item["fields"]["cuisine"] == "hotpot" for item in items] == [False, False, True]
    full = recommender.recommend(pin=[pin("r7", 1)], k=1, explore=1)
    assert (ids(full), bool(full["next_cursor"])) == (["r7"], True)
    assert ids(recommender.recommend(pin=[pin("r7", 9)], candidates=["r7", "r8"])) == ["r8", "r7"]
    (warning,) = recommender.recommend(pin=[pin("nothing", 1)])["warnings"]
    assert (warning["code"], warning["field"]) == ("unknown_item", "pin")


def test_similar_takes_a_placements_pins_filters_and_boosts_and_skips_what_was_rejected(recommender):
    first, second, *_, last = ids(recommender.similar("r1"))
    request = {"history": [], "exclude": [second]}
    placement = [{"pin": [pin("r99", 2)], "boost": [{"filter": {"item_id": {"eq": last}}, "by": 5}]}]
    assert ids(recommender.similar_to("r1", recommender.query(request, placement)))[:3] == [
        last,
        "r99",
        first,
    ]
    assert ids(recommender.similar("r1", exclude=[first]))[0] == second


def test_relevance_adds_to_the_score_as_a_parent(any_model):
    asked = {"candidates": ["r1", "r2", "r3"], "relevance": {"r1": 50, "r2": -2.5, "elsewhere": 1}}
    plain = scores(any_model.recommend(USER, candidates=asked["candidates"]))
    reply = any_model.recommend(USER, **asked)
    assert scores(reply) == pytest.approx(plain | {"r1": plain["r1"] + 50, "r2": plain["r2"] - 2.5}, abs=1e-5)
    parent = {"kind": "relevance", "feature": "relevance", "value": None, "contribution": 50, "via": []}
    why = any_model.explain("r1", USER, **asked)
    assert reply["items"][0]["parents"][0] == why["parents"][0] == parent
    assert why["baseline"] + sum(p["contribution"] for p in why["parents"]) == pytest.approx(
        why["score"], abs=1e-4
    )


def test_rerank_gives_every_candidate_once_even_if_bought_returned_or_never_posted(recommender):
    candidates = [*(f"r{n}" for n in range(1, 15)), "r1", "never posted"]
    history = ["r1", {"item_id": "r2", "event": "refund"}]
    asked = {"history": history, "basket": ["r3"], "recipe": "rerank", "candidates": candidates}
    reply = recommender.recommend(USER, relevance={"never posted": 40}, **asked)
    assert sorted(ids(reply)) == sorted(set(candidates))
    assert (ids(reply)[0], reply["next_cursor"]) == ("never posted", None)
    why = recommender.explain("never posted", USER, relevance={"never posted": 40}, **asked)
    assert (why["rank"], why["score"]) == (1, reply["items"][0]["score"])
    assert "never posted" not in ids(recommender.recommend(k=200))
    assert "never posted" not in ids(recommender.recommend(exclude=["never posted"], **asked))
    assert len(ids(recommender.recommend(k=3, **asked))) == 3


def test_buy_again_lists_purchases_and_not_what_was_viewed_or_returned(recommender):
    names = ["Order Completed", "Product Viewed", "add_to_cart", "begin_checkout", "hover", "purchase"]
    history = [{"item_id": f"r{n}", "event": name} for n, name in enumerate(names, 1)]
    history.append({"item_id": "r6", "event": "refund"})
    assert ids(recommender.recommend(history=history, recipe="buy-again")) == ["r1"]
    visits = [{"item_id": "r1", "event": "visit"}, {"item_id": "r2", "event": "view"}, "r3"]
    assert set(ids(recommender.recommend(history=visits, recipe="buy-again"))) == {"r1", "r3"}


@pytest.mark.parametrize("name", ["purchase", "Order Completed", "transaction", "checkout", "buyNow"])
def test_a_purchase_is_known_by_its_usual_names(name):
    assert action_of(name) == "bought"


def test_buy_again_puts_first_what_is_due(recommender):
    def bought(item_id, days):
        return [{"item_id": item_id, "timestamp": day * DAY} for day in days]

    history = bought("r1", range(2, 101, 7)) + bought("r2", range(11, 100, 30))  # last on days 100 and 71
    asked = {"history": history, "recipe": "buy-again", "popularity": 0}
    assert ids(recommender.recommend(timestamp=101 * DAY, **asked)) == ["r2", "r1"]
    restocked = asked | {"history": history + bought("r2", [101])}
    assert ids(recommender.recommend(timestamp=107 * DAY, **restocked)) == ["r1", "r2"]
    assert "bought 30 days ago" in recommender.explain("r2", timestamp=101 * DAY, **asked)["summary"]


def test_discover_reads_the_latest_events_and_leaves_out_all_that_were_seen(recommender):
    history = [f"r{n}" for n in range(1, 31)]
    reply = recommender.recommend(history=history, recipe="discover", k=200)
    latest_alone = recommender.recommend(history=history[-5:], exclude=history, recipe="discover", k=200)
    assert scores(reply) == scores(latest_alone)
    assert len(reply["items"]) == 120


def test_bought_together_is_not_swayed_by_a_history_but_leaves_out_what_was_returned(recommender):
    asked = {"basket": ["r1"], "recipe": "bought-together"}
    first, *rest = ids(recommender.recommend(**asked))
    history = [rest[0], "r50", {"item_id": first, "event": "refund"}]
    assert ids(recommender.recommend(history=history, k=9, **asked)) == rest


@pytest.mark.parametrize(
    "asked",
    [
        {"recipe": "discover"},
        {"recipe": "buy-again", "reasons": True},
        {"pin": [pin("r9", 2)]},
        {"popularity": 0.5},
    ],
)
def test_a_batch_gives_what_requests_give(recommender, market, asked):
    users = market.users.head(4)
    histories = {"u1": [f"r{n}" for n in range(1, 9)], "u2": ["r4"]}
    expected = []
    for features in users.iter_rows(named=True):
        history = histories.get(features.pop("user_id"), ())
        expected += recommender.recommend(features, history=history, **asked)["items"]
    lines = Batch(recommender, recommender.query(asked)).recommend(users, histories)
    assert lines["item_id"].to_list() == [item["item_id"] for item in expected]
    assert lines["score"].to_list() == pytest.approx([item["score"] for item in expected], abs=1e-5)
    if "reasons" in asked:
        assert lines["reason"].to_list() == [item["reason"]["text"] for item in expected]


def test_long_filters_are_left_to_a_thread(recommender):
    long = [{"cuisine": {"in": [f"value {n}" for n in range(1000)]}}]
    many = [HOTPOT] * 20
    assert recommender.is_quick(recommender.query({"filter": HOTPOT, "boost": [{"filter": CHEAP, "by": 1}]}))
    assert not recommender.is_quick(recommender.query({"filter": long}))
    assert not recommender.is_quick(recommender.query({}, [{"filter": long}]))
    assert not recommender.is_quick(recommender.query({"boost": [{"filter": many, "by": 1}] * 20}))


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ({"recipe": "discovery"}, "recipe"),
        ({"recipe": "rerank"}, "candidates"),
        ({"relevance": {"r1": 1}}, "relevance"),
        ({"relevance": {"r1": float("nan")}, "candidates": ["r1"]}, "relevance.r1"),
        ({"relevance": [1.0], "candidates": ["r1"]}, "relevance"),
        ({"pin": pin("r1", 1)}, "pin"),
        ({"pin": [pin(f"r{n}", n) for n in range(1, 52)]}, "pin"),
        ({"pin": [pin("r1", 0)]}, "pin.0.rank"),
        ({"pin": [pin(None, 1)]}, "pin.0.item_id"),
        ({"pin": [pin("r1", 1), pin("r2", 1)]}, "pin.1.rank"),
        ({"pin": [pin("r1", 1), pin("r1", 2)]}, "pin.1.item_id"),
        ({"filter": {"item_id": {"gte": 1}}}, "filter.item_id.gte"),
        ({"filter": {"item_id": {"in": [None]}}}, "filter.item_id.in"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_field_is_refused_by_name(recommender, query, field):
    with pytest.raises(QueryError) as refusal:
        recommender.recommend(**query)
    assert refusal.value.field == field
